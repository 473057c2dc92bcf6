"""The value and type of each kind of expression, and the variables that it reads and writes."""

import re
from collections.abc import Callable
from dataclasses import dataclass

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
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.cpp.walk.calls import NAMES, Calls
from livepath_audit.analysis.cpp.walk.library import Library
from livepath_audit.analysis.cpp.walk.objects import Objects
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import BY_NAME, Target, setting_name
from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_SPELT = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}
_END = re.compile(r"[\w.:>-]{1,80}(?:npos|end\(\))")
_ENOUGH_ARGUMENTS = re.compile(r"\(?\s*argc\s*(?:>=?|==)\s*\d+\s*\)?")
_UNEVALUATED = frozenset({"sizeof_expression", "alignof_expression", "offsetof_expression", "decltype"})


@dataclass
class Expressions:
    walk: Walk
    objects: Objects
    library: Library
    calls: Calls

    def visit(self, syntax: Syntax) -> Value:
        if literal := _LITERALS.get(syntax.type):
            return literal(text(syntax))
        return _HANDLERS.get(syntax.type, Expressions._other)(self, syntax)

    def _other(self, syntax: Syntax) -> Value:
        if syntax.type.endswith("_statement"):
            self.walk.visit.statement(syntax)
        elif syntax.type not in _UNEVALUATED:
            for child in parts(syntax):
                self.walk.escape(self.walk.value(child))
        return values.unknown()

    def _name(self, syntax: Syntax, reads: bool = True) -> Value:
        walk = self.walk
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
            return self._data(data, syntax, reads)
        if functions and not (functions[0].record and functions[0] in functions[0].record.constructors):
            return self._address(functions, "")
        if path[0] == "std":
            return values.unknown()
        # A macro from outside the tree may take a class as its argument.
        walk.instantiate([walk.names.named_type(path, walk.context)], syntax)
        value = self._address(walk.names.free_functions(name, walk.context.file), BY_NAME)
        if len(path) > 1 and (methods := walk.program.methods_named(name)):
            value.targets += (Target(methods),)
        value.term, value.type = UNKNOWN, None
        value.variables = tuple(each.variable for each in walk.names.data.get(name, ()))
        walk.read(value.variables if reads else (), syntax)
        return value

    def _address(self, functions: list[Function], doubt: str) -> Value:
        if not any(each.body or each.record for each in functions) and functions:
            functions = self.walk.names.free_functions(functions[0].name, self.walk.context.file)
        functions = closest_definitions(functions, self.walk.context.file)
        if len({tuple(parameter.spelling for parameter in each.signature) for each in functions}) > 1:
            doubt = doubt or overloads.OVERLOADED
        return graph.Value(
            OBJECT, CALLABLE, (), tuple(Target(self.walk.program.address(each), doubt) for each in functions)
        )

    def _data(self, data: list[Data], at: Syntax, reads: bool) -> Value:
        own = [each for each in data if each.context.file is self.walk.context.file]
        variables = tuple(each.variable for each in own or data)
        if reads:
            self.walk.read(variables, at)
        if data[0].is_field:
            self.walk.reach(data[0].context.scope.used, at)
        kind = variables[0].type if len({each.type for each in variables}) == 1 else None
        return graph.Value(terms.either(each.term for each in variables), kind, variables)

    def _field(self, syntax: Syntax, reads: bool = True) -> Value:
        walk = self.walk
        receiver, member = walk.value(field(syntax, "argument")), field(syntax, "field")
        name = segments(member)[0][-1] if member else ""
        is_arrow = text(field(syntax, "operator")) == "->"
        kind = self.calls.through_arrow(receiver, syntax) if is_arrow else receiver.type
        if (record := class_of(kind)) and (
            data := walk.names.member(record.with_bases(), name, walk.context.file)[1]
        ):
            value = self._data(data, syntax, reads)
            if len(data) == 1 and kind and kind.arguments:
                value.type = field_type(walk.names, data[0], kind)
            return value
        if kind and kind.name == "pair" and len(kind.arguments) == 2:
            return values.unknown(kind.arguments[name == "second"])
        variables = walk.program.fields_named(name)
        walk.read(variables if reads else (), syntax)
        # Without a type the write is not followed, so the variables only ever escape.
        return graph.Value(UNKNOWN, None, variables)

    def _written(self, syntax: Syntax | None) -> Value:
        """The left side of an assignment, which is not read."""
        if syntax and syntax.type == "field_expression":
            return self._field(syntax, reads=False)
        return self._name(syntax, reads=False) if syntax and syntax.type in NAMES else self.walk.value(syntax)

    def _assignment(self, syntax: Syntax) -> Value:
        walk = self.walk
        left, right = (
            walk.escape_functions(self._written(field(syntax, "left")), syntax),
            field(syntax, "right"),
        )
        symbol = text(field(syntax, "operator"))
        if right is None:
            return left
        if symbol != "=":
            operands = [Argument(syntax, left), Argument(right, walk.value(right))]
            self.calls.operator(symbol, operands, syntax)
            if symbol == "+=" and category(left.type) in ("integer", "float"):
                walk.increment(left)
            else:
                walk.read(left.variables, syntax)
                walk.escape(left)
            return values.unknown(left.type)
        value = self.objects.initial(left.type, right, syntax)
        if (record := class_of(left.type)) and (assignments := walk.members(record, "operator=")):
            for each in assignments:
                walk.reach(
                    walk.graph.unknown_call(each),
                    syntax,
                    overloads.OVERLOADED if len(assignments) > 1 else "",
                )
        if len(left.variables) == 1 and left.type:
            in_union = left.variables[0].name.rpartition("::")[2] in walk.names.union_members
            if _is_optional_argument(syntax) and (name := setting_name(left.variables[0])):
                value.term = Setting(name, left.variables[0].term)
            self.objects.assign(left.variables[0], value, syntax, holds=not in_union)
        else:
            walk.escape(left)
            walk.escape_functions(value, syntax)
        return values.of(value.term, left.type)

    def _update(self, syntax: Syntax) -> Value:
        counts = bool(syntax.parent and syntax.parent.type == "expression_statement")
        operand, symbol = field(syntax, "argument"), text(field(syntax, "operator"))
        value = (
            self.walk.escape_functions(self._written(operand), syntax) if counts else self.walk.value(operand)
        )
        self.calls.operator(symbol, [Argument(syntax, value)], syntax)
        if symbol == "++" and category(value.type) == "integer":
            self.walk.increment(value)
        else:
            self.walk.escape(value)
        return values.unknown(value.type)

    def _binary(self, syntax: Syntax) -> Value:
        walk = self.walk
        symbol, one, other = text(field(syntax, "operator")), field(syntax, "left"), field(syntax, "right")
        symbol, left = _SPELT.get(symbol, symbol), walk.value(one)
        if symbol in ("&&", "||"):
            first = values.condition(left)
            with walk.inside(
                walk.when(first if symbol == "&&" else terms.negate(first), syntax, written=False)
            ):
                second = values.condition(walk.value(other))
            return values.of((terms.all_of if symbol == "&&" else terms.any_of)(first, second), values.BOOL)
        right = walk.value(other)
        if result := self.calls.operator(symbol, [Argument(syntax, left), Argument(syntax, right)], syntax):
            return result
        if symbol in _COMPARISONS:
            if symbol in ("==", "!=") and (flag := self.library.flag_among([left.term, right.term])):
                return values.of(
                    terms.given(flag) if symbol == "==" else terms.negate(terms.given(flag)), values.BOOL
                )
            if left.term is not UNKNOWN and _END.fullmatch(text(other)) and left.type == values.INT:
                right.term = values.NOT_FOUND
            return values.of(values.compared(symbol, left, right), values.BOOL)
        if symbol in (">>", "&", "|") and category(left.type) in ("", "class"):
            walk.escape(right)  # A stream or an archive fills it in.
        return values.unknown(values.arithmetic_type(left.type, right.type))

    def _unary(self, syntax: Syntax) -> Value:
        symbol, value = text(field(syntax, "operator")), self.walk.value(field(syntax, "argument"))
        symbol = _SPELT.get(symbol, symbol)
        if result := self.calls.operator(symbol, [Argument(syntax, value)], syntax):
            return result
        if symbol == "!":
            return values.of(terms.negate(values.condition(value)), values.BOOL)
        if symbol == "-" and isinstance(value.term, Const) and isinstance(value.term.value, int | float):
            return values.of(Const(-value.term.value), value.type)
        return values.unknown(values.arithmetic_type(value.type, value.type))

    def _pointer(self, syntax: Syntax) -> Value:
        value = self.walk.visit.expression(field(syntax, "argument"))
        if text(field(syntax, "operator")) == "&":
            self.walk.escape(value)
            kind = value.type if value.targets else value.type and value.type.pointer()
            return graph.Value(OBJECT, kind or Type("?", pointers=1), (), value.targets)
        self.walk.escape_functions(value, syntax)
        return self.calls.operator("*", [Argument(syntax, value)], syntax) or values.unknown(
            pointee(value.type)
        )

    def _subscript(self, syntax: Syntax) -> Value:
        value, indices = (
            self.walk.value(field(syntax, "argument")),
            self.walk.arguments(field(syntax, "indices")),
        )
        if result := self.calls.operator("[]", [Argument(syntax, value), *indices], syntax):
            return values.unknown(result.type)
        self.objects.pass_to_library(indices, syntax, writes=False)
        kind = value.type
        if kind and not kind.pointers and (kind.name in conventions.MAPS or kind.name in conventions.STRINGS):
            self.walk.escape(value)
            return values.unknown(kind.arguments[1] if len(kind.arguments) > 1 else None)
        return values.unknown(element_of(kind))

    def _conditional(self, syntax: Syntax) -> Value:
        tested = self.walk.value(field(syntax, "condition"))
        test, arms = values.condition(tested), []
        for name, holds in (("consequence", test), ("alternative", terms.negate(test))):
            arm = field(syntax, name)
            with self.walk.inside(self.walk.when(holds, arm or syntax, written=False)):
                arms.append(self.walk.value(arm) if arm else tested)
        kinds = {each.type for each in arms} - {values.NULL_TYPE}
        if len(kinds) == 2 and len({category(each) for each in kinds}) == 1:
            kinds = (
                {values.arithmetic_type(*kinds)} if category(arms[0].type) in ("integer", "float") else {None}
            )
        kind = (
            kinds.pop()
            if len(kinds) == 1
            else Type("string")
            if kinds == {Type("string"), values.TEXT}
            else None
        )
        term = terms.choose(test, *(values.converted(each, kind) for each in arms))
        return graph.Value(term, kind, arms[0].variables + arms[1].variables if not is_known(kind) else ())

    def _last(self, syntax: Syntax) -> Value:
        inner = parts(syntax)
        for each in inner[:-1]:
            self.walk.value(each)
        return self.walk.visit.expression(inner[-1] if inner else None)

    def _new(self, syntax: Syntax) -> Value:
        walk = self.walk
        kind = walk.names.type_of(field(syntax, "type"), walk.context)
        walk.arguments(field(syntax, "placement"))
        walk.value(field(field(syntax, "declarator"), "length"))
        walk.escape_functions(self.objects.initial(kind, field(syntax, "arguments"), syntax), syntax)
        return values.of(OBJECT, kind.pointer() if kind else Type("?", pointers=1))

    def _compound_literal(self, syntax: Syntax) -> Value:
        return self.objects.initial(
            self.walk.names.type_of(field(syntax, "type"), self.walk.context), field(syntax, "value"), syntax
        )

    def _cast(self, syntax: Syntax) -> Value:
        described, operand = field(syntax, "type"), field(syntax, "value")
        kind, name = self.walk.names.type_of(described, self.walk.context), field(described, "type")
        if name and not is_known(kind) and name.type != "primitive_type":
            self.walk.value(name)  # `(f)(x)` and `(a) & b` read like casts.
        return self.calls.cast(kind, operand) if operand else values.unknown(kind)

    def _this(self, syntax: Syntax) -> Value:
        scope = self.walk.context.scope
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
_HANDLERS: dict[str, Callable[[Expressions, Syntax], Value]] = {
    **dict.fromkeys((*NAMES, "type_identifier", "template_type"), Expressions._name),
    "field_expression": Expressions._field,
    "call_expression": lambda own, syntax: own.calls.call(syntax),
    "assignment_expression": Expressions._assignment,
    "update_expression": Expressions._update,
    "binary_expression": Expressions._binary,
    "unary_expression": Expressions._unary,
    "pointer_expression": Expressions._pointer,
    "subscript_expression": Expressions._subscript,
    "conditional_expression": Expressions._conditional,
    "parenthesized_expression": Expressions._last,
    "comma_expression": Expressions._last,
    "new_expression": Expressions._new,
    "compound_literal_expression": Expressions._compound_literal,
    "cast_expression": Expressions._cast,
    "this": Expressions._this,
    "initializer_list": lambda own, syntax: own.objects.braces(None, syntax),
}
