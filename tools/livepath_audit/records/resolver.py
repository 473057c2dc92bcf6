"""Resolves an anchor to the file and the definitions that it means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from livepath_audit.errors import SourceError
from livepath_audit.records.anchors import Anchor
from livepath_audit.syntax.comments import without_comments
from livepath_audit.syntax.model import Definition, Files, ParsedFile, Span
from livepath_audit.syntax.names import FileNames, is_anonymous, last_part, name_parts
from livepath_audit.syntax.registry import open_file

_MOST_COMMENT = 30


class Outline:
    """The methods raise SourceError if the file cannot be parsed."""

    def __init__(self, path: str, data: bytes, project: Files) -> None:
        self.file, self._project = open_file(path, data), project
        if "\0" in self.file.text:
            raise SourceError("holds NUL bytes, so it is not source text")

    @property
    def is_parsed(self) -> bool:
        return isinstance(self.file, ParsedFile)

    @property
    def definitions(self) -> Sequence[Definition]:
        return self.file.definitions if isinstance(self.file, ParsedFile) else ()

    def find(self, symbol: str) -> list[Definition]:
        """The definitions that a name fits. In a file that is not parsed, each mention counts as one."""
        if self._names is None:
            word = re.compile(rf"(?<!\w){re.escape(last_part(symbol))}(?!\w)")
            lines = (number for number, line in enumerate(self.file.lines, 1) if word.search(line))
            return [Definition(symbol, symbol, "variable", Span(0, 0, line, line)) for line in lines]
        return self._names.find(symbol) or self._names_in_project.find(symbol)

    def is_module(self, symbol: str) -> bool:
        """Whether this is the file's full name in reports, such as `app.cli`.

        One word is not enough, or `main.py::main` would still resolve once that function was gone.
        """
        parts = name_parts(symbol)
        is_full_name = len(parts) > 1 and parts[-1] in re.split(r"[/.]", self.file.path)
        return is_full_name and self._names is not None and self._names.is_module(symbol)

    @cached_property
    def code(self) -> list[str]:
        """The file's lines without their comments."""
        return without_comments(self.file.text, self.file.path).split("\n")

    def is_comment(self, line: int) -> bool:
        return bool(self.file.lines[line - 1].strip()) and not self.code[line - 1].strip()

    def closest(self, symbol: str) -> Definition | None:
        return self._names.closest(symbol) if self._names else None

    def around(self, first: int, last: int) -> list[Definition]:
        """The innermost named definitions of more than one line that a range of lines touches."""
        touched = [
            each for each in self.definitions if each.span.line <= last and first <= each.span.end_line
        ]
        touched = [each for each in touched if not is_anonymous(each.name)]
        touched = [each for each in touched if each.span.line < each.span.end_line] or touched
        outer = {each.name.rpartition(".")[0] for each in touched}
        return [each for each in touched if each.name not in outer]

    @cached_property
    def _names(self) -> FileNames | None:
        return FileNames(self.file, self._project) if isinstance(self.file, ParsedFile) else None

    @cached_property
    def _names_in_project(self) -> FileNames:
        """With the names that other files' macros make. This reads those files, so it is tried last."""
        assert isinstance(self.file, ParsedFile)
        return FileNames(self.file.in_project(self._project), self._project)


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
    while start > max(1, definition.span.line - _MOST_COMMENT) and outline.is_comment(start - 1):
        start -= 1
    return any(start <= last and first <= definition.span.end_line for first, last in anchor.lines)


def _uses(outline: Outline, anchor: Anchor, name: str) -> bool:
    """Whether the anchor's lines use the name, as a call does."""
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    return any(word.search(line) for first, last in anchor.lines for line in outline.code[first - 1 : last])
