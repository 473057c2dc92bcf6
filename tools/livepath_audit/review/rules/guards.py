"""`unreached-guard`: a guard that the change adds, or cuts off, and that is neither reached nor owed."""

import hashlib
import pickle
import re
from collections.abc import Hashable
from dataclasses import replace
from typing import cast

from livepath_audit.analysis.findings import build_report
from livepath_audit.analysis.model import Finding, Report
from livepath_audit.analysis.program import Program, analyse
from livepath_audit.analysis.since import project_at
from livepath_audit.errors import CannotCheck
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.records.naming import owed_guards
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, RuleResult, Span
from livepath_audit.review.novelty import cancel
from livepath_audit.syntax.tree import Function

_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "Cargo.toml")
_REPAIR = "Call it from production, remove it, or name it in an Owed row"


def check(change: Change) -> RuleResult:
    changed = [file.path for file in change.files if _may_rewire(change, file)]
    if not changed or _only_adds_plain_functions(change, set(changed)):
        return RuleResult(0, [])
    report = change.solved or _whole(change)
    dead = [each for each in _dead(report) if change.is_own(each.path)]
    places = _GuardOwners(change)
    new = _newly_dead(dead, places, change)
    hits = []
    for each in dead:
        spans = [Span(each.path, each.line, each.line + 1)]
        if function := places.function(each, is_old=False):
            spans.append(Span(each.path, function.first, function.line))
        problem = f"{each.message}, and not owed"
        hits.append(Hit(each.path, each.line, problem, _REPAIR, each.symbol, spans, is_new=id(each) in new))
    return RuleResult(len(report.guards), hits, [f"{each.path}: {each.cause}" for each in report.skipped])


def _only_adds_plain_functions(change: Change, changed: set[str]) -> bool:
    """Such a change has no guard of its own and takes no call away, so the graph has nothing to say."""
    files = [file for file in change.files if file.path in changed]
    if change.project.config.guards or not all(
        file.old and file.new and file.path.endswith(".py") for file in files
    ):
        return False
    pairs = [pair for pair in change.pairs if pair.new.file.path in changed]
    added = [pair.new for pair in pairs if pair.old is None]
    stay = [pair for pair in pairs if pair.old and not pair.is_edited and pair.old.name == pair.new.name]
    earlier = sum(len(file.old.functions) for file in files if file.old)
    return bool(added) and len(stay) == earlier == len(pairs) - len(added) and all(map(_is_plain, added))


def _is_plain(function: Function) -> bool:
    """It neither refuses nor enters a scope, and it overrides and shadows nothing."""
    source = function.file
    is_alone = sum(each.name == function.name for each in source.functions) == 1
    takes_a_place = (
        "." in function.name or function.marks or function.name in source.module.names or not is_alone
    )
    may_refuse = function.find("raise", "assert", "with") or (
        function.find("if", "match") and function.find("call")
    )
    return not (takes_a_place or may_refuse)


def _whole(change: Change) -> Report:
    program = Program(_unlinked(change.project), change.cache, change.progress)

    def solve() -> Report:
        analysis = program.analysis()
        return build_report(analysis, owed_guards(analysis))

    return program.remembered("report", solve)


def _lenient(project: Project, change: Change) -> Report | None:
    """For an earlier tree, where today's entries and patterns need not match."""
    try:
        analysis = analyse(project, change.cache, change.progress, strict=False)
    except CannotCheck:
        return None
    return build_report(analysis, owed_guards(analysis, strict=False))


def _unlinked(project: Project) -> Project:
    """A copy, because linking adds to the skipped files."""
    return replace(project, skipped=list(project.skipped))


def _newly_dead(dead: list[Finding], places: "_GuardOwners", change: Change) -> set[int]:
    """Solving the base takes as long again, so it is left alone when the diff itself settles the matter."""
    new = {id(each) for each in dead if places.was_written_now(each)}
    now = [(places.owner(each, is_old=False), each) for each in dead if id(each) not in new]
    before = [(places.owner(each, is_old=True), each) for each in (_dead_at_base(change) if now else ())]
    now, _ = cancel(now, before, lambda e: (e[0], _text(e[1])), lambda e: e[0], lambda e: _text(e[1]))
    return new | {id(each) for _, each in now}


def _may_rewire(change: Change, file: File) -> bool:
    is_product = (file.old or file.new) and change.project.role(file.path) is not Role.TEST
    return file.path.endswith(_MANIFESTS) or bool(is_product and not file.is_cosmetic)


def _dead(report: Report) -> list[Finding]:
    return [each for each in report.findings if each.rule == "unreached-guard"]


def _text(finding: Finding) -> str:
    """The guard's code, without white space."""
    return re.sub(r"\s|\.\.\.$", "", finding.message.partition("`")[2].rpartition("`")[0])


def _dead_at_base(change: Change) -> list[Finding]:
    root, config = change.project.root, change.project.config
    key = hashlib.sha256(ascii(("dead guards", root.resolve(), config, change.base)).encode()).hexdigest()
    if saved := change.cache.get(key):
        return cast(list[Finding], pickle.loads(saved))
    with project_at(root, config, change.base) as project:
        report = _lenient(project, change)
    dead = _dead(report) if report else []
    change.cache.put(key, pickle.dumps(dead))
    return dead


class _GuardOwners:
    """Follows a guard's function through the change."""

    def __init__(self, change: Change) -> None:
        self._files = {file.path: file for file in change.files}
        self._pairs = {each: pair for pair in change.pairs for each in (pair.old, pair.new) if each}
        self._old_code = re.sub(r"\s", "", "".join(file.old_text for file in change.files if file.old))

    def function(self, finding: Finding, is_old: bool) -> Function | None:
        file = self._files.get(finding.path)
        source = file and (file.old if is_old else file.new)
        return source.function_at(finding.line) if source else None

    def owner(self, finding: Finding, is_old: bool) -> Hashable:
        function = self.function(finding, is_old)
        return (function and self._pairs.get(function)) or (finding.path, finding.symbol)

    def was_written_now(self, finding: Finding) -> bool:
        function = self.function(finding, is_old=False)
        if function is None or _text(finding) in self._old_code:
            return False
        old = self._pairs[function].old
        return old is None or len(old.find("raise", "assert")) < len(function.find("raise", "assert"))
