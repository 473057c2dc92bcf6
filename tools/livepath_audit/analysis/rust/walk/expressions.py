"""The value and type of each kind of expression, and the variables that it reads and writes."""

import re
from collections.abc import Callable

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting, Slot
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import Target, setting_name
from livepath_audit.analysis.rust.derives import NUMBER, tag
from livepath_audit.analysis.rust.model import Type, Value, implementations
from livepath_audit.analysis.rust.names import element_of
from livepath_audit.analysis.rust.walk import calls, control, macros, paths, patterns
from livepath_audit.analysis.rust.walk.paths import PATHS
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import BOOL, NEVER, common_type, literal, of
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, part, parts, text
from livepath_audit.syntax.rust.items import segments

_OPTIONAL_ARGUMENT = re.compile(r"(?:\w+::)*args(?:\(\))?\s*\.(?:nth|get)\(\d+\)(?:\.cloned\(\))?")


def visit(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    return literal(syntax) or _HANDLERS.get(syntax.type, _other)(walk, syntax, expected)


def _other(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    given = [walk.value(each) for each in parts(syntax) if each.type not in ("label", "attribute_item")]
    if syntax.type == "tuple_expression":
        return of(kind=Type("tuple", None, tuple(each.type for each in given)))
    if syntax.type == "array_expression":
        return of(kind=expected or Type("Vec", None, (common_type(given),)))
    if syntax.type == "index_expression" and ".." not in text(parts(syntax)[-1]):
        listed, index = given[0].type, given[1].type
        is_element = listed and listed.name == "Vec" and index and NUMBER.fullmatch(index.name)
        return of(kind=element_of(listed) if is_element else None)
    return of(kind=NEVER if syntax.type in ("break_expression", "continue_expression") else None)


def _inner(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    inner = parts(syntax)
    value = walk.expression(inner[-1] if inner else None, expected)
    if part(syntax, "mutable_specifier"):
        walk.escape(value)
        value.term = UNKNOWN
    return value


def _unary(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    symbol, value = syntax.children[0].type, walk.value(parts(syntax)[0])
    if symbol == "*":
        inner = paths.through_deref(walk, value.type)
        return of() if inner else value
    if symbol == "!" and value.type == BOOL:
        return of(terms.negate(value.term), BOOL)
    return of()


def _binary(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    symbol, other = text(field(syntax, "operator")), field(syntax, "right")
    left = walk.value(field(syntax, "left"))
    if symbol in ("&&", "||"):
        return of(walk.short_circuit(symbol, left.term, lambda: walk.value(other).term, syntax), BOOL)
    right = walk.value(other)
    if symbol not in terms.COMPARISONS:
        is_arithmetic = left.type and NUMBER.fullmatch(left.type.name) and right.type == left.type
        return of(kind=left.type if is_arithmetic else None)
    if tested := walk.flag_test(symbol, left.term, right.term):
        return of(tested, BOOL)
    comparable = any(_is_comparable(each, symbol) for each in (left, right))
    return of(terms.apply(symbol, left.term, right.term) if comparable else UNKNOWN, BOOL)


def _assignment(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    written = field(syntax, "left")
    left = paths.write_target(walk, written)
    value = walk.value(field(syntax, "right"), left.type)
    if written and written.type in ("tuple_expression", "array_expression"):
        walk.mention(text(written), written)
    elif text(field(syntax, "operator")) == "+=":
        walk.increment(left)
    elif syntax.type == "assignment_expression" and left.type:
        for variable in left.variables:
            walk.store(variable, value.term)
    else:
        walk.escape(left)
    return of()


def _struct(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    name = field(syntax, "name")
    kind = walk.type_of(name)
    found = walk.names.records(name, walk.context) or ([kind.record] if kind and kind.record else [])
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
            walk.store(member.variable, value.term)
            slot, is_default = member.variable.term, walk.node.name.endswith("::default")
            if is_default and isinstance(slot, Slot) and isinstance(value.term, Const):
                slot.default = value.term
    return of(tag(record) if record and record.enum else UNKNOWN, record.type if record else None)


def _try(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    value = walk.value(parts(syntax)[0])
    with walk.only_if(terms.negate(value.term), syntax):
        walk.add_return(terms.NULL)
    if value.type and value.type.name == "Option":
        walk.assume(value.term, syntax)
    return of(kind=element_of(value.type))


def _return(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    walk.add_return(walk.value(first_part(syntax), walk.returns).term)
    return of(kind=NEVER)


def _cast(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    walk.value(field(syntax, "value"))
    return of(kind=walk.type_of(field(syntax, "type")))


def _closure(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    body = field(syntax, "body") or part(syntax, "block")
    with walk.closure(syntax) as node:
        listed = field(syntax, "parameters")
        written = [each for each in listed.children if each.is_named or each.type == "_"] if listed else []
        for index, each in enumerate(written):
            kind = walk.type_of(field(each, "type")) if each.type == "parameter" else None
            given = expected.argument(index) if expected and expected.name == "?" else None
            patterns.matches(
                walk, field(each, "pattern") if each.type == "parameter" else each, of(kind=kind or given)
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
        return symbol in ("==", "!=") and not constant[-1] and not implementations(value.type, "PartialEq")
    return symbol in ("==", "!=") or isinstance(constant, int)


_HANDLERS: dict[str, Callable[[Walk, Syntax, Type | None], Value]] = {
    **dict.fromkeys(PATHS, paths.path_value),
    **dict.fromkeys(
        ("parenthesized_expression", "reference_expression", "await_expression", "unsafe_block"), _inner
    ),
    **dict.fromkeys(("for_expression", "while_expression", "loop_expression"), control.loop),
    **dict.fromkeys(("assignment_expression", "compound_assignment_expr"), _assignment),
    **dict.fromkeys(("closure_expression", "async_block"), _closure),
    "block": control.block,
    "call_expression": calls.call,
    "macro_invocation": macros.macro,
    "if_expression": control.if_expression,
    "match_expression": control.match_expression,
    "unary_expression": _unary,
    "binary_expression": _binary,
    "field_expression": paths.field_access,
    "struct_expression": _struct,
    "try_expression": _try,
    "return_expression": _return,
    "type_cast_expression": _cast,
}
