"""The state of a walk through one Rust body, and the steps that every part of the walk needs."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from livepath_audit.analysis.facts import UNKNOWN, Node, Term
from livepath_audit.analysis.native.flow import Flow
from livepath_audit.analysis.native.graph import BY_NAME, UNPARSED
from livepath_audit.analysis.rust.model import (
    Context,
    Function,
    Global,
    Item,
    Record,
    Type,
    Value,
    implementations,
)
from livepath_audit.analysis.rust.names import records_in
from livepath_audit.analysis.rust.program import Program
from livepath_audit.analysis.rust.walk.values import of
from livepath_audit.project.roles import Role
from livepath_audit.syntax.native.nodes import WORD, Syntax, text
from livepath_audit.syntax.rust.grammar import paths_in

_ASSIGNED_THROUGH = re.compile(r"\*\s*(\w+)\s*(?:[-+*/%|&^]|<<|>>)?=(?!=)")
# The receiver of a method that is not known to only read, or an argument.
_LENT = re.compile(
    r"\b(\w+)\s*\.\s*(?!is_|len\b|iter\b|clone\b|as_ref|as_deref\b|as_str)\w+\s*\("
    r"|(?<=[\w>]\(|, )(\w+)\s*(?=[,)](?!\s*(?:=>|=[^=]|\|)))"
)


class Visitors(NamedTuple):
    """The top of the walk, through which the modules below it walk nested code."""

    expression: Callable[["Walk", Syntax, Type | None], Value]
    inline: Callable[["Walk", Function, list[Value]], Term | None]


class Walk(Flow[Type]):
    ABOUT_ARGUMENTS = re.compile(r"(?i)arg|opt|flag")

    def __init__(self, program: Program, context: Context, node: Node, visit: Visitors) -> None:
        super().__init__(program.graph, node)
        self.program, self.names, self.context, self.visit = program, program.names, context, visit
        self.first_row = context.first_row
        self.lists_guards = (
            not context.build.only_tests and self.graph.project.role(context.path) is not Role.TEST
        )

    @cached_property
    def changed_names(self) -> set[str]:
        """The names through which this function may write, if they are references."""
        lent = _LENT.findall(self.code) if re.search(r"mut\b", self.code) else []
        return {*_ASSIGNED_THROUGH.findall(self.code), *(name for pair in lent for name in pair)}

    def expression(self, syntax: Syntax | None, expected: Type | None = None) -> Value:
        """Walk an expression. The caller must store the closures in the result, or let them escape."""
        return self.descend(syntax, lambda inner: self.visit.expression(self, inner, expected)) or of()

    def value(self, syntax: Syntax | None, expected: Type | None = None) -> Value:
        """Walk an expression whose closures, if it has any, may be called from here."""
        return self.escape_functions(self.expression(syntax, expected), syntax) if syntax else of()

    def type_of(self, syntax: Syntax | None) -> Type | None:
        kind = self.names.type_of(syntax, self.context)
        if syntax:
            self.use(kind, syntax)
            self.use_written(syntax)
        return kind

    def use_written(self, syntax: Syntax) -> None:
        for record in self.names.records_named_in(syntax, self.context):
            self.reach(record.used, syntax)

    def use(self, kind: Type | None, at: Syntax) -> None:
        for record in records_in(kind):
            self.reach(record.used, at)

    def give_up(self, syntax: Syntax) -> None:
        self.mention(text(syntax), syntax)
        self.add_return(UNKNOWN)

    def mention(self, code: str, at: Syntax, doubt: str = UNPARSED, seen: set[str] | None = None) -> None:
        """Assume the most of tokens that cannot be followed: all that they name may be called or written."""
        seen = set() if seen is None else seen
        for mark, path, is_macro in paths_in(code):
            name = path[-1]
            if is_macro:
                for definition in () if name in seen else self.program.collector.macros.get(name, ()):
                    seen.add(name)
                    self.mention_pasted(definition, code, at)
                    self.mention(text(definition), at, doubt, seen)
                continue
            if mark == "$" and len(path) == 1:
                continue
            local = self.local(name) if not mark else None
            for variable in filter(None, [local, *self.program.fields_named(name)]):
                self.read([variable], at)
                self.store(variable, UNKNOWN)
            found = [] if mark else self.names.lookup(path, self.context)
            for holder in self.names.lookup(path[:-1], self.context) if len(path) > 1 and not mark else ():
                self.use(holder.type if isinstance(holder, Record) else None, at)
            if not found and not local and path[0] not in ("std", "core", "alloc"):
                if methods := self.program.methods_named(name, self.context, dotted=mark == "."):
                    self.reach(methods, at)
                found = [] if mark == "." else self.namesakes(name)
            self.assume_used(found, at, doubt or ("" if self.names.lookup(path, self.context) else BY_NAME))

    def mention_pasted(self, definition: Syntax, arguments: str, at: Syntax) -> None:
        """A rule such as `avx::$name` looks its argument up somewhere else."""
        for name in dict.fromkeys(WORD.findall(arguments)) if "::$" in text(definition) else ():
            self.assume_used(self.namesakes(name), at, BY_NAME)
            if methods := self.program.methods_named(name, self.context):
                self.reach(methods, at)

    def namesakes(self, name: str) -> list[Item]:
        """The free functions and the types of a name, in any module."""
        functions = (
            each for each in self.program.functions_named.get(name, ()) if not each.owner and name != "main"
        )
        return [*functions, *self.program.records_named.get(name, ())]

    def assume_used(self, items: Sequence[Item], at: Syntax, doubt: str) -> None:
        """The items are used in a way that is not followed: called, built or written with anything."""
        for item in items:
            if isinstance(item, Function):
                self.reach(self.program.address(item), at, doubt)
            elif isinstance(item, Record):
                self.reach(self.program.overwritten(item), at, doubt)
            elif isinstance(item, Global):
                self.read([item.variable], at)
                self.store(item.variable, UNKNOWN)

    def note_guard_call(self, at: Syntax, *names: str) -> None:
        if self.graph.is_guard_call(*names):
            self.guard("call", at, text(at))

    def call_display(self, value: Value, at: Syntax) -> None:
        """Formatting a value calls its type's `Display`."""
        for impl in implementations(value.type, "Display"):
            self.assume_used(impl.members.get("fmt", ()), at, "")
