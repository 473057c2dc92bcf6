"""Calls through interfaces, and the calls that code outside the tree makes on the tree's types.

Each type has junctions for what may happen to its values, and each of them leads to the one before it:

| State    | Reached when a value                   | Leads to                                             |
|----------|----------------------------------------|------------------------------------------------------|
| `shown`  | Is printed, or is a field of one       | Methods such as `String` and `MarshalJSON`           |
| `boxed`  | Is converted to an interface           | What the tree or the standard library calls on those |
| `handed` | Is given to a package of a third party | Every exported method                                |

A value that is `decoded` has its exported fields written by reflection.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, TypeAlias

from livepath_audit.analysis.facts import Node, NodeKind, Place
from livepath_audit.analysis.go.model import (
    Container,
    Field,
    Foreign,
    Function,
    Named,
    Signature,
    Type,
    is_exported,
    is_standard,
)
from livepath_audit.analysis.go.standard import CALLED_ON_ANY_VALUE, INTERFACES
from livepath_audit.analysis.go.types import Found, Required, Types
from livepath_audit.analysis.native.graph import BY_NAME, Graph
from livepath_audit.syntax.native.nodes import parts

State: TypeAlias = Literal["shown", "boxed", "handed", "decoded"]
# An interface, a method's name, and the number of arguments if that is known.
_Call: TypeAlias = tuple[Named | bool, str, int | None]
_BY_OUTSIDE = "code outside the tree may call it through an interface"


class Dispatch(Types, ABC):
    def __init__(self, graph: Graph, units: Mapping[str, str]) -> None:
        super().__init__(graph, units)
        self._calls: dict[_Call, Node] = {}
        self._unlinked: list[_Call] = []
        self._opened: list[tuple[Named, State]] = []
        shipped = [each.code for each in self.files if not each.path.endswith("_test.go")]
        self._reflects = any('"reflect"' in code for code in shipped)

    @cached_property
    def _markers(self) -> frozenset[str]:
        required = (item for named in self.named for item in (self.resolve(named).required or {}).items())
        return frozenset(
            name for name, signature in required if not is_exported(name) and _shape(signature) == (0, 0)
        )

    def state(self, named: Named, state: State) -> Node:
        if state not in named.states:
            file, syntax = named.declarations[0]
            kind: NodeKind = "type" if state == "boxed" else "junction"
            named.states[state] = self.graph.node(named.name, file.path, syntax.start_point[0] + 1, kind)
            named.states[state].obstacle = f"production never puts a {named.name} in an interface"
            self._opened.append((named, state))
        return named.states[state]

    def mark(self, kind: Type, state: State, place: Place, line: int) -> None:
        """Values of a type, and whatever they hold or return, are in this state once the place is reached."""
        # Outside code that calls a function makes its arguments, perhaps by decoding.
        given = kind.parameters if isinstance(kind, Signature) and state == "decoded" else ()
        for named in (each for inner in (kind, *given) for each in named_in(inner)):
            self.graph.edge(place, self.state(named, state), line)

    def call_through(self, interface: Named | bool, name: str, count: int | None = None) -> Node:
        """Where a call of an interface's method arrives.

        For a receiver of unknown type, True says that it is surely an interface, or from outside the tree.
        """
        if (call := (interface, name, count)) not in self._calls:
            self._calls[call] = self.graph.node(name, "", 0)
            self._unlinked.append(call)
        return self._calls[call]

    def call_member(
        self, source: Place, name: str, member: Found, doubt: str, needs: tuple[Place, ...] = ()
    ) -> None:
        """Add a call that is not written where it happens, so its results go where types are not known."""
        if isinstance(member, Required):
            self.graph.edge(source, self.call_through(member.interface, name), 0, doubt, needs)
        for function in member if isinstance(member, list) else ():
            self.graph.hidden_call(source, function, doubt, needs)
            if doubt:
                self.mark(function.signature, "boxed", self.graph.unknown_call(function), function.node.line)

    def link_calls(self) -> None:
        having: dict[str, list[Named]] = defaultdict(list)
        for named in self.named:  # Resolving one may add those that are written out in it.
            for name, member in self.members(named).items() if not self.is_interface(named) else ():
                having[name] += [] if isinstance(member, Field) else [named]
        while self._unlinked or self._opened:
            if self._opened:
                self._open(*self._opened.pop())
                continue
            interface, name, count = call = self._unlinked.pop()
            for named in having.get(name, ()):
                member = self.members(named)[name]
                if isinstance(interface, Named) and not self._implements(named, interface):
                    continue
                if count is not None and not any(
                    e.is_variadic or len(e.parameters) == count for e in _signatures(member)
                ):
                    continue
                # If the receiver's type was not worked out, the value need not have been converted.
                need = (
                    named.declarations[0][0].package.loaded
                    if interface is False
                    else self.state(named, "boxed")
                )
                doubt = "" if isinstance(interface, Named) else BY_NAME
                self.call_member(self._calls[call], name, member, doubt, (need,))

    def _implements(self, named: Named, interface: Named) -> bool:
        own = self.members(named)
        return all(
            _shape(wanted.signature) in map(_shape, _signatures(own.get(name)))
            for name, wanted in self.members(interface).items()
            if isinstance(wanted, Required) and (name in own or "" not in own)
        )

    def _open(self, named: Named, state: State) -> None:
        node, members, under = named.states[state], self.members(named), self.under(named)
        methods = {name: each for name, each in members.items() if name and not isinstance(each, Field)}
        fields = [each for name, each in members.items() if isinstance(each, Field) and is_exported(name)]
        inner = [each.variable.type for each in fields] + ([] if isinstance(under, Named) else [under])
        called: list[str] = []
        if state == "shown":
            called = list(filter(CALLED_ON_ANY_VALUE.fullmatch, methods))
            for kind in inner:
                self.mark(kind, "boxed" if self._reflects else "shown", node, node.line)
        elif state == "boxed":
            self.mark(named, "shown", node, node.line)
            is_open = "" in members
            called = [
                name
                for each in INTERFACES
                if is_open or methods.keys() >= each
                for name in sorted(each)
                if name in methods
            ]
            # An empty method that only marks the type as one of an interface's is never called, but needed.
            for name in filter(self._markers.__contains__, methods):
                if isinstance(own := methods[name], list) and not parts(own[0].body):
                    self.call_member(node, name, own, "")
            if isinstance(outside := members.get(""), Foreign) and not is_standard(outside.package):
                self.mark(named, "handed", node, node.line)
        elif state == "handed":
            self.mark(named, "boxed", node, node.line)
            called = list(filter(is_exported, methods))
            self._read_fields(fields, node)
        else:
            for kind in inner:
                self.mark(kind, "decoded", node, node.line)
            self.decode(fields, node)
            self._hand_over_commands(fields, node)
        for name in called if not self.is_interface(named) or state == "handed" else ():
            self.call_member(node, name, methods[name], "" if name == "ServeHTTP" else _BY_OUTSIDE)

    def _read_fields(self, fields: list[Field], node: Node) -> None:
        """Outside code may call a function in a field."""
        for each in fields:
            self.graph.expose(each.variable, node)
        self._hand_over_commands(fields, node)

    def _hand_over_commands(self, fields: list[Field], node: Node) -> None:
        """A parser of command lines calls the methods of a field that is tagged as a command."""
        for each in fields:
            if re.search(r'(?<!:")\b(?:cmd|command|subcommand)\b|kong:"cmd', each.tag):
                self.mark(each.variable.type, "handed", node, node.line)

    @abstractmethod
    def decode(self, fields: list[Field], place: Place) -> None:
        """Let reflection write these fields."""


def _signatures(member: Found) -> list[Signature]:
    methods: list[Function] | list[Required] = (
        [member] if isinstance(member, Required) else member if isinstance(member, list) else []
    )
    return [each.signature for each in methods]


def _shape(signature: Signature) -> tuple[int, int]:
    return len(signature.parameters), len(signature.results)


def named_in(kind: Type) -> Iterator[Named]:
    if isinstance(kind, Named):
        yield kind
    elif isinstance(kind, Container):
        yield from (*named_in(kind.element), *named_in(kind.key))
    elif isinstance(kind, Signature):
        yield from (named for each in kind.results for named in named_in(each))
