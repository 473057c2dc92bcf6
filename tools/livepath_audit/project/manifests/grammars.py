"""Parsing with a tree-sitter grammar, which is loaded when it is first needed."""

from __future__ import annotations

import importlib
from collections.abc import Container, Iterator
from functools import cache
from typing import TYPE_CHECKING

from livepath_audit.errors import SourceError

if TYPE_CHECKING:
    from tree_sitter import Node, Parser


@cache
def parser_of(grammar: str) -> Parser:
    from tree_sitter import Language, Parser

    return Parser(Language(importlib.import_module(f"tree_sitter_{grammar}").language()))


class Tree:
    """A syntax tree with its source. `first_line` is where the source starts in its file.

    `masked` is a text of the same length, for the parser to read in place of one that would mislead it.
    """

    def __init__(self, grammar: str, text: str, first_line: int = 1, masked: str = "") -> None:
        self._source, self._first_line = text.encode(errors="replace") + b"\n", first_line
        parsed = masked.encode(errors="replace") + b"\n" if masked else self._source
        # Recovering from errors can read the source again and again. A budget keeps the time linear.
        reads_left = 2000 + len(self._source) // 4

        def read(offset: int, _: object) -> bytes:
            nonlocal reads_left
            reads_left -= 1
            return parsed[offset : offset + 512] if reads_left > 0 else b""

        self.root = parser_of(grammar).parse(read).root_node
        if reads_left <= 0:
            raise SourceError("too many syntax errors")

    def text(self, node: Node | None) -> str:
        return self.between(node.start_byte, node.end_byte) if node else ""

    def between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def line(self, node: Node) -> int:
        return self._first_line + node.start_point.row

    def error_line(self) -> int | None:
        """The line of the first syntax error."""
        node = self.root
        while faulty := next((child for child in node.children if child.has_error), None):
            node = faulty
        return self.line(node) if self.root.has_error else None


def outermost(nodes: list[Node], kinds: Container[str]) -> Iterator[Node]:
    """The nodes of these kinds, in source order, without those that lie inside another."""
    pending = nodes[::-1]
    while pending:
        if (node := pending.pop()).type in kinds:
            yield node
        else:
            pending += node.children[::-1]
