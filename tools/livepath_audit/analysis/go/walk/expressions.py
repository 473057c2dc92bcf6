"""Expressions other than calls: names, selectors, literals and operators."""

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Term
from livepath_audit.analysis.go.model import (
    ANY,
    BASIC,
    Container,
    Field,
    Foreign,
    Function,
    Global,
    Member,
    Named,
    Package,
    Results,
    Type,
    TypeParameter,
    Value,
)
from livepath_audit.analysis.go.program import element_of
from livepath_audit.analysis.go.types import Found, Required
from livepath_audit.analysis.go.walk.state import State
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import Target
from livepath_audit.syntax.go.grammar import string_of
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text

_CONSTANTS = {"true": terms.TRUE, "false": terms.FALSE, "nil": terms.NULL}


def typed(kind: Type, term: Term = UNKNOWN) -> Value:
    return graph.Value(term, kind)


class Expressions(State):
    def on_int_literal(self, syntax: Syntax) -> Value:
        return typed(BASIC, _CONSTANTS.get(syntax.type) or terms.number(text(syntax).replace("_", "")))

    def on_iota(self, syntax: Syntax) -> Value:
        return typed(BASIC, Const(self.iota))

    def on_raw_string_literal(self, syntax: Syntax) -> Value:
        content = string_of(syntax) or ""
        return typed(BASIC, UNKNOWN if "\\" in content or len(content) > 200 else Const(content))

    def on_parenthesized_expression(self, syntax: Syntax) -> Value:
        return self.held(first_part(syntax))

    def on_identifier(self, syntax: Syntax, reads: bool = True) -> Value:
        if variable := self.local(text(syntax)):
            return graph.Value(variable.term, variable.type, (variable,))
        if members := self.program.members_named(text(syntax), self.file):
            return self.member_value(members, syntax, reads)
        # A package may be named unlike its path, or be imported with a dot.
        outside = (
            each for each in (*self.file.merged, *self.file.imports.values()) if isinstance(each, Foreign)
        )
        return typed(max(outside, key=lambda each: "." in each.package, default=ANY))

    def member_value(self, members: list[Member], at: Syntax, reads: bool = True) -> Value:
        functions = [each for each in members if isinstance(each, Function)]
        declared = [each for each in members if isinstance(each, Global)]
        for each in declared:
            self.walk_global(each)
        variables = tuple(each.variable for each in declared)
        self.read(variables if reads else (), at)
        kind = self.program.common([each.type for each in variables])
        value = self.function_value(functions) if functions else typed(kind)
        value.variables = variables
        value.term = value.term if functions else terms.either(each.term for each in variables)
        return value

    def function_value(self, functions: list[Function]) -> Value:
        targets = tuple(Target(self.graph.unknown_call(each)) for each in functions)
        return graph.Value(OBJECT, functions[0].signature, targets=targets)

    def package_named(self, syntax: Syntax | None) -> Package | Foreign | None:
        name = text(syntax) if syntax and syntax.type in ("identifier", "package_identifier") else ""
        return None if self.local(name) else self.file.imports.get(name)

    def as_type(self, syntax: Syntax | None) -> Type:
        """The type that an expression names, as in a conversion. None if it is a value, or may be one."""
        inner = syntax
        while inner and inner.type in ("parenthesized_expression", "unary_expression", "index_expression"):
            inner = first_part(inner)
        if inner is None or (inner.type == "identifier" and self.local(text(inner))):
            return None
        if inner.type == "selector_expression" and not isinstance(
            self.package_named(first_part(inner)), Package
        ):
            return None
        return self.type_of(syntax)

    def select(self, receiver: Value, name: str) -> Found:
        """What a selector finds. A type parameter has the methods of its constraint."""
        kind = receiver.type.constraint or ANY if isinstance(receiver.type, TypeParameter) else receiver.type
        return (
            self.program.find(kind, name)
            if isinstance(kind, Named)
            else kind
            if isinstance(kind, Foreign)
            else None
        )

    def lend(self, receiver: Value, method: Found) -> None:
        """A method may write to a receiver that is no struct."""
        is_method = isinstance(method, list | Foreign) and method not in (ANY, BASIC)
        if is_method and not isinstance(self.program.under(receiver.type), Named):
            self.escape(receiver)

    def receiver_of(self, selector: Syntax) -> Value:
        operand = field(selector, "operand")
        if kind := self.as_type(operand):  # A method expression, such as `(*Till).Ring`.
            return typed(kind)
        return self.value(operand)

    def on_selector_expression(self, syntax: Syntax, reads: bool = True) -> Value:
        name, package = text(field(syntax, "field")), self.package_named(field(syntax, "operand"))
        if isinstance(package, Package):
            return self.member_value(package.members.get(name, []), syntax, reads)
        return typed(package) if package else self.selected(self.receiver_of(syntax), name, syntax, reads)

    def selected(
        self, receiver: Value, name: str, at: Syntax, reads: bool = True, count: int | None = None
    ) -> Value:
        """`count` is the number of arguments, if it is called with a known number."""
        program, found = self.program, self.select(receiver, name)
        if isinstance(found, Field):
            self.read([found.variable] if reads else (), at)
            return graph.Value(found.variable.term, found.variable.type, (found.variable,))
        self.lend(receiver, found)
        if isinstance(found, list):
            return self.function_value(found)
        if isinstance(found, Required):
            return graph.Value(
                OBJECT, found.signature, targets=(Target(program.call_through(found.interface, name)),)
            )
        # It may be any field or method of that name, and the type of a field is lost from here on.
        namesakes = program.fields_by_name.get(name, [])
        kinds = {each.type for each in namesakes}
        is_own = found is None or found == ANY
        for kind in kinds if not is_own or len(kinds) > 1 else ():
            self.convert(kind, ANY, at, "" if is_own else "Print")
        for kind in kinds if is_own else ():  # If it is some other field, its own fields may hold anything.
            program.mark(kind, "decoded", self.place, self.line(at))
        variables = self.graph.one_of(namesakes)
        self.read(variables, at)
        is_foreign = isinstance(receiver.type, Foreign) and receiver.type != ANY
        kind = (
            next(iter(kinds))
            if is_own and len(kinds) == 1
            else None
            if kinds - {BASIC} and not is_foreign
            else found
        )
        return graph.Value(
            UNKNOWN,
            kind,
            variables if reads or is_own else (),
            (Target(program.call_through(found is not None, name, count)),),
        )

    def on_index_expression(self, syntax: Syntax) -> Value:
        if given := self.as_type(field(syntax, "index")):  # It instantiates a generic function.
            self.instantiate(field(syntax, "index"), given)
            return self.held(field(syntax, "operand"))
        source, index = self.value(field(syntax, "operand")), self.value(field(syntax, "index"))
        under = self.core(source.type)
        if isinstance(under, Container):
            self.convert(index.type, under.key, syntax)
        return typed(element_of(under))

    def core(self, kind: Type) -> Type:
        """The underlying type, or that of a type parameter's constraint."""
        return self.program.under(kind.constraint or ANY if isinstance(kind, TypeParameter) else kind)

    def instantiate(self, written: Syntax | None, kind: Type) -> None:
        if written:
            self.convert(kind, ANY, written)
            self.program.zero(
                first_part(written) if written.type == "type_elem" else written,
                self.file,
                self.types,
                self.place,
            )

    def on_type_instantiation_expression(self, syntax: Syntax) -> Value:
        """The grammar also reads the `handlers[name]` of `handlers[name](request)` as one."""
        generic, *given = parts(syntax)
        value = self._written_as_type(generic)
        is_indexed = not value.targets or bool(value.variables)
        for each in parts(given[0]) if given and given[0].type == "type_arguments" else given:
            self.instantiate(each, self.type_of(each))
            if is_indexed:
                self._written_as_type(each)
        under = self.core(value.type)
        return typed(under.element) if isinstance(under, Container) else value

    def _written_as_type(self, syntax: Syntax) -> Value:
        while syntax.type in ("type_elem", "pointer_type") and (inner := first_part(syntax)):
            syntax = inner
        if syntax.type != "qualified_type":
            return self.on_identifier(syntax) if syntax.type.endswith("identifier") else self.held(syntax)
        operand, name = parts(syntax)[0], text(field(syntax, "name"))
        if isinstance(package := self.package_named(operand), Package):
            return self.member_value(package.members.get(name, []), syntax)
        return typed(package) if package else self.selected(self.on_identifier(operand), name, syntax)

    def on_slice_expression(self, syntax: Syntax) -> Value:
        source, *_ = map(self.value, parts(syntax))
        return typed(source.type)

    def on_type_assertion_expression(self, syntax: Syntax) -> Value:
        self.value(field(syntax, "operand"))
        self.program.zero(field(syntax, "type"), self.file, self.types, self.place)
        return typed(self.type_of(field(syntax, "type")))

    def on_unary_expression(self, syntax: Syntax) -> Value:
        operator, operand = text(field(syntax, "operator")), self.held(field(syntax, "operand"))
        if operator == "&":
            self.escape(operand)
            return graph.Value(
                OBJECT if operand.term is OBJECT and not operand.variables else UNKNOWN,
                operand.type,
                targets=operand.targets,
            )
        self.escape_functions(operand, syntax)
        if operator == "<-":
            return typed(element_of(self.core(operand.type)))
        if (
            operator == "-"
            and isinstance(operand.term, Const)
            and isinstance(operand.term.value, int | float)
        ):
            return typed(operand.type, Const(-operand.term.value))
        # A pointer to a flag has the flag's term, and any other pointer is unknown, nil or an object.
        return typed(
            operand.type,
            terms.negate(operand.term) if operator == "!" else operand.term if operator == "*" else UNKNOWN,
        )

    def on_binary_expression(self, syntax: Syntax) -> Value:
        operator, left = text(field(syntax, "operator")), self.value(field(syntax, "left"))
        if operator in ("&&", "||"):
            return typed(
                BASIC,
                self.short_circuit(
                    operator, left.term, lambda: self.value(field(syntax, "right")).term, syntax
                ),
            )
        right = self.value(field(syntax, "right"))
        if operator in terms.COMPARISONS:
            return typed(BASIC, self.compare(operator, left.term, right.term))
        return typed(right.type if left.type == BASIC and operator not in ("<<", ">>") else left.type)

    def compare(self, operator: str, left: Term, right: Term) -> Term:
        flag = terms.flag_spelt(left) or terms.flag_spelt(right)
        if flag and operator in ("==", "!=") and self._handles_arguments:
            return terms.given(flag) if operator == "==" else terms.negate(terms.given(flag))
        return terms.apply(operator, left, right)


def each_result(value: Value, count: int) -> list[Value]:
    """A value as that many: the results of a call, or a value and whether it was there."""
    if isinstance(value.type, Results):
        return [*value.type.values, *(typed(None) for _ in range(count))][:count]
    if count == 1:
        return [value]
    return [
        graph.Value(UNKNOWN, value.type, targets=value.targets),
        *(typed(value.type if isinstance(value.type, Foreign) else ANY) for _ in range(count - 1)),
    ]
