"""The items of a Rust program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.native import graph
from livepath_audit.analysis.rust.attributes import Attribute, Build
from livepath_audit.project.manifests.cargo import Target
from livepath_audit.syntax.native.nodes import Syntax


class Type(NamedTuple):
    """A static type, without its references and boxes. Where nothing is known, None stands in its place."""

    name: str
    record: Record | None = None
    arguments: tuple[Type | None, ...] = ()
    # The project's traits that a type parameter, `dyn` or `impl` type promises.
    traits: tuple[Record, ...] = ()

    def argument(self, index: int = 0) -> Type | None:
        return self.arguments[index] if index < len(self.arguments) else None


Variable: TypeAlias = graph.Variable[Type]
Value: TypeAlias = graph.Value[Type]


@dataclass(eq=False)
class Module:
    """A crate, a `mod`, or a block that declares items."""

    name: str
    parent: Module | None
    target: Target
    # The items declared inside a function body, which also see what is around them.
    is_block: bool = False
    items: dict[str, list[Item]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, list[tuple[str, ...]]] = field(default_factory=lambda: defaultdict(list))
    globs: list[tuple[tuple[str, ...], bool]] = field(default_factory=list)
    public: set[str] = field(default_factory=set)

    @property
    def root(self) -> Module:
        module = self
        while module.parent:
            module = module.parent
        return module


class Context(NamedTuple):
    """Where a name is written."""

    path: str
    module: Module
    build: Build
    # The folder in which `mod name;` looks.
    folder: str
    # Type parameters and `Self`: a type, or the syntax of the bounds.
    generics: Mapping[str, Type | list[Syntax] | None] = {}
    # The row at which the tree starts, if it was parsed from inside a macro call.
    first_row: int = 0

    def line(self, syntax: Syntax, end: bool = False) -> int:
        return (syntax.end_point if end else syntax.start_point)[0] + self.first_row + 1

    def for_tests(self) -> Context:
        return self._replace(build=self.build._replace(only_tests=True))

    def with_types(self, types: Mapping[str, Type | list[Syntax] | None]) -> Context:
        return self._replace(generics={**self.generics, **types})


@dataclass(eq=False)
class Field:
    variable: Variable
    syntax: Syntax
    attributes: list[Attribute]
    is_public: bool


@dataclass(eq=False)
class Record:
    """A struct, enum, variant or trait."""

    name: str
    kind: str
    context: Context
    attributes: list[Attribute]
    # Reached when a value is made, and when the type is named at all.
    built: Node
    used: Node
    enum: Record | None = None
    # The names of its type parameters.
    parameters: list[str] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    # Methods, associated constants and variants.
    members: dict[str, list[Item]] = field(default_factory=lambda: defaultdict(list))
    # For a type, the blocks that implement it; for a trait, those that implement the trait.
    impls: list[Impl] = field(default_factory=list)
    bounds: list[Syntax] = field(default_factory=list)
    overwritten: Node | None = None

    @property
    def short_name(self) -> str:
        return self.name.rpartition("::")[2]

    @property
    def variants(self) -> list[Record]:
        return only(Record, items_in(self.members))

    @property
    def type(self) -> Type:
        record = self.enum or self
        return Type("?", traits=(self,)) if self.kind == "trait" else Type(record.short_name, record)


@dataclass(eq=False)
class Impl:
    """An `impl` block. Its record or trait is None if that comes from outside the tree."""

    syntax: Syntax
    context: Context
    attributes: list[Attribute]
    record: Record | None = None
    trait: Record | None = None
    # The last name of the trait, also of one from outside the tree.
    trait_name: str = ""
    members: dict[str, list[Item]] = field(default_factory=lambda: defaultdict(list))


@dataclass(eq=False, kw_only=True)
class Function(graph.Callee[Type]):
    context: Context
    attributes: list[Attribute]
    # "", "self" or "&mut self". The receiver is the first of the parameters.
    receiver: str
    owner: Impl | Record | None


@dataclass(eq=False)
class Global:
    """A constant or static."""

    variable: Variable
    context: Context
    syntax: Syntax
    attributes: list[Attribute]


@dataclass(eq=False)
class Alias:
    syntax: Syntax
    context: Context


Item: TypeAlias = Module | Record | Function | Global | Alias


Kind = TypeVar("Kind", bound=Item)


def items_in(table: Mapping[str, list[Item]]) -> list[Item]:
    return [each for items in table.values() for each in items]


def only(kind: type[Kind], items: Iterable[Item]) -> list[Kind]:
    return [each for each in items if isinstance(each, kind)]


def trait_of(function: Function) -> str:
    return function.owner.trait_name if isinstance(function.owner, Impl) else ""


def implementations(kind: Type | None, trait: str) -> list[Impl]:
    """The blocks that implement a trait, given by its last name, for one of the project's types."""
    return [impl for impl in kind.record.impls if impl.trait_name == trait] if kind and kind.record else []
