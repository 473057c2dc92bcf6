"""What a file declares outside its function bodies. Both reachability and `File.definitions` read this."""

from collections.abc import Iterator
from dataclasses import dataclass
from dataclasses import field as default
from typing import Literal, NamedTuple, TypeAlias

from livepath_audit.syntax.cpp.declarators import (
    Declarator,
    segments,
    specifiers,
    template_parameters,
    unwrap,
)
from livepath_audit.syntax.cpp.source import condition_of
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, part, parts, text

RECORDS = frozenset({"struct_specifier", "class_specifier", "union_specifier", "enum_specifier"})
ALIASES = frozenset(
    {"type_definition", "alias_declaration", "namespace_alias_definition", "using_declaration"}
)
PREPROCESSED = frozenset({"preproc_if", "preproc_elif", "preproc_else"})
UNNAMED = "<unnamed>"
_CONTAINERS = frozenset(
    {"translation_unit", "declaration_list", "field_declaration_list", "linkage_specification"}
)
_EVALUATED = frozenset({"static_assert_declaration", "alias_declaration", "type_definition"})
_IGNORED = frozenset({"string_literal", "static_assert_declaration", "template_instantiation"})

Kind: TypeAlias = Literal[
    "namespace",
    "record",
    "enumerator",
    "function",
    "variable",
    "concept",
    # `typedef` and `using Name = ...` give a new name, and `using a::name` brings in an existing one.
    "alias",
    "using",
    "using namespace",
    # A call that only the compiler makes: in an assertion, an enumerator, an array size or a type.
    "constant call",
    # Code that is no declaration, such as a macro's block or a syntax error.
    "unparsed",
]


class Around(NamedTuple):
    """What stands between a declaration and the namespace or class that holds it."""

    # A template with no parameters has just "<>".
    template_parameters: frozenset[str] = frozenset()
    # For each `#if`, its test as `condition_of` gives it, and whether this is the arm where it holds.
    conditions: tuple[tuple[str, bool], ...] = ()
    is_friend: bool = False


@dataclass(slots=True)
class Declaration:
    """One declared name. `int a, b;` gives two."""

    kind: Kind
    syntax: Syntax
    around: Around
    # The name as it is written, with any qualifiers. Empty for an unnamed namespace.
    path: list[str] = default(default_factory=list)
    declarator: Declarator = default(default_factory=Declarator)
    members: list["Declaration"] = default(default_factory=list)
    is_public: bool = True

    @property
    def body(self) -> Syntax | None:
        return field(self.syntax, "body") or part(self.syntax, "try_statement")

    @property
    def specifiers(self) -> set[str]:
        """A function's keywords, with `pure`, `default` and `friend`, and the keywords that others imply."""
        words, parameters = specifiers(self.syntax), self.declarator.function
        if parameters and part(parameters.parent, "virtual_specifier"):
            words |= {"virtual", "override"}
        if part(self.syntax, "pure_virtual_clause") or (self.declarator.value and not self.body):
            words |= {"virtual", "pure"}
        holder = self.syntax.parent
        while holder and holder.type in ("declaration_list", *PREPROCESSED):
            holder = holder.parent
        implied = {
            "extern": holder and holder.type == "linkage_specification",
            "default": part(self.syntax, "default_method_clause"),
            "friend": self.around.is_friend,
        }
        return words | {word for word, holds in implied.items() if holds}


def read_declarations(syntax: Syntax, is_public: bool = True) -> list[Declaration]:
    """The declarations in a file or in the body of a namespace or class, or those of one statement."""
    return list(_Reader(is_public).read(syntax, Around()))


class _Reader:
    """Reads the members of one scope."""

    def __init__(self, is_public: bool) -> None:
        self._is_public = is_public

    def read(self, syntax: Syntax, around: Around) -> Iterator[Declaration]:
        kind = syntax.type
        if kind in _EVALUATED:
            yield from _constant_calls(syntax, around)
        if kind in _CONTAINERS or kind == "friend_declaration":
            for child in parts(syntax):
                yield from self.read(child, around._replace(is_friend=kind == "friend_declaration"))
        elif kind in PREPROCESSED:
            test, alternative = condition_of(text(field(syntax, "condition"))), field(syntax, "alternative")
            for child in parts(syntax)[kind != "preproc_else" :]:
                own = [(test, child != alternative)] if test else []
                yield from self.read(child, around._replace(conditions=(*around.conditions, *own)))
        elif kind == "template_declaration":
            names = {"<>", *around.template_parameters, *template_parameters(field(syntax, "parameters"))}
            for child in parts(syntax)[1:]:
                if child.type != "requires_clause":
                    yield from self.read(child, around._replace(template_parameters=frozenset(names - {""})))
        elif kind == "namespace_definition":
            name, body = field(syntax, "name"), field(syntax, "body")
            members = read_declarations(body) if body else []
            yield Declaration("namespace", syntax, around, segments(name)[0] if name else [], members=members)
        elif kind == "access_specifier":
            self._is_public = text(syntax) != "private"
        elif kind in RECORDS:
            yield from self._record(syntax, around)
        elif kind in ("function_definition", "declaration", "field_declaration"):
            yield from self._functions_and_variables(syntax, around)
        elif kind in ALIASES:
            yield from self._aliases(syntax, around)
        elif kind == "concept_definition":
            yield Declaration("concept", syntax, around, [text(field(syntax, "name"))])
        elif syntax.is_error:
            for child in parts(syntax):
                if child.type.endswith(("_definition", "declaration", "_specifier", *PREPROCESSED)):
                    yield from self.read(child, around)
                else:
                    yield Declaration("unparsed", child, around)
        elif kind not in _IGNORED and syntax.named_child_count:
            yield Declaration("unparsed", syntax, around)

    def _record(self, syntax: Syntax, around: Around, alias: str = "") -> Iterator[Declaration]:
        body, name = field(syntax, "body"), field(syntax, "name")
        if body is None:
            return
        if syntax.type == "enum_specifier":
            members = [Declaration("enumerator", e, Around(), [text(field(e, "name"))]) for e in parts(body)]
            for each in parts(body):
                yield from _constant_calls(field(each, "value"), around)
        else:
            members = read_declarations(body, is_public=syntax.type != "class_specifier")
        path = segments(name)[0] if name else [alias or UNNAMED]
        yield Declaration("record", syntax, around, path, members=members, is_public=self._is_public)

    def _aliases(self, syntax: Syntax, around: Around) -> Iterator[Declaration]:
        if syntax.type == "type_definition":
            aliased = field(syntax, "type")
            declarators = [unwrap(each) for each in syntax.children_by_field_name("declarator")]
            if aliased and aliased.type in RECORDS:
                yield from self._record(aliased, around, text(declarators[0].name) if declarators else "")
            yield from (Declaration("alias", syntax, around, [text(each.name)], each) for each in declarators)
        elif syntax.type != "using_declaration":
            yield Declaration("alias", syntax, around, [text(field(syntax, "name"))])
        elif named := parts(syntax):
            kind: Kind = "using namespace" if part(syntax, "namespace") or part(syntax, "enum") else "using"
            yield Declaration(kind, syntax, around, segments(named[-1])[0])

    def _functions_and_variables(self, syntax: Syntax, around: Around) -> Iterator[Declaration]:
        declared_type = field(syntax, "type")
        if declared_type and declared_type.type in RECORDS:
            yield from self._record(declared_type, around)
        yield from _constant_calls(declared_type, around)
        is_definition = syntax.type == "function_definition"
        for each in syntax.children_by_field_name("declarator"):
            declarator = unwrap(each)
            if declarator.is_array:
                yield from _constant_calls(field(each, "declarator") if declarator.value else each, around)
            if syntax.type == "field_declaration":
                declarator.value = _default_after(each)
            if declarator.name is None or (is_definition and not declarator.function):
                yield Declaration("unparsed", syntax, around)
            elif is_definition or not around.is_friend:
                kind: Kind = "function" if declarator.function else "variable"
                path = segments(declarator.name)[0]
                yield Declaration(kind, syntax, around, path, declarator, is_public=self._is_public)
        if syntax.has_error:
            yield from (Declaration("unparsed", each, around) for each in parts(syntax) if each.is_error)


def _constant_calls(syntax: Syntax | None, around: Around) -> Iterator[Declaration]:
    found = descendants(syntax, ("call_expression", "decltype", *RECORDS)) if syntax else ()
    return (Declaration("constant call", each, around) for each in found if each.type == "call_expression")


def _default_after(declarator: Syntax) -> Syntax | None:
    """The initialiser of one of the names in a member declaration."""
    following = declarator.next_sibling
    while following and following.type in ("=", "bitfield_clause"):
        following = following.next_sibling
    return following if following and following.is_named and not following.type.startswith("attr") else None
