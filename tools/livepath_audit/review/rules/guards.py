"""`unreached-guard`: a guard that the change adds, or cuts off, and that is neither reached nor owed."""

import re
from collections.abc import Hashable
from dataclasses import replace

from livepath_audit.analysis.model import Finding, Report
from livepath_audit.analysis.since import cancel
from livepath_audit.analysis.waivers import mark_new
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult, Span
from livepath_audit.syntax.tree import Function

_REPAIR = "Call it from production, remove it, or name it in an Owed row"


def check(change: Change) -> RuleResult:
    if not change.may_rewire:
        return RuleResult(0, [])
    report = change.report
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
    unchecked = [*(f"{each.path}: {each.cause}" for each in report.skipped), *map(str, report.missing_roots)]
    return RuleResult(len(report.guards), hits + _waived(change), unchecked)


def _waived(change: Change) -> list[Hit]:
    """The report has left out the waived guards. A hit at each waiver lets the review count it too."""
    changed = {file.path for file in change.files if change.is_own(file.path)}
    own = [replace(e) for e in change.report.waived if e.rule == "unreached-guard" and e.path in changed]
    mark_new(own, change.repository, change.base)
    return [Hit(e.path, e.line, "", "", "", [Span(e.path, e.line, e.line)], is_new=e.new) for e in own]


def _newly_dead(dead: list[Finding], owners: "_GuardOwners", change: Change) -> set[int]:
    """The `id` of each finding that the change caused. The base is solved only if the diff cannot tell."""
    new = {id(each) for each in dead if owners.was_written_now(each)}
    now = [(owners.owner(each, is_old=False), each) for each in dead if id(each) not in new]
    at_base = _dead(change.baseline.report) if now else []
    before = [(owners.owner(each, is_old=True), each) for each in at_base]
    now, _ = cancel(now, before, lambda e: (e[0], _text(e[1])), lambda e: e[0], lambda e: _text(e[1]))
    return new | {id(each) for _, each in now}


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
