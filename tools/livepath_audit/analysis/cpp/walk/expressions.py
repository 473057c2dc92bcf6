"""The value and type of each kind of expression, and the variables that it reads and writes."""

import re
from collections.abc import Callable

from livepath_audit.analysis.cpp import conventions, overloads
from livepath_audit.analysis.cpp.model import Data, Function, Type, Value
from livepath_audit.analysis.cpp.names import (
    CALLABLE,
    category,
    class_of,
    closest_definitions,
    element_of,
    is_known,
    pointee,
)
from livepath_audit.analysis.cpp.templates import field_type
from livepath_audit.analysis.cpp.walk import calls, objects, statements, values
from livepath_audit.analysis.cpp.walk.calls import NAMES
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import BY_NAME, Target, setting_name
from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_SPELT = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}
_END = re.compile(r"[\w.:>-]{1,80}(?:npos|end\(\))")
_ENOUGH_ARGUMENTS = re.compile(r"\(?\s*argc\s*(?:>=?|==)\s*\d+\s*\)?")
_UNEVALUATED = frozenset({"sizeof_expression", "alignof_expression", "offsetof_expression", "decltype"})


def visit(walk: Walk, syntax: Syntax) -> Value:
    if literal := _LITERALS.get(syntax.type):
        return literal(text(syntax))
    return _HANDLERS.get(syntax.type, _other)(walk, syntax)


def _other(walk: Walk, syntax: Syntax) -> Value:
    if syntax.type.endswith("_statement"):
        walk.statement(syntax)
    elif syntax.type not in _UNEVALUATED:
        for child in parts(syntax):
            walk.escape(walk.value(child))
    return values.unknown()


def _name(walk: Walk, syntax: Syntax, reads: bool = True) -> Value:
    path, lists = ([text(syntax)], []) if syntax.type == "identifier" else segments(syntax)
    name = path[-1]
    if len(path) == 1 and (local := walk.local(name)):
        walk.read([local], syntax)
        return graph.Value(local.term, local.type, (local,))
    if name == "nullopt":
        return values.of(terms.NULL, values.NULL_TYPE)
    walk.instantiate(walk.template_arguments(lists), syntax)
    if len(path) == 1 and name in walk.context.template_parameters:
        return values.unknown()
    functions, data = walk.names.lookup(path, walk.context)
    if data and not functions:
        return _data(walk, data, syntax, reads)
    if functions and not functions[0].is_constructor:
        return _address(walk, functions, "")
    if path[0] == "std":
        return values.unknown()
    # A macro from outside the tree may take a class as its argument.
    walk.instantiate([walk.names.named_type(path, walk.context)], syntax)
    value = _address(walk, walk.names.free_functions(name, walk.context.file), BY_NAME)
    if len(path) > 1 and (methods := walk.program.methods_named(name)):
        value.targets += (Target(methods),)
    value.term, value.type = UNKNOWN, None
    value.variables = tuple(each.variable for each in walk.names.data.get(name, ()))
    walk.read(value.variables if reads else (), syntax)
    return value


def _address(walk: Walk, functions: list[Function], doubt: str) -> Value:
    if not any(each.body or each.record for each in functions) and functions:
        functions = walk.names.free_functions(functions[0].name, walk.context.file)
    functions = closest_definitions(functions, walk.context.file)
    if len({each.spelling for each in functions}) > 1:
        doubt = doubt or overloads.OVERLOADED
    return graph.Value(
        OBJECT, CALLABLE, (), tuple(Target(walk.program.address(each), doubt) for each in functions)
    )


def _data(walk: Walk, data: list[Data], at: Syntax, reads: bool) -> Value:
    own = [each for each in data if each.context.file is walk.context.file]
    variables = tuple(each.variable for each in own or data)
    if reads:
        walk.read(variables, at)
    if data[0].is_field:
        walk.reach(data[0].context.scope.used, at)
    kind = variables[0].type if len({each.type for each in variables}) == 1 else None
    return graph.Value(terms.either(each.term for each in variables), kind, variables)


def _field(walk: Walk, syntax: Syntax, reads: bool = True) -> Value:
    receiver, member = walk.value(field(syntax, "argument")), field(syntax, "field")
    name = segments(member)[0][-1] if member else ""
    is_arrow = text(field(syntax, "operator")) == "->"
    kind = calls.through_arrow(walk, receiver, syntax) if is_arrow else receiver.type
    if (record := class_of(kind)) and (
        data := walk.names.member(record.with_bases(), name, walk.context.file)[1]
    ):
        value = _data(walk, data, syntax, reads)
        if len(data) == 1 and kind and kind.arguments:
            value.type = field_type(walk.names, data[0], kind)
        return value
    if kind and kind.name == "pair" and len(kind.arguments) == 2:
        return values.unknown(kind.arguments[name == "second"])
    variables = walk.program.fields_named(name)
    walk.read(variables if reads else (), syntax)
    # Without a type the write is not followed, so the variables only ever escape.
    return graph.Value(UNKNOWN, None, variables)


def _written(walk: Walk, syntax: Syntax | None) -> Value:
    """The left side of an assignment, which is not read."""
    if syntax and syntax.type == "field_expression":
        return _field(walk, syntax, reads=False)
    return _name(walk, syntax, reads=False) if syntax and syntax.type in NAMES else walk.value(syntax)


def _assignment(walk: Walk, syntax: Syntax) -> Value:
    left = walk.escape_functions(_written(walk, field(syntax, "left")), syntax)
    symbol, right = text(field(syntax, "operator")), field(syntax, "right")
    if right is None:
        return left
    if symbol != "=":
        operands = [Argument(syntax, left), Argument(right, walk.value(right))]
        calls.operator(walk, symbol, operands, syntax)
        if symbol == "+=" and category(left.type) in ("integer", "float"):
            walk.increment(left)
        else:
            walk.read(left.variables, syntax)
            walk.escape(left)
        return values.unknown(left.type)
    value = objects.initial(walk, left.type, right, syntax)
    if (record := class_of(left.type)) and (assignments := walk.members(record, "operator=")):
        doubt = overloads.OVERLOADED if len(assignments) > 1 else ""
        for each in assignments:
            walk.reach(walk.graph.unknown_call(each), syntax, doubt)
    if len(left.variables) == 1 and left.type:
        in_union = left.variables[0].name.rpartition("::")[2] in walk.names.union_members
        if _is_optional_argument(syntax) and (name := setting_name(left.variables[0])):
            value.term = Setting(name, left.variables[0].term)
        objects.assign(walk, left.variables[0], value, syntax, holds=not in_union)
    else:
        walk.escape(left)
        walk.escape_functions(value, syntax)
    return values.of(value.term, left.type)


def _update(walk: Walk, syntax: Syntax) -> Value:
    counts = bool(syntax.parent and syntax.parent.type == "expression_statement")
    operand, symbol = field(syntax, "argument"), text(field(syntax, "operator"))
    value = walk.escape_functions(_written(walk, operand), syntax) if counts else walk.value(operand)
    calls.operator(walk, symbol, [Argument(syntax, value)], syntax)
    if symbol == "++" and category(value.type) == "integer":
        walk.increment(value)
    else:
        walk.escape(value)
    return values.unknown(value.type)


def _binary(walk: Walk, syntax: Syntax) -> Value:
    symbol, one, other = text(field(syntax, "operator")), field(syntax, "left"), field(syntax, "right")
    symbol, left = _SPELT.get(symbol, symbol), walk.value(one)
    if symbol in ("&&", "||"):
        term = walk.short_circuit(
            symbol, values.condition(left), lambda: values.condition(walk.value(other)), syntax
        )
        return values.of(term, values.BOOL)
    right = walk.value(other)
    if result := calls.operator(walk, symbol, [Argument(syntax, left), Argument(syntax, right)], syntax):
        return result
    if symbol in terms.COMPARISONS:
        if tested := walk.flag_test(symbol, left.term, right.term):
            return values.of(tested, values.BOOL)
        if left.term is not UNKNOWN and _END.fullmatch(text(other)) and left.type == values.INT:
            right.term = values.NOT_FOUND
        return values.of(values.compared(symbol, left, right), values.BOOL)
    if symbol in (">>", "&", "|") and category(left.type) in ("", "class"):
        walk.escape(right)  # A stream or an archive fills it in.
    return values.unknown(values.arithmetic_type(left.type, right.type))


def _unary(walk: Walk, syntax: Syntax) -> Value:
    symbol, value = text(field(syntax, "operator")), walk.value(field(syntax, "argument"))
    symbol = _SPELT.get(symbol, symbol)
    if result := calls.operator(walk, symbol, [Argument(syntax, value)], syntax):
        return result
    if symbol == "!":
        return values.of(terms.negate(values.condition(value)), values.BOOL)
    if symbol == "-" and isinstance(value.term, Const) and isinstance(value.term.value, int | float):
        return values.of(Const(-value.term.value), value.type)
    return values.unknown(values.arithmetic_type(value.type, value.type))


def _pointer(walk: Walk, syntax: Syntax) -> Value:
    value = walk.expression(field(syntax, "argument"))
    if text(field(syntax, "operator")) == "&":
        walk.escape(value)
        kind = value.type if value.targets else value.type and value.type.pointer()
        return graph.Value(OBJECT, kind or Type("?", pointers=1), (), value.targets)
    walk.escape_functions(value, syntax)
    return calls.operator(walk, "*", [Argument(syntax, value)], syntax) or values.unknown(pointee(value.type))


def _subscript(walk: Walk, syntax: Syntax) -> Value:
    value = walk.value(field(syntax, "argument"))
    indices = walk.arguments(field(syntax, "indices"))
    if result := calls.operator(walk, "[]", [Argument(syntax, value), *indices], syntax):
        return values.unknown(result.type)
    objects.pass_to_library(walk, indices, syntax, writes=False)
    kind = value.type
    if kind and not kind.pointers and (kind.name in conventions.MAPS or kind.name in conventions.STRINGS):
        walk.escape(value)
        return values.unknown(kind.arguments[1] if len(kind.arguments) > 1 else None)
    return values.unknown(element_of(kind))


def _conditional(walk: Walk, syntax: Syntax) -> Value:
    tested = walk.value(field(syntax, "condition"))
    test, arms = values.condition(tested), []
    for name, holds in (("consequence", test), ("alternative", terms.negate(test))):
        arm = field(syntax, name)
        with walk.only_if(holds, arm or syntax):
            arms.append(walk.value(arm) if arm else tested)
    kind = values.common_type(arms[0].type, arms[1].type)
    term = terms.choose(test, *(values.converted(each, kind) for each in arms))
    return graph.Value(term, kind, arms[0].variables + arms[1].variables if not is_known(kind) else ())


def _last(walk: Walk, syntax: Syntax) -> Value:
    inner = parts(syntax)
    for each in inner[:-1]:
        walk.value(each)
    return walk.expression(inner[-1] if inner else None)


def _new(walk: Walk, syntax: Syntax) -> Value:
    kind = walk.type_of(field(syntax, "type"))
    walk.arguments(field(syntax, "placement"))
    walk.value(field(field(syntax, "declarator"), "length"))
    walk.escape_functions(objects.initial(walk, kind, field(syntax, "arguments"), syntax), syntax)
    return values.of(OBJECT, kind.pointer() if kind else Type("?", pointers=1))


def _compound_literal(walk: Walk, syntax: Syntax) -> Value:
    return objects.initial(walk, walk.type_of(field(syntax, "type")), field(syntax, "value"), syntax)


def _cast(walk: Walk, syntax: Syntax) -> Value:
    described, operand = field(syntax, "type"), field(syntax, "value")
    kind, name = walk.type_of(described), field(described, "type")
    if name and not is_known(kind) and name.type != "primitive_type":
        walk.value(name)  # `(f)(x)` and `(a) & b` read like casts.
    return calls.cast(walk, kind, operand) if operand else values.unknown(kind)


def _this(walk: Walk, syntax: Syntax) -> Value:
    scope = walk.context.scope
    while scope.kind == "local" and scope.parent:
        scope = scope.parent
    return values.of(OBJECT, Type(scope.short_name, scope, (), 1) if scope.is_class else None)


def _is_optional_argument(assignment: Syntax) -> bool:
    """`if (argc > 2) config.draft = argv[2];`, or the same with `?:`."""
    right, holder = field(assignment, "right"), assignment.parent
    while holder and holder.type in ("expression_statement", "compound_statement"):
        holder = holder.parent
    holder = right if right and right.type == "conditional_expression" else holder
    return bool(_ENOUGH_ARGUMENTS.fullmatch(text(field(holder, "condition"))) and "argv[" in text(right))


_LITERALS: dict[str, Callable[[str], Value]] = {
    "number_literal": values.number,
    "char_literal": values.character,
    "string_literal": values.string,
    "concatenated_string": lambda _: values.of(OBJECT, values.TEXT),
    "true": lambda _: values.of(terms.TRUE, values.BOOL),
    "false": lambda _: values.of(terms.FALSE, values.BOOL),
    "null": lambda _: values.of(terms.NULL, values.NULL_TYPE),
}
_HANDLERS: dict[str, Callable[[Walk, Syntax], Value]] = {
    **dict.fromkeys((*NAMES, "type_identifier", "template_type"), _name),
    "field_expression": _field,
    "call_expression": calls.call,
    "assignment_expression": _assignment,
    "update_expression": _update,
    "binary_expression": _binary,
    "unary_expression": _unary,
    "pointer_expression": _pointer,
    "subscript_expression": _subscript,
    "conditional_expression": _conditional,
    "parenthesized_expression": _last,
    "comma_expression": _last,
    "new_expression": _new,
    "compound_literal_expression": _compound_literal,
    "cast_expression": _cast,
    "this": _this,
    "lambda_expression": statements.lambda_expression,
    "initializer_list": lambda walk, syntax: objects.braces(walk, None, syntax),
}
