"""Go's packages, declarations and types, as far as calls need them. A pointer is what it points to."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from livepath_audit.analysis.facts import Node, Slot, Term
from livepath_audit.analysis.native import graph
from livepath_audit.syntax.native.nodes import Syntax


class Foreign(NamedTuple):
    """A type from outside the tree, or anything that came from its package. It may be an interface."""

    package: str


class Container(NamedTuple):
    """A slice, an array, a channel or a map."""

    element: Type
    key: Type = None
    is_map: bool = False
    is_channel: bool = False


class Signature(NamedTuple):
    parameters: tuple[Type, ...]
    results: tuple[Type, ...]
    is_variadic: bool = False


class TypeParameter(NamedTuple):
    name: str
    constraint: Type


class Results(NamedTuple):
    """What a call with several results gives."""

    values: tuple[Value, ...]


@dataclass(eq=False)
class Field:
    variable: Variable
    type_syntax: Syntax | None
    tag: str
    is_embedded: bool


@dataclass(eq=False)
class Named:
    """A declared type, or a struct or an interface that is written out."""

    name: str
    # A type may be declared once for each platform.
    declarations: list[tuple[File, Syntax]]
    methods: dict[str, list[Function]] = field(default_factory=lambda: defaultdict(list))
    is_resolved: bool = False
    # For a struct, an interface, and any other type.
    fields: dict[str, Field] = field(default_factory=dict)
    required: dict[str, Signature] | None = None
    embedded: list[Type] = field(default_factory=list)
    base: Type = None
    # The junctions that stand for what may happen to its values. `dispatch.py` explains them.
    states: dict[str, Node] = field(default_factory=dict)


# None is a type that could not be worked out.
Type: TypeAlias = Named | Foreign | Container | Signature | TypeParameter | Results | None
Variable: TypeAlias = graph.Variable[Type]
Value: TypeAlias = graph.Value[Type]
NO_SIGNATURE = Signature((), ())
# A number, a string or a bool; and an interface of no package, such as `any` or `error`.
BASIC, ANY = Foreign("<basic>"), Foreign("<any>")


@dataclass(eq=False, kw_only=True)
class Function(graph.Callee[Type]):
    file: File
    signature: Signature = NO_SIGNATURE
    type_parameters: dict[str, Type] = field(default_factory=dict)
    results: list[Slot] = field(default_factory=list)


@dataclass(eq=False)
class Global:
    """A package's variable or constant. Its initialiser is walked when its type is first needed."""

    variable: Variable
    file: File
    spec: Syntax
    # The declaration whose value it has, which a constant may repeat, and its place in its group.
    model: Syntax
    iota: int


Member: TypeAlias = Function | Named | Global


@dataclass(eq=False)
class Package:
    folder: str
    name: str
    # Importing it reaches this, which leads to the variables and the `init` functions of each file.
    loaded: Node
    files: list[File] = field(default_factory=list)
    members: dict[str, list[Member]] = field(default_factory=lambda: defaultdict(list))


@dataclass(eq=False)
class File:
    path: str
    code: str
    root: Syntax
    package: Package
    node: Node
    # The build tags under which it is compiled.
    condition: Term
    lists_guards: bool
    # Whether `go run` or `go generate` runs it by itself.
    is_apart: bool
    # By the name that it uses for them. Those that it imports with a dot have no name.
    imports: dict[str, Package | Foreign] = field(default_factory=dict)
    merged: list[Package | Foreign] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)


def is_exported(name: str) -> bool:
    return name[:1].isupper()


def is_standard(package: str) -> bool:
    """The path of a package from anywhere else starts with a host's name."""
    return "." not in package.partition("/")[0]
