"""The state of a walk through one C++ body, and the steps that every part of the walk needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.model import Context, Function, Scope, Type, Value
from livepath_audit.analysis.cpp.names import class_of, is_known
from livepath_audit.analysis.cpp.program import Program, records_in
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.facts import UNKNOWN, Node, Term
from livepath_audit.analysis.native.flow import Flow
from livepath_audit.analysis.native.graph import UNPARSED
from livepath_audit.project.roles import Role
from livepath_audit.syntax.cpp.source import readable
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, parts, text

_BY_TEMPLATE = "a template may make one"


@dataclass(slots=True)
class Argument:
    syntax: Syntax
    # None for braces, which mean nothing until the parameter's type is known.
    value: Value | None

    @property
    def type(self) -> Type | None:
        return self.value.type if self.value else None


class Visitor(Protocol):
    """The way back to the top of the walk, for the parts that meet nested code. `Body` implements it."""

    def expression(self, syntax: Syntax | None) -> Value:
        """Walk an expression. The caller must store the functions in the result, or let them escape."""

    def statement(self, syntax: Syntax | None) -> bool:
        """Walk a statement, and say whether control never passes its end."""

    def inline(self, function: Function, arguments: list[Argument]) -> Term | None:
        """The result of a short function for these arguments in particular."""


class Walk(Flow[Type]):
    def __init__(self, program: Program, context: Context, node: Node, visit: Visitor) -> None:
        super().__init__(program.graph, node, context.file.parsed.expanded.lines)
        self.program, self.names, self.context, self.visit = program, program.names, context, visit
        self.lists_guards = context.file.role is not Role.TEST

    def value(self, syntax: Syntax | None) -> Value:
        """Walk an expression whose functions, if it has any, may be called from here."""
        return self.escape_functions(self.visit.expression(syntax), syntax) if syntax else values.unknown()

    def arguments(self, syntax: Syntax | None) -> list[Argument]:
        return [
            Argument(each, None if each.type == "initializer_list" else self.value(each))
            for each in parts(syntax)
        ]

    def template_arguments(self, lists: list[Syntax]) -> list[Type | None]:
        found: list[Type | None] = []
        for argument in (each for arguments in lists for each in parts(arguments)):
            kind = self.names.type_of(argument, self.context) if argument.type == "type_descriptor" else None
            found.append(kind)
            # The grammar cannot tell a type from the name of a function or constant.
            name = field(argument, "type") if argument.type == "type_descriptor" else argument
            if name and not is_known(kind) and not name.type.endswith(("_specifier", "primitive_type")):
                self.value(name)
        return found

    def members(self, record: Scope, name: str) -> list[Function]:
        return self.names.member(record.with_bases(), name, self.context.file)[0]

    def mention(self, syntax: Syntax) -> None:
        """Assume the most of code that cannot be followed: all that it names may be called or written."""
        self.mention_names(WORD.findall(text(syntax)), self.line(syntax), UNPARSED)

    def mention_names(self, names: Iterable[str], line: int, doubt: str) -> None:
        self.add_return(UNKNOWN)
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
        """The code names this type, so its classes are in use, whether or not it makes an object."""
        for record in records_in(kind):
            self.reach(record.used, at)

    def instantiate(self, arguments: Sequence[Type | None], at: Syntax) -> None:
        """A template was given these types, and may make objects of them."""
        for kind in arguments:
            self.use(kind, at)
            if record := class_of(kind):
                self.reach(self.program.any_constructor(record), at, _BY_TEMPLATE)
            self.instantiate(owned_by(kind), at)

    def quoted(self, at: Syntax, code: str) -> str:
        """The code as it was written, which is the whole line if a macro was expanded there."""
        expanded, line = self.context.file.parsed.expanded, self.line(at)
        return readable(
            (expanded.original[line - 1].rstrip("{ \t") if line in expanded.uses else code)[:2000]
        )


def owned_by(kind: Type | None) -> tuple[Type | None, ...]:
    """The arguments of which a template may make objects. A smart pointer makes only its deleter."""
    if kind is None or kind.pointers:
        return ()
    return kind.arguments[not kind.record and kind.name in conventions.NON_OWNING :]
