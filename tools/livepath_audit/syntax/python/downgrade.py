"""Rewrites newer Python in the syntax of 3.11, with the same calls on the same lines."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from livepath_audit.project.manifests.grammars import parser_of

if TYPE_CHECKING:
    from tree_sitter import Node

# Defaults of type parameters (3.13) and lazy imports (3.15) are newer than tree-sitter's grammar too.
_GENERIC = re.compile(rb"^[ \t]*(?:(?:async[ \t]+)?def|class|type)[ \t]+[\w\x80-\xff]+[ \t]*\[", re.MULTILINE)
_LAZY_IMPORT = re.compile(rb"^[ \t]*(lazy[ \t]+)(?=import\b|from\b)", re.MULTILINE)
_LONGEST_TYPE_PARAMETERS = 5000


class _Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class Rewritten:
    """Source with some edits made, which can say where its parts came from."""

    def __init__(self, source: bytes, edits: Iterable[_Edit]) -> None:
        self._edits: list[_Edit] = []
        # Where the text of each edit starts in the result.
        self._starts: list[int] = []
        result, done = bytearray(), 0
        for edit in edits:
            if edit.start >= done:
                result += source[done : edit.start]
                self._edits.append(edit)
                self._starts.append(len(result))
                result += edit.text
                done = edit.end
        self.source = bytes(result + source[done:])

    def original(self, start: int, end: int) -> tuple[int, int]:
        """The offsets of a range before the edits. It grows to hold the whole of any edit that it cuts."""
        if at := bisect_right(self._starts, start):
            edit = self._edits[at - 1]
            beyond = start - self._starts[at - 1] - len(edit.text)
            start = edit.start if beyond < 0 else edit.end + beyond
        if at := bisect_left(self._starts, end):
            edit = self._edits[at - 1]
            end = edit.end + max(0, end - self._starts[at - 1] - len(edit.text))
        return start, end


def downgrade(source: bytes) -> tuple[Rewritten, ...]:
    """The steps of the rewrite, in order. The last one's `source` is the result."""
    lazy = (_Edit(*found.span(1), b"") for found in _LAZY_IMPORT.finditer(source))
    first = Rewritten(source, sorted([*lazy, *_type_parameters(source)]))
    root = parser_of("python").parse(first.source).root_node
    return first, Rewritten(first.source, _edits(root, first.source))


def _type_parameters(source: bytes) -> Iterator[_Edit]:
    for match in _GENERIC.finditer(source):
        end, depth = match.end(), 1
        while depth and end < min(len(source), match.end() + _LONGEST_TYPE_PARAMETERS):
            depth += (source[end] == ord("[")) - (source[end] == ord("]"))
            end += 1
        if not depth:
            yield _Edit(match.end() - 1, end, b" \\\n" * source.count(b"\n", match.end(), end))


def _edits(node: Node, source: bytes) -> Iterator[_Edit]:
    if node.type in ("string", "concatenated_string"):
        yield from _as_concatenation(node, source)
        return
    children = node.children
    bare_tuple = node.type == "except_clause" and any(child.type == "," for child in children)
    for child in children:
        if node.type == "type_alias_statement" and not child.is_named and child.type == "type":
            yield _Edit(child.start_byte, child.end_byte, b"_ =")
        elif bare_tuple and child.type in ("except", ":"):
            yield _Edit(child.start_byte, child.end_byte, b"except (" if child.type == "except" else b"):")
        else:
            yield from _edits(child, source)


def _as_concatenation(node: Node, source: bytes) -> Iterator[_Edit]:
    """`f"a{b}"` becomes `("" + "a" + str((b)))`, which any version reads whatever `b` holds."""
    strings = [node] if node.type == "string" else [each for each in node.children if each.type == "string"]
    prefixes = b"".join(source[each.start_byte : each.children[0].end_byte] for each in strings).lower()
    if b"f" not in prefixes and b"t" not in prefixes:
        return
    text, done = b'(""', node.start_byte
    for part in (part for string in strings for part in _string_parts(string)):
        if part.type == "string_content":
            text += b" + " + ascii(source[part.start_byte : part.end_byte].decode()).encode()
        else:
            line_ends = b"\n" * source.count(b"\n", done, part.start_byte)
            yield _Edit(done, part.start_byte, text + line_ends + b" + str((")
            yield from _edits(part, source)
            text, done = b"))", part.end_byte
    yield _Edit(done, node.end_byte, text + b"\n" * source.count(b"\n", done, node.end_byte) + b")")


def _string_parts(node: Node) -> Iterator[Node]:
    for child in node.children:
        if child.type == "string_content":
            yield child
        elif child.type in ("interpolation", "format_specifier", "format_expression"):
            if expression := child.child_by_field_name("expression"):
                yield expression
            yield from (part for part in _string_parts(child) if part.type != "string_content")
