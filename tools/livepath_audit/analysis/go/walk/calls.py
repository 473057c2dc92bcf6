"""Calls and conversions."""

import re

from livepath_audit.analysis.facts import UNKNOWN, Const, Term
from livepath_audit.analysis.go.model import (
    ANY,
    BASIC,
    Container,
    Field,
    Foreign,
    Function,
    Named,
    Package,
    Results,
    Signature,
    Type,
    TypeParameter,
    Value,
)
from livepath_audit.analysis.go.program import element_of
from livepath_audit.analysis.go.types import Required
from livepath_audit.analysis.go.walk.expressions import typed
from livepath_audit.analysis.go.walk.settings import FLAG_TYPE, Settings, text_of
from livepath_audit.analysis.native import graph, terms
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text, words

_BUILTINS = words(
    "append cap clear close complex copy delete imag len make max min new panic print println real recover"
)
_DECLARES_FLAG = re.compile(rf"{FLAG_TYPE}(Var)?(P)?")
# These only set a cobra command up. It runs once it is added to another, or executed.
_SETS_UP = re.compile(r"(?:Persistent|Local)?Flags|Mark\w+")


class Calls(Settings):
    # Whether the last call that was walked is one of the tree's own functions.
    called_own = False

    def on_type_conversion_expression(self, syntax: Syntax) -> Value:
        written, operand = field(syntax, "type"), field(syntax, "operand")
        kind = self.type_of(written)
        if (
            written and written.type == "generic_type" and not isinstance(kind, Named)
        ):  # As in `parse[int](text)`.
            return self._call_value(self.value(written), [operand] if operand else [], syntax)
        return self._conversion(kind, self.held(operand), syntax)

    def _conversion(self, kind: Type, value: Value, at: Syntax) -> Value:
        self.convert(value.type, kind, at)
        under = self.program.under(kind)
        for each in under.fields.values() if isinstance(under, Named) and value.term != terms.NULL else ():
            self.store(each.variable, UNKNOWN)  # They come from another struct.
        if (
            isinstance(source := self.program.under(value.type), Named)
            and source is not under
            and not self.program.is_interface(kind)
        ):
            self.read([each.variable for each in source.fields.values()], at)
        is_same = isinstance(kind, Named) and isinstance(value.term, Const)
        return graph.Value(value.term if is_same else UNKNOWN, kind, targets=value.targets)

    def on_call_expression(self, syntax: Syntax) -> Value:
        callee, given = field(syntax, "function"), parts(field(syntax, "arguments"))
        for each in parts(field(syntax, "type_arguments")):
            self.instantiate(each, self.type_of(each))
        if callee is None:
            return typed(None)
        if len(given) == 1 and (kind := self.as_type(callee)):
            return self._conversion(kind, self.held(given[0]), syntax)
        if self.graph.project.config.guards and self.graph.is_guard_call(text(callee)):
            self.guard("call", syntax, text(syntax))
        if callee.type == "selector_expression":
            return self._call_selector(callee, given, syntax)
        name = text(callee) if callee.type == "identifier" and not self.local(text(callee)) else ""
        members = self.program.members_named(name, self.file)
        if members and all(isinstance(each, Function) for each in members):
            return self._call_functions(members, given, syntax)  # type: ignore[arg-type]
        if name in _BUILTINS and not members:
            return self._builtin(name, given, syntax)
        return self._call_value(self.value(callee), given, syntax)

    def _call_selector(self, callee: Syntax, given: list[Syntax], syntax: Syntax) -> Value:
        operand, at = field(callee, "operand"), field(callee, "field") or callee
        name, package = text(at), self.package_named(operand)
        if isinstance(package, Package):
            members = package.members.get(name, [])
            if members and all(isinstance(each, Function) for each in members):
                return self._call_functions(members, given, syntax, at)  # type: ignore[arg-type]
            return self._call_value(self.member_value(members, at), given, syntax)
        if package:
            for node in self.program.c_functions.get(name, ()) if package.package == "C" else ():
                self.reach(node, at)
            return self._call_outside(package, f"{package.package.rpartition('/')[2]}.{name}", given, syntax)
        if operand and operand.type == "identifier" and _SETS_UP.fullmatch(name):
            receiver = self.on_identifier(operand, reads=False)
            self.read(() if isinstance(receiver.type, Foreign) else receiver.variables, operand)
        elif self.as_type(operand):
            return self._call_value(self.value(callee), given, syntax, skipped=1)
        else:
            receiver = self.value(operand)
        found = self.select(receiver, name)
        if isinstance(found, list):
            self.lend(receiver, found)
            return self._call_functions(found, given, syntax, at)
        if isinstance(found, Field | Required):
            value = self._call_value(
                self.escape_functions(self.selected(receiver, name, at), at), given, syntax
            )
            self.called_own = isinstance(found, Required)
            return value
        is_spread = len(given) == 1 and given[0].type == "call_expression"
        self.escape_functions(self.selected(receiver, name, at, count=None if is_spread else len(given)), at)
        return self._call_outside(found, name, given, syntax)

    def _arguments(self, given: list[Syntax]) -> list[Value]:
        values = list(map(self.value, given))
        return (
            list(values[0].type.values)
            if len(values) == 1 and isinstance(values[0].type, Results)
            else values
        )

    def _pass(
        self, signature: Signature, values: list[Value], given: list[Syntax], at: Syntax
    ) -> dict[str, Type]:
        """Convert the arguments, and give the types that they show the type parameters to have."""
        wanted, inferred = list(signature.parameters), {}
        if signature.is_variadic and not (given and given[-1].type == "variadic_argument"):
            wanted[-1:] = [element_of(wanted[-1])] * len(values)
        for value, kind in zip(values, wanted, strict=False):
            self.convert(value.type, kind, at)
            source = self.program.under(value.type)
            if isinstance(kind, TypeParameter):
                inferred[kind.name] = value.type
            elif (
                isinstance(kind, Container)
                and isinstance(kind.element, TypeParameter)
                and isinstance(source, Container)
            ):
                inferred[kind.element.name] = source.element
        return inferred

    def _results(self, signature: Signature, inferred: dict[str, Type], given: list[Term]) -> Value:
        def known(kind: Type) -> Type:
            if isinstance(kind, Container):
                return kind._replace(element=known(kind.element))
            found = inferred.get(kind.name) if isinstance(kind, TypeParameter) else None
            return found if found and found != BASIC else kind

        values = [
            typed(known(kind), term)
            for kind, term in zip(
                signature.results, [*given, *[UNKNOWN] * len(signature.results)], strict=False
            )
        ]
        return values[0] if len(values) == 1 else typed(Results(tuple(values)))

    def _call_functions(
        self, functions: list[Function], given: list[Syntax], call: Syntax, at: Syntax | None = None
    ) -> Value:
        """There are several where each platform has its own."""
        values, first = self._arguments(given), functions[0]
        inferred = self._pass(first.signature, values, given, call)
        for function in functions:
            self.reach(function.entry, at or call)
            for position, parameter in enumerate(function.parameters):
                is_rest = function.signature.is_variadic and parameter is function.parameters[-1]
                is_known = position < len(values) and not is_rest
                self.store(parameter, self.term_as(values[position], parameter.type) if is_known else UNKNOWN)
        if self.graph.project.config.guards and self.graph.is_guard_call(first.node.name):
            self.guard("call", call, text(call))
        results = [terms.either(slots) for slots in zip(*(each.results for each in functions), strict=False)]
        self.called_own = True
        return self._results(first.signature, inferred, self.read_by_helper(first, values) or results)

    def _call_value(self, callee: Value, given: list[Syntax], at: Syntax, skipped: int = 0) -> Value:
        """`skipped` is 1 for a method expression, whose first argument is the receiver."""
        signature = self.program.under(
            callee.type.constraint if isinstance(callee.type, TypeParameter) else callee.type
        )
        if not isinstance(signature, Signature):
            return self._call_outside(signature if isinstance(signature, Foreign) else None, "", given, at)
        values = self._arguments(given)
        if skipped and values:
            self.convert(values[0].type, ANY, at)
        self.called_own = False
        return self._results(signature, self._pass(signature, values[skipped:], given, at), [])

    def _call_outside(self, source: Foreign | None, callee: str, given: list[Syntax], at: Syntax) -> Value:
        """`callee` is a method's name, or `package.Function`."""
        name = callee.rpartition(".")[2]
        declares = _DECLARES_FLAG.fullmatch(name) if len(given) >= (2 if "Count" in name else 3) else None
        target = first_part(given[0]) if declares and declares[1] and text(given[0]).startswith("&") else None
        values = [self.target(target), *map(self.value, given[1:])] if target else self._arguments(given)
        self.called_own = False
        if declares and (flag := text_of(values[bool(declares[1])])) is not None:
            default = terms.ZERO if "Count" in name else values[-2].term
            setting = self.program.declare_flag(flag, default)
            for variable in values[0].variables if target else ():
                self.program.bound.add(variable)
                self.store(variable, setting)
            if (target and values[0].variables) or (
                not declares[1] and at.parent and at.parent.type == "expression_statement"
            ):
                self.keep(setting, values[0].variables if target else (), at)
            return typed(BASIC, setting)
        if target:
            self.read(values[0].variables, target)
            self.escape(values[0])
        for value in values:
            self.convert(value.type, source, at, name)
        is_viper = source and source.package.endswith("/viper")
        result = self.viper(name, values, at) if is_viper else self.setting(callee, name, values)
        # A generic helper such as `slices.Clone` gives back what it is given.
        is_generic = callee.startswith(("slices.", "maps.", "cmp.", "lo.")) and any(
            not isinstance(each.type, Foreign) for each in values
        )
        return result or typed(None if is_generic or source is None else source)

    def _builtin(self, name: str, given: list[Syntax], at: Syntax) -> Value:
        if name in ("new", "make") and given and (kind := self.as_type(given[0])):
            for each in given[1:]:
                self.value(each)
            written = given[0] if name == "new" else field(given[0], "element")
            under = self.program.under(kind)
            if written is None and isinstance(under, Container):
                self.program.zero_of(under.element, self.place)
            self.program.zero(written, self.file, self.types, self.place)
            return typed(kind)
        values = self._arguments(given)
        first = values[0] if values else typed(ANY)
        under = self.program.under(first.type)
        for value, syntax in zip(values[name != "panic" :], given[name != "panic" :], strict=False):
            is_element = name == "append" and syntax.type != "variadic_argument"
            self.convert(
                value.type, element_of(under) if is_element else ANY if name == "panic" else first.type, at
            )
        if name == "clear":
            self.program.zero_of(under, self.place)
        if name == "len":
            is_nil = terms.apply("==", first.term, terms.NULL)
            return typed(
                BASIC,
                UNKNOWN
                if is_nil is UNKNOWN
                else terms.choose(is_nil, terms.ZERO, terms.apply("len", first.term)),
            )
        return typed(first.type if name in ("append", "min", "max", "new", "make", "recover") else BASIC)
