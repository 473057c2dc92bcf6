"""Where a walk stands: its file, its scope and its function."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import ChainMap
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from livepath_audit.analysis.facts import UNKNOWN, Branch, Node, Place, Term
from livepath_audit.analysis.javascript.flow.library import Library
from livepath_audit.analysis.javascript.flow.values import (
    ANYTHING,
    NULL,
    UNDEFINED,
    At,
    Cell,
    Function,
    Level,
    Obj,
    Ref,
    Value,
)
from livepath_audit.analysis.javascript.modules import Resolver
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.flow import Flow
from livepath_audit.analysis.native.graph import UNPARSED
from livepath_audit.project.roles import Role
from livepath_audit.syntax.javascript.grammar import NAME
from livepath_audit.syntax.native.nodes import Syntax, text


@dataclass(eq=False)
class Binding:
    """A declared name. It has no value until it is first read or initialised."""

    is_top: bool
    value: Value | None = None
    # For a constant, the expression that it stands for.
    syntax: Syntax | None = None


Scope: TypeAlias = ChainMap[str, Binding]


@dataclass(eq=False)
class Module:
    path: str
    code: str
    root: Syntax
    node: Node
    # The object of an ES module's exports, the first `exports` of CommonJS, and what `require` gives.
    namespace: Obj
    value: Value
    is_esm: bool
    # A classic script, whose top-level names are globals.
    is_script: bool
    # False for a page or a script without a suffix, whose functions are followed but not listed.
    is_listed: bool
    lists_guards: bool
    is_test: bool
    scope: Scope = field(default_factory=ChainMap)
    functions: list[Function] = field(default_factory=list)
    is_walked: bool = False


class Modules(Library):
    """What a walk needs of the whole program."""

    resolver: Resolver
    # The classes that a container is told to replace with something else.
    replaced: set[str]

    @abstractmethod
    def module(self, path: str) -> Module:
        """A file, with its top level walked unless that is under way."""

    def add_test(self, value: Value) -> None:
        for function in (ref.thing for ref in value.cell.refs if isinstance(ref.thing, Function)):
            self.graph.root(function.node, "test", Role.TEST)
            self.escape(value, At(function.node, function.line), Level.KEPT)


def is_nullish(term: Term) -> Term:
    return terms.any_of(terms.apply("==", term, UNDEFINED), terms.apply("==", term, NULL))


class State(Flow[None]):
    ABOUT_ARGUMENTS = re.compile(r"\barg[sv]?\b")

    def __init__(self, program: Modules, module: Module, node: Node, scope: Scope) -> None:
        super().__init__(program.graph, node)
        self.program, self.file, self.scope = program, module, scope
        self.lists_guards = module.lists_guards
        self.function: Function | None = None
        self.this = ANYTHING
        # The class whose member is being walked, and whether that member is static.
        self.home: tuple[Function, bool] | None = None
        # What the generator that is being walked yields.
        self.yields: Value | None = None

    @abstractmethod
    def value(self, syntax: Syntax | None) -> Value:
        """Walk an expression."""

    @abstractmethod
    def statement(self, syntax: Syntax) -> None:
        """Walk a statement."""

    def at(self, syntax: Syntax) -> At:
        return At(self.place, syntax.start_point[0] + 1)

    def when(self, test: Term, at: Syntax, written: bool = True) -> Place:
        self.program.wanted.append(test)
        return super().when(test, at, written)

    def read_binding(self, binding: Binding) -> Value:
        if binding.value is None:
            binding.value = self.program.variable()
        return binding.value

    def bind(self, name: str) -> Binding:
        """Declare a name in the innermost scope, unless it is declared there already."""
        return self.scope.maps[0].setdefault(name, Binding(len(self.scope.maps) == 1))

    def initialise(self, binding: Binding, value: Value, at: Syntax) -> None:
        """A constant that nothing has read yet needs no set of its own."""
        if binding.value is None:
            binding.value = value
        else:
            self.program.assign(binding.value, value, self.at(at))

    def handed_on(self, value: Value) -> Value:
        """A top-level function that is passed on here can be called through that only if this place runs."""
        place = self.place
        if isinstance(place, Node) and place.kind == "module":
            return value

        def tagged(ref: Ref) -> Ref:
            is_top = isinstance(ref.need, Node) and ref.need.kind == "module"
            is_chosen = isinstance(ref.thing, Function) or isinstance(place, Branch)
            return ref._replace(need=place) if is_top and is_chosen else ref

        if value.cell.is_fixed:
            return Value(Cell(*map(tagged, value.cell.refs), is_fixed=True), value.term)
        cell, add = Cell(), self.program.add
        self.program.watch(value, lambda ref: add(cell, tagged(ref)))
        return Value(cell, value.term)

    def mention(self, names: list[str], at: At, doubt: str) -> None:
        """Code that is not followed uses these names, as variables or as properties."""
        for name in dict.fromkeys(names):
            self.program.name_is_used(name, at)
            binding = self.scope.get(name)
            value = self.read_binding(binding) if binding else self.program.global_named(name)
            self.program.escape(value, at, Level.KEPT, doubt)
            if binding and binding.syntax is None and not value.cell.is_fixed:
                self.program.store(value, UNKNOWN, at)

    def give_up(self, syntax: Syntax) -> None:
        self.program.later(partial(self.mention, NAME.findall(text(syntax)), self.at(syntax), UNPARSED))
        if self.function:
            self.program.assign(self.function.result, ANYTHING, self.at(syntax))
