"""The state of a walk through one C++ body, and the steps that every part of the walk needs."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.model import Context, Function, Scope, Type, Value
from livepath_audit.analysis.cpp.names import class_of, is_known
from livepath_audit.analysis.cpp.program import Program, records_in
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.facts import UNKNOWN, Node, Place, Term
from livepath_audit.analysis.native import terms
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

    @property
    def term(self) -> Term:
        return self.value.term if self.value else UNKNOWN


@dataclass(slots=True)
class Switch:
    place: Place
    value: Value
    reads_options: bool
    # The test under which control falls in from the case above.
    falling: Term = terms.FALSE


class Visitors(NamedTuple):
    """The top of the walk, through which the modules below it walk nested code."""

    expression: Callable[["Walk", Syntax], Value]
    statement: Callable[["Walk", Syntax], bool]
    inline: Callable[["Walk", Function, list[Argument]], Term | None]


class Walk(Flow[Type]):
    ABOUT_ARGUMENTS = re.compile(r"(?i)arg|opt|flag|param|switch")

    def __init__(self, program: Program, context: Context, node: Node, visit: Visitors) -> None:
        super().__init__(program.graph, node, context.file.parsed.expanded.lines)
        self.program, self.names, self.context, self.visit = program, program.names, context, visit
        self.lists_guards = context.file.role is not Role.TEST
        self.switch: Switch | None = None
        self.returns_reference = False
        # The last line that was searched for check macros.
        self.checked_line = 0

    @cached_property
    def has_goto(self) -> bool:
        return bool(re.search(r"\b(?:goto|setjmp)\b", self.code))

    @cached_property
    def calls_getopt(self) -> bool:
        return "getopt" in self.code

    def statement(self, syntax: Syntax | None) -> bool:
        """Walk a statement, and say whether control never passes its end."""
        return bool(self.descend(syntax, lambda inner: self.visit.statement(self, inner)))

    def expression(self, syntax: Syntax | None) -> Value:
        """Walk an expression. The caller must store the functions in the result, or let them escape."""
        return self.descend(syntax, lambda inner: self.visit.expression(self, inner)) or values.unknown()

    def value(self, syntax: Syntax | None) -> Value:
        """Walk an expression whose functions, if it has any, may be called from here."""
        return self.escape_functions(self.expression(syntax), syntax) if syntax else values.unknown()

    def arguments(self, syntax: Syntax | None) -> list[Argument]:
        return [
            Argument(each, None if each.type == "initializer_list" else self.value(each))
            for each in parts(syntax)
        ]

    def template_arguments(self, lists: list[Syntax]) -> list[Type | None]:
        found: list[Type | None] = []
        for argument in (each for arguments in lists for each in parts(arguments)):
            kind = self.type_of(argument) if argument.type == "type_descriptor" else None
            found.append(kind)
            # The grammar cannot tell a type from the name of a function or constant.
            name = field(argument, "type") if argument.type == "type_descriptor" else argument
            if name and not is_known(kind) and not name.type.endswith(("_specifier", "primitive_type")):
                self.value(name)
        return found

    def type_of(self, syntax: Syntax | None) -> Type | None:
        return self.names.type_of(syntax, self.context)

    def members(self, record: Scope, name: str) -> list[Function]:
        return self.names.member(record.with_bases(), name, self.context.file)[0]

    def give_up(self, syntax: Syntax) -> None:
        self.add_return(UNKNOWN)
        self.mention(WORD.findall(text(syntax)), syntax, UNPARSED)

    def mention(self, names: Iterable[str], at: Syntax, doubt: str) -> None:
        """All that these names may stand for may be called, read or written."""
        for name in dict.fromkeys(names):
            for node in self.program.mentioned(name, self.context.file):
                self.reach(node, at, doubt)
            written = [self.local(name), *(each.variable for each in self.names.data.get(name, ()))]
            for variable in filter(None, written):
                self.read([variable], at)
                self.store(variable, UNKNOWN)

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
