"""What a source file defines, and on which lines. A call, an import or a comment defines nothing."""

import ast
import difflib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module

import tree_sitter

from livepath_audit.errors import SourceError
from livepath_audit.records.anchors import symbol_in
from livepath_audit.syntax.cpp.repair import BLOCK, block_macro, repair
from livepath_audit.syntax.cpp.source import digest
from livepath_audit.syntax.native.nodes import Syntax, field, read_source, refuse_deep_nesting, text
from livepath_audit.syntax.python.parsing import parse_tree

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh")
_C_FAMILY = (*HEADERS, ".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".inc", ".inl", ".ipp")
_CPP_TYPES = (
    "class_specifier",
    "struct_specifier",
    "union_specifier",
    "enum_specifier",
    "namespace_definition",
)
_RUST_ITEM = re.compile(r"\w+_item|enum_variant|field_declaration|macro_definition|associated_type")


@dataclass(slots=True, frozen=True)
class Definition:
    # Dotted, from the top of the file.
    name: str
    first: int
    last: int


class Outline:
    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.source = path, read_source(data)
        self.lines = self.source.removesuffix("\n").split("\n")
        self._data = data
        self._by_tail: dict[str, list[Definition]] | None = None

    @property
    def is_parsed(self) -> bool:
        """False for a language that the audit does not read, where any mention of a name has to do."""
        return self.path.lower().endswith((".py", ".pyi", ".rs", *_C_FAMILY))

    def find(self, symbol: str) -> list[Definition]:
        """The definitions that a dotted name fits. It may leave out outer scopes, or add the module's."""
        tail = symbol.rpartition(".")[2]
        if not self.is_parsed:
            word = re.compile(rf"(?<!\w){re.escape(tail)}(?!\w)")
            return [Definition(symbol, at, at) for at, line in enumerate(self.lines, 1) if word.search(line)]
        candidates = self._definitions().get(tail, [])
        exact = [each for each in candidates if each.name == symbol]
        found = exact or [each for each in candidates if each.name.endswith("." + symbol)]
        return found or [each for each in candidates if self._adds_outer_scopes(symbol, each.name)]

    def names(self) -> list[str]:
        return [each.name for group in self._definitions().values() for each in group]

    def nearest(self, tail: str) -> str:
        """The full name of a definition that is called almost that. Empty if there is none."""
        close = difflib.get_close_matches(tail, self._by_initials.get(tail[:3].lower(), [])[:50], n=1)
        found = self._definitions().get(tail) or (self._definitions()[close[0]] if close else [])
        return found[0].name if found else ""

    @cached_property
    def _by_initials(self) -> dict[str, list[str]]:
        """Few names are compared, so that many bad anchors into a large file stay cheap."""
        groups = defaultdict(list)
        for tail in self._definitions():
            groups[tail[:3].lower()].append(tail)
        return groups

    def around(self, first: int, last: int) -> list[Definition]:
        """The innermost definitions of more than one line that a range of lines touches."""
        groups = self._definitions().values()
        touched = [each for group in groups for each in group if each.first <= last and first <= each.last]
        touched = [each for each in touched if each.first < each.last] or touched
        outer = {each.name.rpartition(".")[0] for each in touched}
        return [each for each in touched if each.name not in outer]

    def _adds_outer_scopes(self, symbol: str, name: str) -> bool:
        if not symbol.endswith("." + name):
            return False
        used = " ".join(re.findall(r"\busing\s+(?:namespace\s+)?([\w:]+)", self.source))
        known = {"crate", *re.findall(r"\w+", f"{posixpath.splitext(self.path)[0]} {used}")}
        return known.issuperset(symbol.removesuffix("." + name).split("."))

    def _definitions(self) -> dict[str, list[Definition]]:
        if self._by_tail is None:
            by_tail = defaultdict(list)
            try:
                for definition in self._parse():
                    by_tail[definition.name.rpartition(".")[2]].append(definition)
            except (RecursionError, MemoryError) as error:
                raise SourceError("nested too deeply") from error
            self._by_tail = by_tail
        return self._by_tail

    def _parse(self) -> Iterator[Definition]:
        path = self.path.lower()
        if path.endswith((".py", ".pyi")):
            yield from _python(parse_tree(self._data)[0], "", None)
        elif path.endswith(".rs"):
            refuse_deep_nesting(re.sub(r'//.*|"(?:[^"\\]|\\.)*+"|\'.\'', "", self.source))
            yield from _rust(_parser("rust").parse(self.source.encode()).root_node, "")
        elif self.is_parsed:
            yield from _c_family(self.source, path)


def _python(node: ast.AST, scope: str, owner: str | None) -> Iterator[Definition]:
    """`owner` is the scope that `self` stands for inside a function, and None outside one."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            first = min(each.lineno for each in (child, *child.decorator_list))
            yield Definition(scope + child.name, first, child.end_lineno or first)
            inner = None if isinstance(child, ast.ClassDef) else scope if owner is None else owner
            yield from _python(child, f"{scope}{child.name}.", inner)
        elif isinstance(child, ast.Assign | ast.AnnAssign):
            lines = child.lineno, child.end_lineno or child.lineno
            targets = child.targets if isinstance(child, ast.Assign) else [child.target]
            for target in (each for group in targets for each in getattr(group, "elts", [group])):
                if isinstance(target, ast.Name) and owner is None:
                    yield Definition(scope + target.id, *lines)
                elif (
                    owner and isinstance(target, ast.Attribute) and getattr(target.value, "id", "") == "self"
                ):
                    yield Definition(owner + target.attr, *lines)
        elif not isinstance(child, ast.expr):
            yield from _python(child, scope, owner)


@cache
def _parser(grammar: str) -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(import_module(f"tree_sitter_{grammar}").language()))


def _defined(name: str, node: Syntax) -> Definition:
    whole = node.parent if node.parent and node.parent.type == "template_declaration" else node
    return Definition(name, whole.start_point[0] + 1, whole.end_point[0] + 1)


def _rust(node: Syntax, scope: str) -> Iterator[Definition]:
    for child in node.named_children:
        name = text(field(child, "name")) if _RUST_ITEM.fullmatch(child.type) else ""
        if child.type == "impl_item":
            implemented = re.sub(r"<.*", "", text(field(child, "type")), flags=re.DOTALL)
            name = "".join(re.findall(r"\w+", implemented)[-1:])
        if name:
            yield _defined(scope + name, child)
        yield from _rust(child, f"{scope}{name}." if name else scope)


def _c_family(source: str, path: str) -> Iterator[Definition]:
    unit = digest(source)
    yield from (
        Definition(name, each.line, each.line) for name, macros in unit.macros.items() for each in macros
    )
    parser = _parser("cuda" if path.endswith((".cu", ".cuh", ".hip")) else "cpp")
    for code in (unit.code, *("\n" * (line - 1) + arm for line, arm in unit.dropped)):
        tree = parser.parse(repair(code, (), path.endswith(".c"))[0].text.encode())
        yield from _cpp(tree.root_node, "", path.endswith(HEADERS))


def _cpp(node: Syntax, scope: str, prototypes_count: bool) -> Iterator[Definition]:
    for child in node.named_children:
        kind, inner = child.type, scope
        if kind in ("enumerator", "alias_declaration", "concept_definition") or (
            kind in _CPP_TYPES and field(child, "body")
        ):
            if name := symbol_in(text(field(child, "name"))):
                yield _defined(scope + name, child)
                inner = f"{scope}{name}."
        elif kind in ("function_definition", "declaration", "field_declaration", "type_definition"):
            for declarator in child.children_by_field_name("declarator"):
                name, is_function = _declared(declarator)
                if name and (prototypes_count or kind != "declaration" or not is_function):
                    yield _defined(scope + name, child)
        if kind not in ("compound_statement", "parameter_list", "friend_declaration", "initializer_list"):
            yield from _cpp(child, inner, prototypes_count or kind == "field_declaration_list")


def _declared(declarator: Syntax) -> tuple[str, bool]:
    is_function = False
    while declarator.type.endswith("declarator") and declarator.named_children:
        is_function |= declarator.type == "function_declarator"
        declarator = field(declarator, "declarator") or declarator.named_children[0]
    name = text(declarator)
    if name.startswith(BLOCK):
        name = ".".join(block_macro(name)[1])  # TEST(Suite, Case) defines Suite.Case.
    return symbol_in(re.sub(r"\s*::\s*", "::", name).removeprefix("::")), is_function
