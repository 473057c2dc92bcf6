"""`unreached-guard`: a guard that the change adds, or cuts off, and that is neither reached nor owed."""

import re
from collections.abc import Hashable
from dataclasses import replace

from livepath_audit.analysis.model import Finding, Report
from livepath_audit.analysis.program import Program
from livepath_audit.analysis.since import cancel
from livepath_audit.mutation.gates import GATES_FOLDER
from livepath_audit.project.manifests import is_manifest
from livepath_audit.project.roles import Role
from livepath_audit.records.naming import report_at, report_of
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, RuleResult, Span
from livepath_audit.syntax.tree import Function

_REPAIR = "Call it from production, remove it, or name it in an Owed row"


def check(change: Change) -> RuleResult:
    if not any(_may_rewire(change, file) for file in change.files):
        return RuleResult(0, [])
    report = change.solved or _report(change)
    dead = [each for each in _dead(report) if change.is_own(each.path)]
    owners = _GuardOwners(change)
    new = _newly_dead(dead, owners, change)
    hits = []
    for each in dead:
        spans = [Span(each.path, each.line, each.line + 1)]
        if function := owners.function(each, is_old=False):
            spans.append(Span(each.path, function.first, function.line))
        problem = f"{each.message}, and not owed"
        hits.append(Hit(each.path, each.line, problem, _REPAIR, each.symbol, spans, is_new=id(each) in new))
    return RuleResult(len(report.guards), hits, [f"{each.path}: {each.cause}" for each in report.skipped])


def _report(change: Change) -> Report:
    # Linking adds to the project's skipped files, so it gets a copy.
    project = replace(change.project, skipped=list(change.project.skipped))
    program = Program(project, change.cache, change.progress)
    return program.remembered("report", lambda: report_of(program.analysis()))


def _newly_dead(dead: list[Finding], owners: "_GuardOwners", change: Change) -> set[int]:
    """The `id` of each finding that the change caused. The base is solved only if the diff cannot tell."""
    new = {id(each) for each in dead if owners.was_written_now(each)}
    now = [(owners.owner(each, is_old=False), each) for each in dead if id(each) not in new]
    at_base = _dead(report_at(change.project, change.cache, change.progress, change.base)) if now else []
    before = [(owners.owner(each, is_old=True), each) for each in at_base]
    now, _ = cancel(now, before, lambda e: (e[0], _text(e[1])), lambda e: e[0], lambda e: _text(e[1]))
    return new | {id(each) for _, each in now}


def _may_rewire(change: Change, file: File) -> bool:
    is_read = bool(file.old or file.new) or (
        is_manifest(file.path) and not file.path.startswith(GATES_FOLDER)
    )
    return is_read and not file.is_cosmetic and change.project.role(file.path) is not Role.TEST


def _dead(report: Report) -> list[Finding]:
    return [each for each in report.findings if each.rule == "unreached-guard"]


def _text(finding: Finding) -> str:
    """The guard's code, without white space."""
    return re.sub(r"\s|\.\.\.$", "", finding.message.partition("`")[2].rpartition("`")[0])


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
