"""The value and type of each kind of expression, and the variables that it reads and writes."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting, Slot
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import Target, setting_name
from livepath_audit.analysis.rust.derives import NUMBER, tag
from livepath_audit.analysis.rust.model import Record, Type, Value
from livepath_audit.analysis.rust.names import element_of
from livepath_audit.analysis.rust.walk.calls import Calls
from livepath_audit.analysis.rust.walk.control import Control
from livepath_audit.analysis.rust.walk.macros import Macros
from livepath_audit.analysis.rust.walk.paths import PATHS, Paths
from livepath_audit.analysis.rust.walk.patterns import Patterns
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import BOOL, NEVER, common_type, of
from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text
from livepath_audit.syntax.rust.items import segments

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_OPTIONAL_ARGUMENT = re.compile(r"(?:\w+::)*args(?:\(\))?\s*\.(?:nth|get)\(\d+\)(?:\.cloned\(\))?")


@dataclass
class Expressions:
    walk: Walk
    patterns: Patterns
    paths: Paths
    calls: Calls
    macros: Macros
    control: Control

    def visit(self, syntax: Syntax, expected: Type | None) -> Value:
        return _HANDLERS.get(syntax.type, Expressions._other)(self, syntax, expected)

    def _other(self, syntax: Syntax, expected: Type | None) -> Value:
        given = [
            self.walk.value(each) for each in parts(syntax) if each.type not in ("label", "attribute_item")
        ]
        if syntax.type == "tuple_expression":
            return of(kind=Type("tuple", None, tuple(each.type for each in given)))
        if syntax.type == "array_expression":
            return of(kind=expected or Type("Vec", None, (common_type(given),)))
        if syntax.type == "index_expression" and ".." not in text(parts(syntax)[-1]):
            is_list = given[0].type and given[0].type.name == "Vec"
            return of(
                kind=element_of(given[0].type)
                if is_list and given[1].type and NUMBER.fullmatch(given[1].type.name)
                else None
            )
        return of(kind=NEVER if syntax.type in ("break_expression", "continue_expression") else None)

    def _inner(self, syntax: Syntax, expected: Type | None) -> Value:
        inner = parts(syntax)
        value = self.walk.visit.expression(inner[-1] if inner else None, expected)
        if part(syntax, "mutable_specifier"):
            self.walk.escape(value)
            value.term = UNKNOWN
        return value

    def _unary(self, syntax: Syntax, expected: Type | None) -> Value:
        symbol, value = syntax.children[0].type, self.walk.value(parts(syntax)[0])
        if symbol == "*":
            inner = self.paths.through_deref(value.type)
            return of() if inner else value
        if symbol == "!" and value.type == BOOL:
            return of(terms.negate(value.term), BOOL)
        return of()

    def _binary(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        symbol, left = text(field(syntax, "operator")), walk.value(field(syntax, "left"))
        if symbol in ("&&", "||"):
            with walk.inside(
                walk.when(left.term if symbol == "&&" else terms.negate(left.term), syntax, written=False)
            ):
                right = walk.value(field(syntax, "right"))
            return of((terms.all_of if symbol == "&&" else terms.any_of)(left.term, right.term), BOOL)
        right = walk.value(field(syntax, "right"))
        if symbol not in _COMPARISONS:
            return of(
                kind=left.type
                if left.type and NUMBER.fullmatch(left.type.name) and right.type == left.type
                else None
            )
        if symbol in ("==", "!=") and (flag := walk.flag(left.term) or walk.flag(right.term)):
            return of(terms.given(flag) if symbol == "==" else terms.negate(terms.given(flag)), BOOL)
        comparable = any(_is_comparable(each, symbol) for each in (left, right))
        return of(terms.apply(symbol, left.term, right.term) if comparable else UNKNOWN, BOOL)

    def _assignment(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        written = field(syntax, "left")
        left = self.paths.write_target(written)
        value = walk.value(field(syntax, "right"), left.type)
        if written and written.type in ("tuple_expression", "array_expression"):
            walk.mention(text(written), written)
        elif text(field(syntax, "operator")) == "+=":
            walk.increment(left)
        elif syntax.type == "assignment_expression" and left.type:
            for variable in left.variables:
                walk.graph.store(variable, value.term, walk.place)
        else:
            walk.escape(left)
        return of()

    def _struct(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        name = field(syntax, "name")
        kind = walk.type_of(name)
        found = [each for each in walk.names.lookup(segments(name), walk.context) if isinstance(each, Record)]
        found = found or ([kind.record] if kind and kind.record else [])
        record = found[0] if len(found) == 1 else None
        if record:
            walk.reach(record.built, syntax)
        else:
            walk.assume_used(found or walk.program.records_named.get(segments(name)[-1], []), syntax, "")
        for each in parts(field(syntax, "body")):
            inner = parts(each)
            if each.type == "attribute_item" or not inner:
                continue
            if each.type == "base_field_initializer":
                walk.value(inner[-1], record.type if record else None)
                continue
            member = record.fields.get(text(field(each, "field") or inner[-1])) if record else None
            value = walk.value(inner[-1], member.variable.type if member else None)
            if member:
                if _OPTIONAL_ARGUMENT.fullmatch(text(inner[-1])) and (flag := setting_name(member.variable)):
                    value.term = Setting(flag, terms.NULL)
                walk.graph.store(member.variable, value.term, walk.place)
                if (
                    walk.node.name.endswith("::default")
                    and isinstance(member.variable.term, Slot)
                    and isinstance(value.term, Const)
                ):
                    member.variable.term.default = value.term
        return of(tag(record) if record and record.enum else UNKNOWN, record.type if record else None)

    def _try(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        value = walk.value(parts(syntax)[0])
        with walk.inside(walk.when(terms.negate(value.term), syntax, written=False)):
            walk.add_return(terms.NULL)
        if value.type and value.type.name == "Option":
            walk.place = walk.when(value.term, syntax, written=False)
        return of(kind=element_of(value.type))

    def _return(self, syntax: Syntax, expected: Type | None) -> Value:
        self.walk.add_return(self.walk.value(next(iter(parts(syntax)), None), self.walk.returns).term)
        return of(kind=NEVER)

    def _cast(self, syntax: Syntax, expected: Type | None) -> Value:
        self.walk.value(field(syntax, "value"))
        return of(kind=self.walk.type_of(field(syntax, "type")))

    def closure_expression(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        body = field(syntax, "body") or part(syntax, "block")
        with walk.closure(syntax) as node:
            listed = field(syntax, "parameters")
            written = (
                [each for each in listed.children if each.is_named or each.type == "_"] if listed else []
            )
            for index, each in enumerate(written):
                kind = walk.type_of(field(each, "type")) if each.type == "parameter" else None
                given = expected.argument(index) if expected and expected.name == "?" else None
                self.patterns.matches(
                    field(each, "pattern") if each.type == "parameter" else each, of(kind=kind or given)
                )
            exits = walk.exits
            result = walk.value(body)
        leaves_early, walk.exits = walk.exits > exits, exits
        kind = Type("?closure", None, (None if result.type == NEVER else result.type,))
        return graph.Value(OBJECT, kind, (), (Target(node),), UNKNOWN if leaves_early else result.term)


def _is_comparable(value: Value, symbol: str) -> bool:
    """Comparing terms says nothing of what a variant holds, or of a project's own `PartialEq`."""
    if not isinstance(value.term, Const):
        return value.term is OBJECT and symbol in ("==", "!=")
    constant = value.term.value
    if isinstance(constant, tuple):
        custom = (
            value.type
            and value.type.record
            and any(i.trait_name == "PartialEq" for i in value.type.record.impls)
        )
        return symbol in ("==", "!=") and not constant[-1] and not custom
    return symbol in ("==", "!=") or isinstance(constant, int)


_HANDLERS: dict[str, Callable[[Expressions, Syntax, Type | None], Value]] = {
    **dict.fromkeys(PATHS, lambda own, syntax, _: own.paths.path(syntax)),
    **dict.fromkeys(
        ("parenthesized_expression", "reference_expression", "await_expression", "unsafe_block"),
        Expressions._inner,
    ),
    **dict.fromkeys(
        ("for_expression", "while_expression", "loop_expression"),
        lambda own, *given: own.control.loop(*given),
    ),
    **dict.fromkeys(("assignment_expression", "compound_assignment_expr"), Expressions._assignment),
    **dict.fromkeys(("closure_expression", "async_block"), Expressions.closure_expression),
    "block": lambda own, *given: own.control.block(*given),
    "call_expression": lambda own, *given: own.calls.call(*given),
    "macro_invocation": lambda own, *given: own.macros.macro(*given),
    "if_expression": lambda own, *given: own.control.if_expression(*given),
    "match_expression": lambda own, *given: own.control.match_expression(*given),
    "unary_expression": Expressions._unary,
    "binary_expression": Expressions._binary,
    "field_expression": lambda own, *given: own.paths.member(*given),
    "struct_expression": Expressions._struct,
    "try_expression": Expressions._try,
    "return_expression": Expressions._return,
    "type_cast_expression": Expressions._cast,
}
