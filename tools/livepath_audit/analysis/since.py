"""Narrowing a report to what a change added or made worse."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import Finding, GuardEntry, Report
from livepath_audit.analysis.program import analyse
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import CannotCheck
from livepath_audit.project.config import Config
from livepath_audit.project.git import Repository
from livepath_audit.project.tree import Project, open_project

T = TypeVar("T")
Item = TypeVar("Item", Finding, GuardEntry)


@contextmanager
def project_at(root: Path, config: Config, commit: str) -> Iterator[Project]:
    """A scratch copy of the tree at a commit, where today's patterns may not match yet."""
    with tempfile.TemporaryDirectory(prefix="audit-since-") as scratch:
        folder = Path(scratch, root.resolve().name)  # A package takes its name from its folder.
        folder.mkdir(exist_ok=True)
        with Repository(root) as repository:
            repository.export(commit, folder, config.max_file_bytes)
        config = replace(config, entry=tuple(dict.fromkeys(config.entry + config.earlier_entry)))
        yield replace(open_project(folder, config, strict=False, is_export=True), copy_of=root)


@contextmanager
def analysis_at(project: Project, cache: Cache, progress: Progress, commit: str) -> Iterator[Analysis | None]:
    """The analysis of an earlier commit of a project, or None if it had nothing to analyse."""
    with project_at(project.root, project.config, commit) as earlier:
        try:
            analysis = analyse(earlier, cache, progress, strict=False)
        except CannotCheck:
            analysis = None
        yield analysis


def keep_changes(report: Report, before: Report) -> None:
    """Drop the guards and findings that were there before. Lines shift and files move, so neither counts."""
    known = {(each.path, each.name) for each in before.symbols}
    report.guards = _new(report.guards, before.guards, known, lambda g: (g.kind, g.text, g.verdict))
    report.findings = _new(report.findings, before.findings, known, lambda f: (f.rule, _gist(f)))


def _gist(finding: Finding) -> tuple[str, ...]:
    return tuple(re.split(r"\.|::", quoted)[-1] for quoted in re.findall(r"`(.*?)`", finding.message))


def _new(
    now: list[Item], before: list[Item], known: set[tuple[str, str]], gist: Callable[[Item], Hashable]
) -> list[Item]:
    """`known` has the functions of the base. They have not moved, so a namesake cannot stand in for one."""

    def in_place(item: Item) -> Hashable:
        return item.path, item.symbol, gist(item)

    def anywhere(item: Item) -> Hashable:
        return re.split(r"\.|::", item.symbol)[-1], gist(item)

    now, before = cancel(now, before, in_place)
    moved = [item for item in now if (item.path, item.symbol) not in known]
    cancelled = set(map(id, moved)) - set(map(id, cancel(moved, before, anywhere)[0]))
    return [item for item in now if id(item) not in cancelled]


def cancel(now: list[T], before: list[T], *keys: Callable[[T], Hashable]) -> tuple[list[T], list[T]]:
    """Removes matching pairs from both lists, by each key in turn, and returns what is left of each."""
    for key in keys:
        if now and before:
            common = Counter(map(key, now)) & Counter(map(key, before))
            now, before = _without(now, common.copy(), key), _without(before, common, key)
    return now, before


def _without(items: list[T], counts: Counter[Hashable], key: Callable[[T], Hashable]) -> list[T]:
    kept = []
    for item in items:
        counts[found := key(item)] -= 1
        if counts[found] < 0:
            kept.append(item)
    return kept
