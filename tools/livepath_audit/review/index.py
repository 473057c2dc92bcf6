"""Look-ups across the whole tree, by fingerprint or by name. Each file's summary is cached by content."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from livepath_audit.analysis.indexing import Progress, Sources
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role, conventional_role
from livepath_audit.project.tree import Project
from livepath_audit.review.limits import names_used_as_limits
from livepath_audit.review.placeholders import is_placeholder
from livepath_audit.review.shapes import fingerprint
from livepath_audit.review.values import fields_read
from livepath_audit.syntax.model import ParsedFile, TextFile
from livepath_audit.syntax.registry import language_of, open_file
from livepath_audit.syntax.tree import MODULE, Function, Node, Source

# A name that many files define is looked up only in this many of the nearest.
_MOST_FILES = 6


@dataclass(slots=True)
class Summary:
    """What the index needs to know about one file."""

    # The position of each function in its file, by fingerprint.
    shapes: dict[bytes, list[int]] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    # The positions of the functions that stand in for work not yet done.
    placeholders: list[int] = field(default_factory=list)
    fields_read: set[str] = field(default_factory=set)
    # Whether each constant that a test compares with is an upper limit.
    limits: dict[str, bool] = field(default_factory=dict)


def read_source(file: TextFile, in_tests: bool) -> Source:
    """The trees that the rules read. Raises SourceError if the file cannot be parsed."""
    language = language_of(file.path)
    assert language and isinstance(file, ParsedFile)
    try:
        functions = file.functions(in_tests)
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
    # A language that gives no trees is still reviewed by the rules that need only the call graph.
    module = Function(MODULE, 1, 1, len(file.lines), Node("block", "", 1), is_test_code=in_tests)
    return Source(file.path, language.name, file.IDIOMS, file.text, functions or [module])


def summarise(path: str, data: bytes) -> Summary:
    source, summary = read_source(open_file(path, data), conventional_role(path) is Role.TEST), Summary()
    for position, function in enumerate(source.functions):
        summary.fields_read |= fields_read(function)
        if position:
            summary.shapes.setdefault(fingerprint(function), []).append(position)
            summary.defined.add(function.short_name)
            summary.placeholders += [position] * is_placeholder(function)
        if function.is_test_code:
            summary.limits |= names_used_as_limits(function)
    return summary


class Index:
    """Finds functions in the whole tree, including the files that did not change."""

    def __init__(
        self, project: Project, cache: Cache, progress: Progress, changed: dict[str, Source]
    ) -> None:
        """Only the languages of the changed files are read."""
        languages = [language_of(path) for path in changed]
        wanted = replace(project, files=[path for path in project.files if language_of(path) in languages])
        self._project, self._sources = project, dict(changed)
        self.unreadable: list[str] = []
        self.fields_read: set[str] = set()
        self.limits: dict[str, bool] = {}
        self._shapes: dict[bytes, list[tuple[str, int]]] = defaultdict(list)
        self._placeholders: list[tuple[str, int]] = []
        self._defining: dict[str, list[str]] = defaultdict(list)
        sources = Sources(wanted, cache, progress, summarise)
        self.unreadable += sources.unreadable
        for path, summary in sources.parse(list(sources.keys)).items():
            if isinstance(summary, SourceError):
                self.unreadable.append(path)
                continue
            self.fields_read |= summary.fields_read
            self.limits |= summary.limits
            self._placeholders += [(path, position) for position in summary.placeholders]
            for shape, positions in summary.shapes.items():
                self._shapes[shape] += [(path, position) for position in positions]
            for name in summary.defined:
                self._defining[name].append(path)

    def _functions(self, path: str) -> list[Function]:
        if path not in self._sources:
            in_tests = self._project.role(path) is Role.TEST
            self._sources[path] = read_source(open_file(path, self._project.read_bytes(path)), in_tests)
        return self._sources[path].functions

    def shaped_like(self, function: Function) -> Iterator[Function]:
        """The other functions with the same fingerprint."""
        for path, position in self._shapes.get(fingerprint(function), ()):
            for found in self._functions(path)[position : position + 1]:
                if found is not function and found.file.language == function.file.language:
                    yield found

    def placeholders(self) -> list[Function]:
        return [each for path, at in self._placeholders for each in self._functions(path)[at : at + 1]]

    def defines(self, name: str) -> bool:
        return name in self._defining

    def named(self, name: str, caller: Function) -> list[Function]:
        """The functions that a call of this name may mean. One in the caller's file hides the others."""
        own, paths = caller.file.path, self._defining.get(name, [])
        nearest = sorted(paths, key=lambda path: -len(posixpath.commonpath([path, own])))
        chosen = nearest[: 1 if own in paths else _MOST_FILES]
        return [each for path in chosen for each in self._functions(path) if each.short_name == name]
