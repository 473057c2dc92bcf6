"""The declarations of a C++ program."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from livepath_audit.analysis.cpp.conventions import OPERATOR_BLOCK
from livepath_audit.analysis.facts import Node, Term
from livepath_audit.analysis.native import graph
from livepath_audit.analysis.native.terms import TRUE
from livepath_audit.project.roles import Role
from livepath_audit.syntax.cpp.declarators import Declarator, specifiers, unwrap
from livepath_audit.syntax.cpp.includes import Includes
from livepath_audit.syntax.cpp.preprocessor import Preprocessed
from livepath_audit.syntax.cpp.repair import BLOCK, block_macro
from livepath_audit.syntax.cpp.source import Unit, readable
from livepath_audit.syntax.native.closure import reachable
from livepath_audit.syntax.native.nodes import Syntax, part, parts, text
from livepath_audit.syntax.native.nodes import field as child

Item = TypeVar("Item")


class Type(NamedTuple):
    """A static type. Where nothing is known, None stands in its place."""

    # The last name of a class or library type, or that of a built-in one.
    name: str
    record: Scope | None = None
    arguments: tuple[Type | None, ...] = ()
    pointers: int = 0

    def pointer(self, more: int = 1) -> Type:
        return self._replace(pointers=max(0, self.pointers + more)) if more else self


Variable: TypeAlias = graph.Variable[Type]
Value: TypeAlias = graph.Value[Type]


@dataclass(eq=False)
class File:
    """One source file or header, as the linker sees it."""

    path: str
    role: Role
    parsed: Preprocessed
    includes: Includes
    # Runs before `main`.
    module: Node
    unit: Unit
    functions: list[Function] = field(default_factory=list)

    def sees(self, path: str) -> bool:
        """Whether this is that file, or includes it."""
        return self.includes.sees(self.path, path)

    @cached_property
    def defines_operators(self) -> bool:
        """Whether it registers torch operators."""
        blocks = (block_macro(each.name)[0] for each in self.functions if each.name.startswith(BLOCK))
        return any(map(OPERATOR_BLOCK.fullmatch, blocks))

    @cached_property
    def unparsed_writes(self) -> set[str]:
        """The names that may be assigned in the `#if` arms that were left out."""
        written = r"(\w+)\s*(?:[-+*/|&^]?=(?!=)|\+\+|--)|(?:&|\+\+|--)\s*(\w+)"
        return {name for _, code in self.unit.dropped for pair in re.findall(written, code) for name in pair}

    @cached_property
    def listed_options(self) -> set[str]:
        """The optional flags in `add_options()("v,verbose", ...)` lists."""
        code = readable(self.parsed.repaired.text) if "add_options" in self.parsed.repaired.text else ""
        entries = (
            each for found in re.findall(r"add_options[^;]*", code) for each in re.split(r"\)\s*\(", found)
        )
        optional = (each for each in entries if not re.search(r"default_value|required", each))
        names = {name for each in optional for name in re.findall(r'^\s*"(?:\w,)?([\w-]{2,})', each)}
        positional = " ".join(re.findall(r"(?:parse_positional|\.add)\s*\([^;]*", code))
        return names - set(re.findall(r"[\w-]+", positional))


class Context(NamedTuple):
    """Where a name is written."""

    file: File
    scope: Scope
    template_parameters: frozenset[str] = frozenset()
    # What some of them stand for in one use of the template.
    template_arguments: tuple[tuple[str, Type], ...] = ()
    # Inside an unnamed namespace.
    internal: bool = False
    # What the `#if` groups around it ask of the build.
    built_if: Term = TRUE


@dataclass(slots=True)
class Declared(Generic[Item]):
    """A piece of syntax, with the context in which its names are looked up."""

    item: Item
    context: Context


@dataclass(eq=False)
class Scope:
    """A namespace, class or enumeration."""

    name: str
    parent: Scope | None
    kind: str = "namespace"
    context: Context | None = None
    scopes: dict[str, list[Scope]] = field(default_factory=lambda: defaultdict(list))
    functions: dict[str, list[Function]] = field(default_factory=lambda: defaultdict(list))
    variables: dict[str, list[Data]] = field(default_factory=lambda: defaultdict(list))
    # The syntax of a type or qualified name, and the pointers that the alias adds.
    aliases: dict[str, list[Declared[tuple[Syntax | None, int]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    using: list[Declared[list[str]]] = field(default_factory=list)

    base_syntax: list[Declared[Syntax]] = field(default_factory=list)
    bases: list[Scope] = field(default_factory=list)
    foreign_bases: list[str] = field(default_factory=list)
    derived: list[Scope] = field(default_factory=list)
    fields: list[Data] = field(default_factory=list)
    is_public: bool = True
    # A specialisation of a template from outside the tree, such as std::hash<Key>.
    specialises: list[Declared[Syntax]] = field(default_factory=list)
    syntax: Syntax = field(init=False)
    # Reached when an object of exactly this class is made; of it or a subclass; when it is named at all.
    built: Node = field(init=False)
    exists: Node = field(init=False)
    used: Node = field(init=False)

    @property
    def is_class(self) -> bool:
        return self.kind in ("class", "union")

    @property
    def short_name(self) -> str:
        return self.name.rpartition("::")[2]

    def qualify(self, name: str) -> str:
        return f"{self.name}::{name}" if self.name else name

    def with_bases(self) -> list[Scope]:
        """The class and then its bases, nearest first."""
        return reachable([self], lambda each: each.bases) if self.bases else [self]

    @property
    def all_fields(self) -> list[Data]:
        """Its own fields, and those that it inherits."""
        return [data for each in self.with_bases() for data in each.fields]

    @property
    def constructors(self) -> list[Function]:
        return self.functions.get(self.short_name, [])

    @property
    def destructors(self) -> list[Function]:
        return self.functions.get("~" + self.short_name, [])


@dataclass(eq=False)
class Data:
    """A field, global variable or enumerator."""

    variable: Variable
    context: Context
    syntax: Syntax
    declarator: Declarator
    is_static: bool = False
    is_public: bool = True
    is_field: bool = False


@dataclass(slots=True)
class Parameter:
    syntax: Syntax
    declarator: Declarator
    spelling: str
    default: Declared[Syntax] | None
    # Whether the callee can write to the caller's variable.
    is_output: bool
    # Reached by the calls that leave the argument out.
    omitted: Node | None = None


@dataclass(eq=False, kw_only=True)
class Function(graph.Callee[Type]):
    """A definition, or a prototype that has none in the tree."""

    context: Context
    declarator: Declarator
    signature: list[Parameter]
    is_variadic: bool
    specifiers: set[str]
    # The files that declare it to their includers.
    declared_in: list[str]

    @cached_property
    def spelling(self) -> tuple[str, ...]:
        """The types of its parameters as they are written, which tell overloads apart."""
        return tuple(parameter.spelling for parameter in self.signature)

    @cached_property
    def parameter_types(self) -> list[Type | None]:
        return [each.type for each in self.parameters]

    @property
    def record(self) -> Scope | None:
        scope = self.context.scope
        return scope if scope.is_class and "friend" not in self.specifiers else None

    @property
    def is_constructor(self) -> bool:
        return bool(self.record and self in self.record.constructors)

    @property
    def is_defined(self) -> bool:
        return bool(self.body) or "default" in self.specifiers

    @property
    def is_internal(self) -> bool:
        return not self.record and (self.context.internal or "static" in self.specifiers)

    def accepts(self, count: int) -> bool:
        required = sum(parameter.default is None for parameter in self.signature)
        return required <= count and (self.is_variadic or count <= len(self.signature))


def signature(parameters: Syntax | None, context: Context) -> tuple[list[Parameter], bool]:
    """The parameters in a list, and whether more arguments may follow them."""
    found, is_variadic = [], part(parameters, "...") is not None
    for each in parts(parameters):
        declarator, kind = unwrap(child(each, "declarator")), text(child(each, "type"))
        if each.type == "variadic_parameter_declaration":
            is_variadic = True
        elif kind != "void" or child(each, "declarator"):
            default = child(each, "default_value")
            is_output = declarator.is_reference and "const" not in specifiers(each)
            spelling = "".join(kind.rpartition("::")[2].split()) + "*" * declarator.pointers + "&" * is_output
            found.append(
                Parameter(each, declarator, spelling, default and Declared(default, context), is_output)
            )
    return found, is_variadic
