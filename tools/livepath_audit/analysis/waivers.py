"""Applies the waivers in a tree's comments to the findings of any rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from livepath_audit.analysis.model import Finding, Waived
from livepath_audit.errors import SourceError
from livepath_audit.project.git import Repository
from livepath_audit.project.tree import Project
from livepath_audit.syntax.comments import without_comments
from livepath_audit.syntax.model import ParsedFile, Span, TextFile
from livepath_audit.syntax.names import last_part
from livepath_audit.syntax.registry import open_file
from livepath_audit.syntax.waivers import Waiver, find_waivers


class Waivers:
    """Reads a file's waivers when a finding in it is first asked about, and remembers those that served."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._by_path: dict[str, list[tuple[Waiver, int, int]]] = {}
        self._used: dict[Waiver, None] = {}

    @property
    def used(self) -> list[Waived]:
        waivers = sorted(self._used, key=lambda each: (each.path, each.line, each.rule))
        return [Waived(each.rule, each.path, each.line, each.reason) for each in waivers]

    def excuses(self, rule: str, path: str, line: int) -> bool:
        if path not in self._by_path:
            self._by_path[path] = []
            with suppress(SourceError):
                self._by_path[path] += _scopes(open_file(path, self._project.read_bytes(path)))
        # A guard is reported at its condition, and its waiver may stand on the line that refuses.
        end = line + (rule == "unreached-guard")
        for waiver, first, last in self._by_path[path]:
            is_below = first <= end and not waiver.comment.stands_alone and first == last
            if waiver.rule == rule and line <= last and (first <= line or is_below):
                self._used[waiver] = None
                return True
        return False

    def unexcused(self, findings: Iterable[Finding]) -> list[Finding]:
        return [each for each in findings if not self.excuses(each.rule, each.path, each.line)]


def _scopes(file: TextFile) -> Iterator[tuple[Waiver, int, int]]:
    """Each waiver with the lines that it covers: a definition, the whole file, or its own statement."""
    waivers = [each for each in find_waivers(file.text, file.path) if each.reason]
    headers = _headers(file) if waivers and isinstance(file, ParsedFile) else {}
    for waiver in waivers:
        start, target = waiver.comment.line, waiver.target
        if span := headers.get(target):
            yield waiver, min(start, span.line), span.end_line
        elif waiver.comment.stands_alone and _opens_file(file, start):
            yield waiver, 0, len(file.lines)
        else:
            yield waiver, start, target


def _headers(file: ParsedFile) -> dict[int, Span]:
    """The span of each definition, by every line from its first decorator to its name."""
    headers: dict[int, Span] = {}
    with suppress(SourceError):
        for definition in file.definitions:
            span, name = definition.span, last_part(definition.name)
            for line in range(span.line, span.end_line + 1):
                headers.setdefault(line, span)
                text = file.lines[line - 1].lstrip()
                if name.startswith("<") or (name in text and not text.startswith(("@", "#"))):
                    break
    return headers


def _opens_file(file: TextFile, line: int) -> bool:
    return not without_comments("\n".join(file.lines[: line - 1]), file.path).strip()


def mark_new(waived: list[Waived], repository: Repository, base: str) -> None:
    """Marks the waivers that their file did not have at a commit."""
    earlier: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for path in {each.path for each in waived}:
        text = open_file(path, repository.read(base, path) or b"").text
        earlier[path] = [(each.rule, each.reason) for each in find_waivers(text, path)]
    for each in waived:
        each.new = (each.rule, each.reason) not in earlier[each.path]
        if not each.new:
            earlier[each.path].remove((each.rule, each.reason))
