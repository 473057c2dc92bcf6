"""`unreached-guard`: a guard that the change adds, or cuts off, and that is neither reached nor owed."""

import hashlib
import pickle
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import cast

from livepath_audit.errors import CannotCheck
from livepath_audit.project.roles import Role
from livepath_audit.reach.analysis import Analysis, link
from livepath_audit.reach.findings import build_report
from livepath_audit.reach.model import Finding, Report
from livepath_audit.reach.since import project_at
from livepath_audit.reach.solver import Solution
from livepath_audit.records.naming import owed_guards
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Examined, Hit, Span
from livepath_audit.review.novelty import cancel
from livepath_audit.review.syntax.tree import Function

_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "Cargo.toml")
_REPAIR = "Call it from production, remove it, or name it in an Owed row"


def check(change: Change) -> Examined:
    if not any(_may_rewire(change, file) for file in change.files):
        return Examined(0, [])
    report = change.reachability()
    dead = [each for each in _dead(report) if change.is_own(each.path)]
    places = _Places(change)
    # Solving the base takes as long again, so it is left alone when the diff itself settles the matter.
    new = [each for each in dead if places.was_written_now(each)]
    if doubtful := [each for each in dead if each not in new]:
        now = [(places.owner(each, is_old=False), each) for each in doubtful]
        before = [(places.owner(each, is_old=True), each) for each in _dead_at_base(change)]
        now, _ = cancel(now, before, lambda e: (e[0], _text(e[1])), lambda e: e[0], lambda e: _text(e[1]))
        new += [finding for _, finding in now]
    hits = []
    for each in dead:
        spans = [Span(each.path, each.line, each.line + 1)]
        if function := places.function(each, is_old=False):
            spans.append(Span(each.path, function.first, function.line))
        problem = f"{each.message}, and not owed"
        hits.append(Hit(each.path, each.line, problem, _REPAIR, each.symbol, spans, is_new=each in new))
    return Examined(len(report.guards), hits, [f"{each.path}: {each.cause}" for each in report.skipped])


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
    dead: list[Finding] = []
    with project_at(root, config, change.base) as project, suppress(CannotCheck):
        facts = link(project, change.cache, change.progress)
        analysis = Analysis(project, facts, Solution(facts))
        dead = _dead(build_report(analysis, owed_guards(analysis, strict=False)))
    change.cache.put(key, pickle.dumps(dead))
    return dead


class _Places:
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
