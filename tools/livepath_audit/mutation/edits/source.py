"""A source file as text that can be written back in its own encoding, and the definitions in it."""

import codecs
import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import tree_sitter

from livepath_audit.errors import UsageError
from livepath_audit.mutation.model import Edit, Site

_LANGUAGES = {
    **dict.fromkeys((".py", ".pyw"), "python"),
    **dict.fromkeys(
        (".c", ".cc", ".cpp", ".cxx", ".c++", ".h", ".hh", ".hpp", ".hxx", ".inl", ".ipp"), "cpp"
    ),
    **dict.fromkeys((".cu", ".cuh"), "cuda"),
    ".rs": "rust",
}
_FUNCTIONS = ("function_definition", "function_item")
_SCOPES = (
    *_FUNCTIONS,
    *("class_definition", "class_specifier", "struct_specifier", "namespace_definition"),
    *("impl_item", "trait_item", "mod_item"),
)


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(PurePosixPath(path).suffix.lower())


def name_parts(name: str) -> list[str]:
    """`a::B<T>::run`, `a.B.run` and `b->run` as their names, without type arguments."""
    while (plain := re.sub(r"<[^<>]*>", "", name)) != name:
        name = plain
    return [
        part for part in re.split(r"\s*(?:::|\.|->)\s*(?:template\s+)?", name.strip().rstrip("!")) if part
    ]


def names_match(written: str, wanted: str) -> bool:
    """`run` matches `self.pool.run`. So does `Pool.run`: a call is not written with its class."""
    ours, theirs = name_parts(written), name_parts(wanted)
    if theirs[-1:] == ["__init__"] and ours[-1:] != ["__init__"]:
        theirs = theirs[:-1]
    return ours[-1:] == theirs[-1:]


def text_of(node: tree_sitter.Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def walk(node: tree_sitter.Node, lines: range) -> Iterator[tree_sitter.Node]:
    """The nodes that overlap these lines, outermost first."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.start_point.row < lines[-1] and node.end_point.row + 1 >= lines[0]:
            yield node
            pending += reversed(node.named_children)


@dataclass(frozen=True)
class Source:
    path: str
    data: bytes

    @cached_property
    def _encoding(self) -> str:
        if self.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        else:
            encoding = "utf-8-sig" if self.data.startswith(codecs.BOM_UTF8) else "utf-8"
        try:
            self.data.decode(encoding)
        except UnicodeError:
            return "latin-1"  # whatever it is, this gives the same bytes back
        return encoding

    @cached_property
    def lines(self) -> list[str]:
        return re.findall(r"[^\n]*\n|[^\n]+", self.data.decode(self._encoding))

    @cached_property
    def utf8(self) -> bytes:
        return "".join(self.lines).encode()

    @cached_property
    def tree(self) -> tree_sitter.Node:
        language = language_of(self.path)
        if language is None:
            raise UsageError(f"{self.path} is not Python, C, C++, CUDA or Rust; use a replacement or a patch")
        grammar = tree_sitter.Language(importlib.import_module(f"tree_sitter_{language}").language())
        return tree_sitter.Parser(grammar).parse(self.utf8).root_node

    def rewritten(self, text: str) -> Edit:
        try:
            return Edit(self.path, self.data, text.encode(self._encoding))
        except UnicodeError as error:
            raise UsageError(f"{self.path} is not UTF-8, so the new text cannot be written in it") from error

    def spliced(self, pieces: list[tuple[int, int, str]]) -> Edit:
        """Replaces ranges of `utf8`. One that lies inside an earlier one goes with it."""
        done, text = 0, b""
        for start, end, new in sorted(pieces, key=lambda piece: (piece[0], -piece[1])):
            if start >= done:
                text, done = text + self.utf8[done:start] + new.encode(), end
        return self.rewritten((text + self.utf8[done:]).decode())

    def lines_of(self, site: Site) -> list[range]:
        """The lines that a site means. Overloads give several ranges."""
        if site.line is not None:
            if site.line > len(self.lines):
                raise UsageError(f"{site}: the file has only {len(self.lines)} lines")
            return [range(site.line, site.line + 1)]
        if site.symbol is None:
            return [range(1, len(self.lines) + 2)]
        wanted = name_parts(site.symbol)
        found = {name for name, _ in self._definitions() if list(name[-len(wanted) :]) == wanted}
        found = found & {tuple(wanted)} or found
        if len(found) != 1:
            choices = ", ".join(sorted(".".join(name) for name in found))
            raise UsageError(
                f"{site}: " + (f"ambiguous; say which of {choices}" if found else "no such definition")
            )
        return [_line_range(node) for name, node in self._definitions() if name in found]

    def function_around(self, lines: range) -> range | None:
        """The lines of the outermost function that holds these, with its decorators."""
        for node in walk(self.tree, lines):
            span = _line_range(node)
            if node.type in _FUNCTIONS and span[0] <= lines[0] and lines[-1] <= span[-1]:
                return span
        return None

    def _definitions(self) -> Iterator[tuple[tuple[str, ...], tree_sitter.Node]]:
        pending: list[tuple[tuple[str, ...], tree_sitter.Node]] = [((), self.tree)]
        while pending:
            outer, node = pending.pop()
            if node.type in _SCOPES and node.child_by_field_name("body") and (name := _name(node)):
                outer = (*outer, *name_parts(name))
                yield outer, node
            pending += ((outer, child) for child in reversed(node.named_children))


def _line_range(node: tree_sitter.Node) -> range:
    if node.parent and node.parent.type == "decorated_definition":
        node = node.parent
    return range(node.start_point.row + 1, node.end_point.row + 2)


def _name(definition: tree_sitter.Node) -> str:
    if definition.type == "impl_item":
        return text_of(definition.child_by_field_name("type"))
    node = definition.child_by_field_name("name") or definition.child_by_field_name("declarator")
    while node and node.type.endswith("declarator") and node.named_children:
        node = node.child_by_field_name("declarator") or node.named_children[-1]
    return text_of(node)
