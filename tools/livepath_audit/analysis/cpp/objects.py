"""The first layer of the walk through a body: passing arguments, and making objects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from livepath_audit.analysis.cpp import conventions, overloads, values
from livepath_audit.analysis.cpp.model import Context, Data, Function, Scope, Type, Value, Variable
from livepath_audit.analysis.cpp.names import element_of, family, is_known
from livepath_audit.analysis.cpp.program import Program, records_in
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Node
from livepath_audit.analysis.native.flow import Flow
from livepath_audit.analysis.native.graph import UNPARSED
from livepath_audit.project.roles import Role
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, parts, text

_BY_TEMPLATE = "a template may make one"
_BY_CONVERSION = "an implicit conversion may call it"


@dataclass(slots=True)
class Argument:
    syntax: Syntax
    # None for braces, which mean nothing until the parameter's type is known.
    value: Value | None

    @property
    def type(self) -> Type | None:
        return self.value.type if self.value else None


def choose(candidates: list[Function], arguments: Sequence[Argument]) -> tuple[list[Function], str]:
    """A parameter pack stands for any number of arguments, of any types."""
    is_spread = any(each.syntax.type == "parameter_pack_expansion" for each in arguments)
    if is_spread and len(candidates) > 1:
        return candidates, overloads.OVERLOADED
    return overloads.choose(candidates, [each.type for each in arguments])


def class_of(kind: Type | None) -> Scope | None:
    """The project class of which this is an object, not a pointer."""
    return kind.record if kind and kind.record and kind.record.is_class and not kind.pointers else None


class Objects(Flow[Type], ABC):
    def __init__(self, program: Program, context: Context, node: Node) -> None:
        super().__init__(program.graph, node, context.file.parsed.expanded.lines)
        self.program, self.names, self.context = program, program.names, context
        self.lists_guards = context.file.role is not Role.TEST

    @abstractmethod
    def expression(self, syntax: Syntax | None) -> Value:
        """Walk an expression. The caller must `release` or `hold` the functions in the result."""

    def value(self, syntax: Syntax | None) -> Value:
        return self.release(self.expression(syntax), syntax) if syntax else values.unknown()

    def arguments(self, syntax: Syntax | None) -> list[Argument]:
        return [
            Argument(each, None if each.type == "initializer_list" else self.value(each))
            for each in parts(syntax)
        ]

    def mention(self, syntax: Syntax) -> None:
        """Assume the most of code that cannot be followed: all that it names may be called or written."""
        self.mention_names(WORD.findall(text(syntax)), self.line(syntax), UNPARSED)

    def mention_names(self, names: Iterable[str], line: int, doubt: str) -> None:
        self.give_back(UNKNOWN)
        for name in dict.fromkeys(names):
            for node in self.program.mentioned(name, self.context.file):
                self.graph.edge(self.place, node, line, doubt)
            written = [self.local(name), *(each.variable for each in self.names.data.get(name, ()))]
            for variable in filter(None, written):
                if variable.reads is not None:
                    variable.reads.append((self.place, line))
                elif variable.contents:
                    self.graph.edge(self.place, variable.contents, line)
                self.graph.store(variable, UNKNOWN, self.place)

    def use(self, kind: Type | None, at: Syntax) -> None:
        for record in records_in(kind):
            self.reach(record.used, at)

    def instantiate(self, arguments: Sequence[Type | None], at: Syntax) -> None:
        """A template was given these types, and may make objects of them."""
        for kind in arguments:
            self.use(kind, at)
            if record := class_of(kind):
                self.reach(self.program.any_constructor(record), at, _BY_TEMPLATE)
            self.instantiate(_owned_by(kind), at)

    def invoke(
        self, function: Function, arguments: Sequence[Argument], at: Syntax, doubt: str, virtual: bool
    ) -> None:
        self.reach(self.program.dispatch(function) if virtual else function.entry, at, doubt)
        self.use(function.returns, at)
        for index, (parameter, variable) in enumerate(
            zip(function.signature, function.parameters, strict=True)
        ):
            if index >= len(arguments):
                if parameter.omitted:
                    self.reach(parameter.omitted, at)
                else:
                    self.graph.store(variable, UNKNOWN, self.place)
                continue
            value = arguments[index].value
            if value is None:
                given = self.release(self.braces(variable.type, arguments[index].syntax), at)
            else:
                given = self.convert(value, variable.type, at)
                if parameter.is_output:
                    self.escape(value)
                if variable.type == Type("void", pointers=1):
                    self.overwrite(value.type, at)
            is_spread = any(each.syntax.type == "parameter_pack_expansion" for each in arguments[: index + 1])
            self.graph.store(variable, UNKNOWN if is_spread else given.term, self.place)
        forwards = bool(function.context.template_parameters)
        for argument in arguments[len(function.signature) :]:
            value = argument.value or self.release(self.braces(None, argument.syntax), at)
            if forwards:
                self.escape(value)

    def overwrite(self, kind: Type | None, at: Syntax) -> None:
        if kind and kind.record and kind.record.is_class:
            self.reach(self.program.overwritten(kind.record), at)

    def convert(self, value: Value, kind: Type | None, at: Syntax) -> Value:
        """The value as a variable of this type would hold it."""
        if kind and kind.name == "optional" and kind.arguments and (inner := class_of(kind.arguments[0])):
            if family(value.type) not in ("optional", "nullptr"):
                self.convert(value, kind.arguments[0], at)
            if class_of(value.type) is inner:
                return values.of(OBJECT, kind)
        if kind and kind.name == "unique_ptr":
            self.instantiate(_owned_by(kind), at)
        record, source = class_of(kind), class_of(value.type)
        if record and not (source and record in source.lineage()):
            implicit = [
                each for each in record.constructors if each.accepts(1) and "explicit" not in each.specifiers
            ]
            chosen, doubt = overloads.choose(implicit, [value.type])
            doubt = doubt if is_known(value.type) else _BY_CONVERSION
            for constructor in chosen:
                self.reach(record.built, at, doubt)
                self.reach(self.graph.opaque(constructor), at, doubt)
        converted = values.of(values.converted(value, kind), kind)
        converted.targets = value.targets
        return converted

    def construct(
        self, kind: Type | None, arguments: list[Argument], at: Syntax, as_base: bool = False
    ) -> Value:
        self.use(kind, at)
        owned = _owned_by(kind)
        self.instantiate(
            [each for each in owned if not as_base or class_of(each) is not self.context.scope], at
        )
        record = class_of(kind)
        if record is None:
            return self._construct_other(kind, arguments, at)
        if not as_base:
            self.reach(record.built, at)
        constructors = record.constructors + [
            each for base in record.bases if base.short_name in record.aliases for each in base.constructors
        ]
        source = class_of(arguments[0].type) if len(arguments) == 1 else None
        if source and record in source.lineage():
            constructors = [
                each
                for each in constructors
                if each.parameters and class_of(each.parameters[0].type) is record
            ]
        elif not constructors:
            self._aggregate(record, [(each.syntax, each.value) for each in arguments], at)
        elif not arguments:
            constructors = [each for each in constructors if each.accepts(0)]
        chosen, doubt = choose(constructors, arguments)
        for constructor in chosen:
            self.invoke(constructor, arguments, at, doubt, virtual=False)
        return values.unknown(kind)

    def _construct_other(self, kind: Type | None, arguments: list[Argument], at: Syntax) -> Value:
        if not arguments:
            return values.of(values.zero(kind), kind)
        if len(arguments) == 1 and arguments[0].value and family(kind) not in ("", "container"):
            return self.convert(arguments[0].value, kind, at)
        if kind and kind.name == "optional":
            self.instantiate(kind.arguments, at)
        self.hand_over(arguments, at, writes=not family(kind))
        return values.unknown(kind)

    def hand_over(
        self, arguments: Sequence[Argument], at: Syntax, writes: bool, element: Type | None = None
    ) -> None:
        """Give arguments to code that is out of sight."""
        for argument in arguments:
            if argument.value is None:
                self.release(self.braces(element, argument.syntax), at)
            elif writes and not self.context.file.is_c:
                self.escape(argument.value)

    def initial(self, kind: Type | None, syntax: Syntax | None, at: Syntax) -> Value:
        """The value that an initialiser gives to a variable. Its functions are left to the caller."""
        if syntax is None:
            return self.construct(kind, [], at)
        if syntax.type == "initializer_list":
            return self.braces(kind, syntax)
        if syntax.type == "argument_list":
            if (
                not class_of(kind)
                and len(inner := parts(syntax)) == 1
                and family(kind) in ("pointer", "handle")
            ):
                return self.initial(kind, inner[0], at)
            return self.construct(kind, self.arguments(syntax), at)
        if text(syntax) == "__empty":
            return self.construct(kind, [], at)
        return self.convert(self.expression(syntax), kind, at)

    def braces(self, kind: Type | None, syntax: Syntax) -> Value:
        items, record = parts(syntax), class_of(kind)
        if record and not record.constructors:
            self.construct(kind, [], syntax)
            self._aggregate(record, [(each, None) for each in items], syntax)
            return values.unknown(kind)
        if kind and kind.name == "optional" and items and kind.arguments and class_of(kind.arguments[0]):
            self.braces(kind.arguments[0], syntax)
            return values.unknown(kind)
        is_list = family(kind) == "container" or (kind and (kind.name == "array" or kind.pointers))
        if not is_list and (record or family(kind)):
            return self.construct(kind, self.arguments(syntax), syntax)
        self.construct(kind, [], syntax)
        result = values.of(UNKNOWN if items else values.zero(kind), kind)
        for index, item in enumerate(items):
            element = element_of(kind) if is_list else None
            if kind and kind.name in ("pair", "tuple") and index < len(kind.arguments):
                element = kind.arguments[index]
            if item.type == "initializer_pair":
                for variable in self.program.fields_named(_designated(item)):
                    self.graph.store(variable, UNKNOWN, self.place)
                item = field(item, "value") or item
            nested = item.type == "initializer_list"
            if (
                kind
                and kind.name == "array"
                and nested
                and len(items) == 1
                and all(each.type == item.type for each in parts(item))
            ):
                element = kind  # std::array takes two pairs of braces.
            value = self.braces(element, item) if nested else self.expression(item)
            if not nested and (inner := class_of(element)):
                self.convert(value, element, item)
                if not inner.constructors and class_of(value.type) is not inner:
                    self.overwrite(element, item)
            result.targets += value.targets
        return result

    def _aggregate(self, record: Scope, items: Sequence[tuple[Syntax, Value | None]], at: Syntax) -> None:
        # With bases, or `#if` arms among the fields, positions say little.
        position = 0 if not record.bases and not record.foreign_bases else None
        fields = record.fields
        if len({each.variable for each in fields}) < len(fields) or "<unnamed>" in record.scopes:
            position = None
        for syntax, value in items:
            data: Data | None = fields[position] if position is not None and position < len(fields) else None
            if syntax.type == "initializer_pair":
                named = self.names.member(record.lineage(), _designated(syntax), self.context.file)[1]
                data = named[0] if named and len(syntax.children_by_field_name("designator")) == 1 else None
                position = fields.index(data) if data in fields and position is not None else None
                syntax = field(syntax, "value") or syntax
            if data is None:
                self.reach(self.program.overwritten(record), at)
                self.release(value or self.initial(None, syntax, at), at)
                continue
            kind = data.variable.type
            given = self.convert(value, kind, at) if value else self.initial(kind, syntax, at)
            if data.declarator.is_reference:
                self.escape(value or self.value(syntax))
            self.assign(data.variable, given, syntax, holds=record.kind != "union")
            elided = syntax.type != "initializer_list" and (
                data.declarator.is_array and family(given.type) == "pointer" and "literal" not in syntax.type
            )
            position = None if position is None or elided else position + 1

    def assign(self, variable: Variable, value: Value, at: Syntax, holds: bool = True) -> None:
        self.graph.store(variable, value.term, self.place)
        if holds and variable.reads is not None:
            self.hold(variable, value, at)
        else:
            self.release(value, at)


def _owned_by(kind: Type | None) -> tuple[Type | None, ...]:
    """The arguments of which a template may make objects. A smart pointer makes only its deleter."""
    if kind is None or kind.pointers:
        return ()
    return kind.arguments[not kind.record and kind.name in conventions.NON_OWNING :]


def _designated(pair: Syntax) -> str:
    return text(pair.children_by_field_name("designator")[-1]).lstrip(". ")
