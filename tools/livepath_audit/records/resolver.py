"""Resolves an anchor to the file and the definitions that it means."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from livepath_audit.errors import SourceError
from livepath_audit.records.anchors import Anchor
from livepath_audit.records.outline import Outline
from livepath_audit.syntax.model import Definition, Files
from livepath_audit.syntax.names import last_part

_COMMENT = re.compile(r"//.*|(?:^|\s)#(?:\s.*|$)|/\*.*|^\s*\*\s.*")
_COMMENT_LINE = re.compile(r"\s*(?://|/\*|\*[\s/]|#[\s\[])")
_MOST_COMMENT = 30


@dataclass(slots=True)
class Resolution:
    state: Literal["resolved", "no-file", "no-symbol", "wrong-lines", "unreadable"]
    path: str = ""
    definitions: list[Definition] = field(default_factory=list)
    # The end of a sentence that starts with the anchor.
    problem: str = ""


class Resolver:
    def __init__(self, tree: Files) -> None:
        self._tree, self.files = tree, set(tree.files)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in tree.files:
            self._by_name[posixpath.basename(path)].append(path)
        self._outlines: dict[str, Outline] = {}
        self.unreadable: dict[str, str] = {}

    def outline(self, path: str) -> Outline:
        if path not in self._outlines:
            self._outlines[path] = Outline(path, self._tree.read_bytes(path), self._tree)
        return self._outlines[path]

    def candidates(self, anchor: Anchor) -> list[str]:
        """The files that an anchor may mean.

        Its path is tried from the root, then from the citing file, and then as the end of a longer path.
        """
        file = posixpath.normpath(anchor.file)
        nearby = posixpath.normpath(posixpath.join(posixpath.dirname(anchor.source), file))
        for path in (file,) if anchor.is_link else (file, nearby):
            if path in self.files:
                return [path]
        return [] if anchor.is_link else [path for path in self.namesakes(file) if path.endswith("/" + file)]

    def namesakes(self, file: str) -> list[str]:
        return self._by_name.get(posixpath.basename(file), [])

    def resolve(self, anchor: Anchor) -> Resolution:
        """Resolves an anchor in the file that fits it best, if several have the cited name."""
        attempts = [self.resolve_in(anchor, path) for path in self.candidates(anchor)]
        order = ("resolved", "unreadable", "wrong-lines", "no-symbol")
        missing = Resolution("no-file", problem=f"names {anchor.file}, which does not exist")
        return min(attempts, key=lambda each: order.index(each.state), default=missing)

    def resolve_in(self, anchor: Anchor, path: str) -> Resolution:
        if anchor.is_file:
            return Resolution("resolved", path)
        if path not in self.unreadable:
            try:
                return _look_up(anchor, self.outline(path))
            except SourceError as error:
                self.unreadable[path] = str(error)
        return Resolution("unreadable", path, problem=f"cannot be checked: {path}: {self.unreadable[path]}")


def _look_up(anchor: Anchor, outline: Outline) -> Resolution:
    path, tail = outline.file.path, last_part(anchor.symbol)
    definitions = outline.find(anchor.symbol) if anchor.symbol else []
    if anchor.test_name and not definitions:
        definitions = outline.find(anchor.test_name)
    in_range = all(1 <= first <= last <= len(outline.file.lines) for first, last in anchor.lines)
    if anchor.symbol and (definitions or not (anchor.loose or outline.is_module(anchor.symbol))):
        cited = [each for each in definitions if _is_cited(outline, each, anchor)]
        if anchor.lines and in_range and (cited or _uses(outline, anchor, tail)):
            return Resolution("resolved", path, cited)
        if not definitions:
            close = outline.closest(anchor.symbol)
            hint = f"; did you mean {close.name}?" if close else ""
            return Resolution(
                "no-symbol", path, problem=f"names {anchor.symbol}, which {path} does not define{hint}"
            )
        if anchor.lines:
            first, last = definitions[0].span.line, definitions[0].span.end_line
            where = f"line {first}" if first == last else f"lines {first}-{last}"
            return Resolution(
                "wrong-lines", path, definitions, f"misses {anchor.symbol}, which is on {where}"
            )
    if not in_range:
        return Resolution(
            "wrong-lines", path, problem=f"is not within the {len(outline.file.lines)} lines of {path}"
        )
    return Resolution("resolved", path, definitions)


def _is_cited(outline: Outline, definition: Definition, anchor: Anchor) -> bool:
    """Whether the anchor's lines touch a definition, or the comment right above it."""
    start = definition.span.line
    while start > max(1, definition.span.line - _MOST_COMMENT) and _COMMENT_LINE.match(
        outline.file.lines[start - 2]
    ):
        start -= 1
    return any(start <= last and first <= definition.span.end_line for first, last in anchor.lines)


def _uses(outline: Outline, anchor: Anchor, name: str) -> bool:
    """Whether the anchor's lines use the name, as a call does."""
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    cited = (line for first, last in anchor.lines for line in outline.file.lines[first - 1 : last])
    return any(word.search(_COMMENT.sub("", line)) for line in cited)
