"""Variables, functions and types as the languages model them, and the facts that join them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from livepath_audit.analysis.facts import (
    UNKNOWN,
    Branch,
    Counter,
    Edge,
    Facts,
    Node,
    NodeKind,
    Place,
    Root,
    Slot,
    Stage,
    Store,
    Term,
)
from livepath_audit.analysis.native.terms import TRUE
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.native.nodes import Syntax

# A language's description of a static type.
T = TypeVar("T")

BY_NAME = "matched by name"
UNPARSED = "named in code that could not be parsed"
SETTINGS_CLASS = re.compile(r"(?i)config|option|param|setting|opts")
_INPUT_FIELD = re.compile(
    r"(?:sub)?(?:command|cmd)|action|mode|(?:in|out)put\w*|file\w*|path|query|pattern|prompt"
)
_MOST_NAMESAKES = 8


class Target(NamedTuple):
    """Code that a value stands for: a function's address, or a closure."""

    node: Node
    doubt: str = ""


@dataclass(slots=True, eq=False)
class Variable(Generic[T]):
    """A local, parameter, field or global. A field stands for that field of every object of its class."""

    name: str
    type: T | None = None
    # A slot while its writes are followed, and otherwise whatever it always holds.
    term: Term = UNKNOWN
    # Reading the variable reaches this node, which leads to its initialiser and to the functions it holds.
    contents: Node | None = None
    # Where it is read and incremented. Kept for fields and globals only.
    reads: list[tuple[Place, int]] | None = None
    increments: list[Place] | None = None
    # For a stand-in of many variables, what a write reaches.
    overwritten: Node | None = None
    path: str = ""
    line: int = 0


@dataclass(slots=True)
class Value(Generic[T]):
    """What is known of an expression."""

    term: Term = UNKNOWN
    type: T | None = None
    # The variables that a write to the expression may change.
    variables: tuple[Variable[T], ...] = ()
    targets: tuple[Target, ...] = ()
    # For a closure, what it returns.
    result: Term = UNKNOWN


@dataclass(eq=False, kw_only=True)
class Callee(Generic[T]):
    """What a call needs to know of a function, in any language."""

    name: str
    node: Node
    # What callers reach: the node itself, or a gate before it that a build setting opens.
    entry: Node
    syntax: Syntax
    body: Syntax | None
    is_public: bool
    parameters: list[Variable[T]] = field(default_factory=list)
    returns: T | None = None
    # Where a call arrives if its arguments cannot be seen, and if it is virtual or goes through a trait.
    opaque: Node | None = None
    dispatch: Node | None = None

    @cached_property
    def result(self) -> Slot:
        return Slot(self.node.name, "result", self.node.path, self.node.line)


class Graph:
    """Appends one language's facts."""

    def __init__(self, language: str, project: Project, facts: Facts) -> None:
        self.language, self.project, self.facts = language, project, facts
        # A linker that follows production before the tests says here whose code it is following.
        self.stage = Stage.PRODUCTION
        # Every root reaches this, and it leads to the code that runs before `main`.
        self.start = self.node("<start>", "", 0)
        self._edges: set[tuple[Place, Node, int, str, tuple[Place, ...]]] = set()
        self._unknown: set[tuple[Slot, Place]] = set()
        self._shared: list[Variable[Any]] = []
        self._stand_ins: dict[tuple[Variable[Any], int], Variable[Any]] = {}

    def node(self, name: str, path: str, line: int, kind: NodeKind = "junction") -> Node:
        return Node(name, path, line, line, self.language, kind)

    def junction(self, beside: Node | Variable[Any]) -> Node:
        """A new node that only joins edges. It borrows the name and position of something."""
        return self.node(beside.name, beside.path, beside.line)

    def edge(
        self, source: Place, target: Node, line: int, doubt: str = "", needs: tuple[Place, ...] = ()
    ) -> None:
        key = (source, target, 0 if target.kind == "type" else line, doubt, needs)
        if key not in self._edges:
            self._edges.add(key)
            self.facts.edges.append(Edge(source, target, line, doubt, needs, self.stage))

    def store(self, variable: Variable[Any], value: Term, place: Place, is_default: bool = False) -> None:
        """Reaching the place writes the value to the variable, if its writes are followed at all."""
        if variable.overwritten:
            self.edge(place, variable.overwritten, variable.line)
        elif isinstance(slot := variable.term, Slot):
            if value is UNKNOWN and not is_default:
                if (slot, place) in self._unknown:
                    return
                self._unknown.add((slot, place))
            self.facts.stores.append(Store(slot, value, place, is_default=is_default))

    def root(self, node: Node, kind: str, role: Role) -> None:
        self.facts.roots.append(Root(node, kind, role))
        self.edge(node, self.start, node.line)

    def run_at_start(self, module: Node, role: Role, condition: Term = TRUE) -> None:
        """Code outside all functions runs before `main`. In a test or an example it is a root of its own."""
        if role is Role.PRODUCTION:
            self.edge(self.start, self.gate(module, condition), module.line)
        else:
            self.root(module, "module", role)

    def root_function(self, function: Callee[Any], kind: str, role: Role) -> None:
        """A function that is called from outside, with any arguments."""
        self.root(function.entry, kind, role)
        for parameter in function.parameters:
            self.store(parameter, UNKNOWN, function.node)

    def gate(self, node: Node, condition: Term) -> Node:
        """The way in to a function that is compiled only when `condition` holds."""
        if condition in (TRUE, UNKNOWN):
            return node
        gate = self.junction(node)
        self.facts.edges.append(Edge(Branch(gate, condition, node.line, False), node, node.line))
        return gate

    def unknown_call(self, function: Callee[Any]) -> Node:
        """The way in for a call whose arguments cannot be seen."""
        if not function.parameters:
            return function.entry
        function.opaque = function.opaque or self.with_any_arguments(function, function.entry)
        return function.opaque

    def with_any_arguments(self, function: Callee[Any], target: Node) -> Node:
        """A junction that stores unknown values in the function's parameters, and leads to `target`."""
        junction = self.junction(function.node)
        self.edge(junction, target, junction.line)
        for parameter in function.parameters:
            self.store(parameter, UNKNOWN, junction)
        return junction

    def hidden_call(
        self, source: Place, function: Callee[Any], doubt: str = "", needs: tuple[Place, ...] = ()
    ) -> None:
        """Add a call that is written nowhere in the tree, so that its arguments may be anything."""
        self.edge(source, self.unknown_call(function), function.node.line, doubt, needs)

    def forward_arguments(self, declared: Callee[Any], override: Callee[Any], dispatch: Node) -> None:
        """An override or an implementation is given what callers pass to the declared function."""
        for given, taken in zip(declared.parameters, override.parameters, strict=False):
            if taken is not given:
                self.store(taken, given.term, dispatch)

    def share(self, variable: Variable[T]) -> Variable[T]:
        """Mark a field or global, which any function may read."""
        variable.reads = []
        self._shared.append(variable)
        return variable

    def expose(self, variable: Variable[Any], place: Place) -> None:
        """Code outside the tree may read a shared variable, once the place is reached."""
        if variable.reads is not None:
            variable.reads.append((place, variable.line))

    def one_of(self, variables: list[Variable[T]]) -> tuple[Variable[T], ...]:
        """Namesakes, any of which an access may mean. Many get one stand-in, so that cost stays linear."""
        if len(variables) <= _MOST_NAMESAKES:
            return tuple(variables)
        key = (variables[0], len(variables))
        if key not in self._stand_ins:
            read, written = (self.node(variables[0].name, "", 0) for _ in range(2))
            self._stand_ins[key] = Variable(variables[0].name, contents=read, overwritten=written)
            for variable in variables:
                self.store(variable, UNKNOWN, written)
                if variable.reads is not None:
                    variable.reads.append((read, 0))
        return (self._stand_ins[key],)

    def contents(self, variable: Variable[Any]) -> Node:
        """The node that reading the variable reaches."""
        if variable.contents is None:
            variable.contents = self.junction(variable)
        return variable.contents

    def is_guard_call(self, *names: str) -> bool:
        """Whether the `guards` setting lists a call of one of these names, or of a tail of one."""
        found = False
        for pattern in self.project.config.guards:
            wanted = pattern.replace("::", ".").removesuffix("!")
            dotted = (name.replace("::", ".") for name in names)
            if any(fnmatchcase(name, wanted) or fnmatchcase(name, "*." + wanted) for name in dotted):
                self.facts.matched.add(pattern)
                found = True
        return found

    def check_braces(self, path: str, code: str, error_line: int) -> None:
        """For a file with a syntax error: if its braces do not balance, whole functions may be lost."""
        if code.count("{") != code.count("}"):
            cause = f"syntax error near line {error_line}: braces do not balance; read in part"
            self.facts.skipped.append((path, cause))

    def finish(self) -> None:
        """Join the reads of fields and globals to their contents, now that all of both are known."""
        for variable in self._shared:
            reads = variable.reads or []
            if variable.contents:
                for place, line in reads:
                    self.edge(place, variable.contents, line)
            if variable.increments and self.project.role(variable.path) is Role.PRODUCTION:
                readers = [place for place, _ in reads]
                counter = Counter(variable.name, variable.path, variable.line, variable.increments, readers)
                self.facts.counters.append(counter)


def setting_name(variable: Variable[Any]) -> str | None:
    """`Config::field`, if an optional positional argument kept there is a setting and no input."""
    *_, holder, name = ["", *variable.name.split("::")]
    return f"{holder}::{name}" if SETTINGS_CLASS.search(holder) and not _INPUT_FIELD.fullmatch(name) else None


def names_symbol(name: str, wanted: str) -> bool:
    """Whether `wanted`, written with `::` or dots, is the qualified name or its tail."""
    return f"::{name}".endswith("::" + wanted.replace(".", "::").removeprefix("::"))
