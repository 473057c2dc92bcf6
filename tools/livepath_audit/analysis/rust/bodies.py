"""The whole walk: expressions, and the functions and constants that hold them."""

import re
from collections.abc import Callable
from typing import Any

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting, Slot, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.flow import MOST_DEPTH
from livepath_audit.analysis.native.graph import Target, setting_name
from livepath_audit.analysis.rust.calls import PATHS
from livepath_audit.analysis.rust.control import Control
from livepath_audit.analysis.rust.derives import NUMBER, tag
from livepath_audit.analysis.rust.model import Function, Global, Record, Type, Value
from livepath_audit.analysis.rust.names import element_of
from livepath_audit.analysis.rust.patterns import BOOL, NEVER, common_type, literal, of
from livepath_audit.analysis.rust.program import Program
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, part, parts, text
from livepath_audit.syntax.rust.items import ITEMS, segments

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
# Unsafe ways to get a value without a constructor.
_CONJURES = re.compile(r"\b(?:transmute\w*|zeroed|assume_init\w*|from_raw\w*|as\s+\*|cast::)")
_OPTIONAL_ARGUMENT = re.compile(r"(?:\w+::)*args(?:\(\))?\s*\.(?:nth|get)\(\d+\)(?:\.cloned\(\))?")


class Body(Control):
    def function(self, function: Function) -> None:
        self.body, self.result, self.returns = function.syntax, function.result, function.returns
        self._bind_parameters(function, [each.term for each in function.parameters])
        self.use(function.returns, function.syntax)
        for each in parts(function.syntax):
            if each != function.body:
                self.use_written(each)
        if _CONJURES.search(self.code):
            for record in dict.fromkeys(self.names.records_named_in(function.syntax, self.context)):
                self.touch([record] if record.kind != "trait" else [], function.syntax, "")
        self._run(function)

    def _bind_parameters(self, function: Function, given: list[Term]) -> None:
        written = [
            each for each in parts(field(function.syntax, "parameters")) if each.type.endswith("parameter")
        ]
        for syntax, parameter, term in zip(written, function.parameters, given, strict=False):
            self.use(parameter.type, syntax)
            if parameter.name.isidentifier():
                self.declare(
                    parameter.name, parameter.type, term, fixed=self.inlined and bool(terms.content_of(term))
                )
            else:
                self.matches(field(syntax, "pattern"), of(term, parameter.type))

    def _run(self, function: Function) -> None:
        result = self.value(function.body, function.returns)
        if result.type != NEVER:
            self.give_back(result.term)

    def constant(self, item: Global) -> None:
        self.use(item.variable.type, item.syntax)
        value = self.value(field(item.syntax, "value"), item.variable.type)
        self.graph.store(item.variable, value.term, self.graph.start)

    def inline(self, function: Function, arguments: list[Value]) -> Term | None:
        body = function.body
        if not self.inlinable(body):
            return None
        if any(descendants(body, ITEMS)) or re.search(r"\bmut\b", text(body)):
            return None
        walk = Body(self.program, function.context, self.node)
        walk.inline_into(self, function)
        walk.body = function.syntax
        walk._bind_parameters(function, [each.term for each in arguments])
        walk._run(function)
        return walk.result

    def expression(self, syntax: Syntax | None, expected: Type | None = None) -> Value:
        if syntax is None:
            return of()
        if constant := literal(syntax):
            return constant
        if self.depth > MOST_DEPTH or syntax.is_error:
            self.mention(text(syntax), syntax)
            self.give_back(UNKNOWN)
            return of()
        for child in syntax.children if syntax.has_error else ():
            if child.is_error:
                self.mention(text(child), child)
        self.depth += 1
        value: Value = _HANDLERS.get(syntax.type, Body._other)(self, syntax, expected)
        self.depth -= 1
        return value

    def _other(self, syntax: Syntax, expected: Type | None) -> Value:
        given = [self.value(each) for each in parts(syntax) if each.type not in ("label", "attribute_item")]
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
        value = self.expression(inner[-1] if inner else None, expected)
        if part(syntax, "mutable_specifier"):
            self.escape(value)
            value.term = UNKNOWN
        return value

    def _unary(self, syntax: Syntax, expected: Type | None) -> Value:
        symbol, value = syntax.children[0].type, self.value(parts(syntax)[0])
        if symbol == "*":
            inner = self.through_deref(value.type)
            return of() if inner else value
        if symbol == "!" and value.type == BOOL:
            return of(terms.negate(value.term), BOOL)
        return of()

    def _binary(self, syntax: Syntax, expected: Type | None) -> Value:
        symbol, left = text(field(syntax, "operator")), self.value(field(syntax, "left"))
        if symbol in ("&&", "||"):
            with self.inside(
                self.when(left.term if symbol == "&&" else terms.negate(left.term), syntax, written=False)
            ):
                right = self.value(field(syntax, "right"))
            return of((terms.all_of if symbol == "&&" else terms.any_of)(left.term, right.term), BOOL)
        right = self.value(field(syntax, "right"))
        if symbol not in _COMPARISONS:
            return of(
                kind=left.type
                if left.type and NUMBER.fullmatch(left.type.name) and right.type == left.type
                else None
            )
        if symbol in ("==", "!=") and (flag := self.flag(left.term) or self.flag(right.term)):
            return of(terms.given(flag) if symbol == "==" else terms.negate(terms.given(flag)), BOOL)
        comparable = any(_is_comparable(each, symbol) for each in (left, right))
        return of(terms.apply(symbol, left.term, right.term) if comparable else UNKNOWN, BOOL)

    def _field(self, syntax: Syntax, expected: Type | None, reads: bool = True) -> Value:
        kind, name = self.value(field(syntax, "value")).type, text(field(syntax, "field"))
        if kind and kind.name == "tuple" and name.isdigit():
            return of(kind=kind.argument(int(name)))
        member = kind.record.fields.get(name) if kind and kind.record else None
        variables = (member.variable,) if member else self.program.fields_named(name)
        self.read(variables if reads else (), syntax)
        if member and kind:
            return graph.Value(member.variable.term, self.names.field_type(member, kind), variables)
        return graph.Value(variables=variables)

    def counted(self, syntax: Syntax | None) -> Value:
        if syntax and syntax.type == "field_expression":
            return self._field(syntax, None, reads=False)
        found = self.names.lookup(segments(syntax), self.context) if syntax and syntax.type in PATHS else []
        statics = tuple(
            each.variable for each in found if isinstance(each, Global) and not self.local(text(syntax))
        )
        return graph.Value(UNKNOWN, statics[0].type, statics) if statics else self.value(syntax)

    def _assignment(self, syntax: Syntax, expected: Type | None) -> Value:
        written = field(syntax, "left")
        left = self.counted(written)
        value = self.value(field(syntax, "right"), left.type)
        if written and written.type in ("tuple_expression", "array_expression"):
            self.mention(text(written), written)
        elif text(field(syntax, "operator")) == "+=":
            self.increment(left)
        elif syntax.type == "assignment_expression" and left.type:
            for variable in left.variables:
                self.graph.store(variable, value.term, self.place)
        else:
            self.escape(left)
        return of()

    def _struct(self, syntax: Syntax, expected: Type | None) -> Value:
        name = field(syntax, "name")
        kind = self.type_of(name)
        found = [each for each in self.names.lookup(segments(name), self.context) if isinstance(each, Record)]
        found = found or ([kind.record] if kind and kind.record else [])
        record = found[0] if len(found) == 1 else None
        if record:
            self.reach(record.built, syntax)
        else:
            self.touch(found or self.program.records_named.get(segments(name)[-1], []), syntax, "")
        for each in parts(field(syntax, "body")):
            inner = parts(each)
            if each.type == "attribute_item" or not inner:
                continue
            if each.type == "base_field_initializer":
                self.value(inner[-1], record.type if record else None)
                continue
            member = record.fields.get(text(field(each, "field") or inner[-1])) if record else None
            value = self.value(inner[-1], member.variable.type if member else None)
            if member:
                if _OPTIONAL_ARGUMENT.fullmatch(text(inner[-1])) and (flag := setting_name(member.variable)):
                    value.term = Setting(flag, terms.NULL)
                self.graph.store(member.variable, value.term, self.place)
                if (
                    self.node.name.endswith("::default")
                    and isinstance(member.variable.term, Slot)
                    and isinstance(value.term, Const)
                ):
                    member.variable.term.default = value.term
        return of(tag(record) if record and record.enum else UNKNOWN, record.type if record else None)

    def _try(self, syntax: Syntax, expected: Type | None) -> Value:
        value = self.value(parts(syntax)[0])
        with self.inside(self.when(terms.negate(value.term), syntax, written=False)):
            self.give_back(terms.NULL)
        if value.type and value.type.name == "Option":
            self.place = self.when(value.term, syntax, written=False)
        return of(kind=element_of(value.type))

    def _return(self, syntax: Syntax, expected: Type | None) -> Value:
        self.give_back(self.value(next(iter(parts(syntax)), None), self.returns).term)
        return of(kind=NEVER)

    def _cast(self, syntax: Syntax, expected: Type | None) -> Value:
        self.value(field(syntax, "value"))
        return of(kind=self.type_of(field(syntax, "type")))

    def closure_expression(self, syntax: Syntax, expected: Type | None) -> Value:
        body = field(syntax, "body") or part(syntax, "block")
        with self.closure(syntax) as node:
            listed = field(syntax, "parameters")
            written = (
                [each for each in listed.children if each.is_named or each.type == "_"] if listed else []
            )
            for index, each in enumerate(written):
                kind = self.type_of(field(each, "type")) if each.type == "parameter" else None
                given = expected.argument(index) if expected and expected.name == "?" else None
                self.matches(
                    field(each, "pattern") if each.type == "parameter" else each, of(kind=kind or given)
                )
            exits = self.exits
            result = self.value(body)
        leaves_early, self.exits = self.exits > exits, exits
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


_HANDLERS: dict[str, Callable[[Any, Syntax, Type | None], Value]] = {
    **dict.fromkeys(PATHS, lambda walk, syntax, _: walk.path(syntax)),
    **dict.fromkeys(
        ("parenthesized_expression", "reference_expression", "await_expression", "unsafe_block"), Body._inner
    ),
    **dict.fromkeys(("for_expression", "while_expression", "loop_expression"), Body.loop),
    **dict.fromkeys(("assignment_expression", "compound_assignment_expr"), Body._assignment),
    **dict.fromkeys(("closure_expression", "async_block"), Body.closure_expression),
    "block": Body.block,
    "call_expression": Body.call,
    "macro_invocation": Body.macro,
    "if_expression": Body.if_expression,
    "match_expression": Body.match_expression,
    "unary_expression": Body._unary,
    "binary_expression": Body._binary,
    "field_expression": Body._field,
    "struct_expression": Body._struct,
    "try_expression": Body._try,
    "return_expression": Body._return,
    "type_cast_expression": Body._cast,
}


def walk_everything(program: Program) -> None:
    """Items inside bodies add to the lists while they are walked."""
    functions = constants = 0
    while functions < len(program.functions) or constants < len(program.globals):
        if constants < len(program.globals):
            item, constants = program.globals[constants], constants + 1
            Body(program, item.context, program.graph.contents(item.variable)).constant(item)
        else:
            function, functions = program.functions[functions], functions + 1
            if function.body:
                Body(program, function.context, function.node).function(function)
