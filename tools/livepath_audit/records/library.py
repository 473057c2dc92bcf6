"""Decides which files are records, and reads each of them once."""

import ast
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from livepath_audit.errors import SourceError
from livepath_audit.project.tree import Project
from livepath_audit.records.anchors import Anchor, anchors_in, symbol_in
from livepath_audit.records.markdown import Section, Table, TableRow, Text, parse_markdown
from livepath_audit.records.resolver import Resolver
from livepath_audit.syntax import python
from livepath_audit.syntax.registry import language_of

_ARCHIVE = re.compile(
    r"(?i)(?:^|/)(?:(?:completed|archives?|archived|third[_-]party|vendor)/|(?:changelog|changes|history|news)\.md$)"
)
_UPSTREAM = re.compile(r"\b(?:upstream|oracle)\b")
_OURS = re.compile(r"\b(?:our|ours|local)\b")
ROW_ID = r"[A-Z][A-Z0-9]*(?:-[A-Za-z0-9_]+(?:\.\d+)*)+"


@dataclass(slots=True, frozen=True)
class Malformed:
    path: str
    line: int
    cause: str


def headless_table(path: str, text: Text) -> Malformed:
    cause = "this table lacks a |---| line with as many cells as its header, so its rows are not read"
    return Malformed(path, text.line, cause)


def ragged_row(path: str, table: Table, row: TableRow) -> Malformed:
    cause = f"this row has {row.written} cells and its header has {len(table.header)}; write a pipe as \\|"
    return Malformed(path, row.line, cause)


def is_markdown(path: str) -> bool:
    return path.lower().endswith((".md", ".markdown"))


def row_of(path: str) -> str:
    """The row that a spec or gate file is named after."""
    return posixpath.splitext(posixpath.basename(path))[0].upper()


def is_upstream(title: str) -> bool:
    """Whether a heading or a column, in lower case, is about another project's code."""
    return bool(_UPSTREAM.search(title)) and not _OURS.search(title)


class Library:
    def __init__(self, project: Project, strict: bool = True) -> None:
        """Without `strict`, a pattern may match nothing, as it can in an earlier commit."""
        self.project, self._strict = project, strict
        self.resolver = Resolver(project)
        self.skipped: dict[str, str] = {}
        self._sections: dict[str, list[Section]] = {}

    def matching(self, key: str, patterns: Iterable[str], may_be_gone: bool = False) -> list[str]:
        """The files that a setting's globs match. A glob that matches none is an error."""
        config, files, must_match = self.project.config, self.project.files, self._strict and not may_be_gone
        return sorted({path for each in patterns for path in config.matching(key, each, files, must_match)})

    def under(self, folder: str) -> list[str]:
        return [path for path in self.project.files if path.lower().startswith(folder) and is_markdown(path)]

    @cached_property
    def specs(self) -> list[str]:
        patterns = self.project.config.specs
        return (
            list(filter(is_markdown, self.matching("specs", patterns)))
            if patterns
            else self.under(".agents/specs/")
        )

    @cached_property
    def archives(self) -> set[str]:
        """Files about the past, whose citations are allowed to age."""
        if patterns := self.project.config.archives:
            return set(self.matching("archives", patterns))
        usual = {path for path in self.project.files if is_markdown(path) and _ARCHIVE.search(path)}
        return usual.union(self.under(".agents/sync/"), self.under(".agents/issues/")) - set(self.specs)

    @cached_property
    def records(self) -> list[str]:
        """The files that are held to every rule."""
        config = self.project.config
        chosen = self.matching("records", config.records) if config.records else self.under(".agents/")
        return sorted({*chosen, *self.specs, *self.matching("matrices", config.matrices)} - self.archives)

    @cached_property
    def prose(self) -> list[str]:
        """All other Markdown. An anchor in it may be a made-up example, so it is checked less strictly."""
        markdown = set(filter(is_markdown, self.project.files))
        return [] if self.project.config.records else sorted(markdown - self.archives - set(self.records))

    @cached_property
    def is_upstream_path(self) -> Callable[[str], bool]:
        """Tells the paths that the `upstream-paths` setting gives to another project."""
        return self.project.config.matcher("upstream-paths", *self.project.config.upstream_paths)

    def read(self, path: str) -> str:
        try:
            text = self.project.read_text(path)
        except SourceError as error:
            self.skipped[path] = str(error)
            return ""
        if "\0" in text:
            self.skipped[path] = "not text: it holds NUL bytes"
        return "" if path in self.skipped else text

    @cached_property
    def source_words(self) -> set[str]:
        """Every word of every source file, in lower case. A name that is not among them does not exist."""
        texts = map(self.read, filter(language_of, self.project.files))
        return {word for text in texts for word in re.findall(r"\w+", text.lower())}

    def python_tree(self, path: str) -> ast.Module:
        """Raises SourceError if the file cannot be parsed."""
        file = self.resolver.outline(path).file
        assert isinstance(file, python.File)
        return file.parsed.tree

    def name_in(self, code: str) -> str:
        """The dotted name in a piece of code, if it is one. `my-tool.main` is, where there is such a file."""
        name = symbol_in(code, after_file=True)
        return name if all(map(self._can_be_scope, name.split(".")[:-1])) else symbol_in(code)

    def _can_be_scope(self, part: str) -> bool:
        return part.isidentifier() or any(part in re.split(r"[/.]", path) for path in self.project.files)

    def sections(self, path: str, if_it_has: str = "") -> list[Section]:
        """A Markdown file's sections. To save time, none if the pattern `if_it_has` is not in the file."""
        if path not in self._sections:
            text = self.read(path)
            if not is_markdown(path) or not re.search(if_it_has, text, re.IGNORECASE):
                return []
            self._sections[path] = parse_markdown(text)
        return self._sections[path]

    def unclosed_fences(self, path: str) -> Iterator[Malformed]:
        for fence in (fence for section in self.sections(path, "```|~~~") for fence in section.fences):
            if not fence.closed:
                yield Malformed(
                    path, fence.line, "this code fence is never closed, and hides the rest of the file"
                )

    def anchors(self, path: str) -> Iterator[Anchor]:
        """Every anchor in a Markdown file. Those under an Upstream heading or column are marked."""
        for section in self.sections(path, "[`\\]]"):
            foreign = any(is_upstream(each.title) for each in section.lineage() if each.level > 1)
            for text, title in _titled_texts(section):
                upstream = is_upstream(title) or (foreign and not _OURS.search(title))
                for anchor in anchors_in(text, path):
                    yield replace(anchor, upstream=True) if upstream and not anchor.is_link else anchor


def _titled_texts(section: Section) -> Iterator[tuple[Text, str]]:
    titles = {
        cell: title
        for table in section.blocks
        if isinstance(table, Table)
        for row in table.rows
        for cell, title in zip(row.cells, table.header, strict=False)
    }
    return ((text, titles.get(text, "")) for text in (section.heading, *section.texts()))
