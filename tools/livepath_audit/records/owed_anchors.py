"""The code that open rows under an `Owed` heading name."""

import re
from collections.abc import Iterator
from contextlib import suppress

from markdown_it import MarkdownIt

from livepath_audit.errors import SourceError
from livepath_audit.project.tree import Project
from livepath_audit.reach.model import GuardEntry

_HEADING = re.compile(r"[\d.\s]*owed\b", re.IGNORECASE)
_CLOSED = re.compile(r"^\W*~~|\b(CLOSED|DISCHARGED)\b")


class OwedAnchors:
    """The `path::Symbol` anchors of every open row in `.agents/specs`."""

    def __init__(self, project: Project) -> None:
        self._symbols: dict[str, set[str]] = {}
        for path in project.files:
            if path.startswith(".agents/specs/") and path.lower().endswith(".md"):
                with suppress(SourceError):
                    for row in _open_rows(project.read_text(path)):
                        for file, symbol in re.findall(r"`([^`\s:]+)::([^`\s(]+)[^`]*`", row):
                            self._symbols.setdefault(file, set()).add(symbol.replace("::", "."))

    def covers(self, guard: GuardEntry) -> bool:
        """Whether a row names the guard's function, or a class or function around it."""
        name = f".{guard.symbol.replace('::', '.')}."
        return any(f".{symbol}." in name for symbol in self._symbols.get(guard.path, ()))


def _open_rows(markdown: str) -> Iterator[str]:
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    owed_level, row = "", ""
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            if token.tag <= owed_level or not owed_level:
                owed_level = token.tag if _HEADING.match(tokens[position + 1].content) else ""
        elif token.type == "inline":
            row += " " + token.content
        elif token.type in ("tr_close", "paragraph_close", "heading_close"):
            if owed_level and not _CLOSED.search(row):
                yield row
            row = ""
