"""Runs the rules over a change."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from livepath_audit.analysis.model import Finding, Skipped, Waived
from livepath_audit.errors import CannotCheck
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult
from livepath_audit.review.rules import (
    complexity,
    duplicates,
    evidence,
    guards,
    idle_fields,
    lost_guards,
    nan,
    relaxed,
    shell,
    silence,
    stubs,
    unreachable,
    vacuous,
)
from livepath_audit.review.unread import unread_source
from livepath_audit.review.waivers import Waivers
from livepath_audit.syntax.tree import MODULE
from livepath_audit.syntax.waivers import RELAXED


@dataclass(frozen=True)
class Rule:
    name: str
    check: Callable[[Change], RuleResult]
    # What it counts, in the singular.
    unit: str
    must_fix: bool = False


RULES = (
    Rule("nan-accepted", nan.check, "function", must_fix=True),
    Rule("duplicate-function", duplicates.check, "function", must_fix=True),
    Rule(RELAXED, relaxed.check, "earlier test", must_fix=True),
    Rule("test-cannot-fail", vacuous.check, "new test", must_fix=True),
    Rule("unreached-guard", guards.check, "guard", must_fix=True),
    Rule("guard-lost", lost_guards.check, "function", must_fix=True),
    Rule("stub-in-production", stubs.check, "function", must_fix=True),
    Rule("unreachable-statement", unreachable.check, "function", must_fix=True),
    Rule("complexity", complexity.check, "function"),
    Rule("swallowed-error", silence.check_swallowed, "function"),
    Rule("silent-default", silence.check_defaults, "function"),
    Rule("construction-only-field", idle_fields.check, "field"),
    Rule("lost-exit-status", shell.check, "shell command"),
    Rule("stale-evidence", evidence.check, "hardware gate"),
)


@dataclass(slots=True)
class Checked:
    """The summary of one rule. The field names are the JSON keys."""

    rule: str
    examined: int
    unit: str
    findings: int
    waived: int
    could_not_check: list[str]


@dataclass(slots=True)
class Review:
    """The result of `audit review`. The field names are the JSON keys."""

    # None when nothing was found, but some changed source could not be read.
    verdict: str | None
    since: str
    files: int
    findings: list[Finding] = field(default_factory=list)
    checked: list[Checked] = field(default_factory=list)
    waived: list[Waived] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    # The changed source that could not be read. It is under `skipped` too.
    unread: list[Skipped] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return {"CLEAN": 0, "MUST_FIX": 1, None: 3}[self.verdict]


def review(change: Change) -> Review:
    result = Review("CLEAN", change.base, len(change.files), skipped=[*change.skipped, *_left_out(change)])
    result.unread = unread_source(change)
    result.skipped += [each for each in result.unread if each not in change.skipped]
    waivers = Waivers(change)
    for rule in RULES:
        try:
            examined = rule.check(change)
        except CannotCheck as error:
            examined = RuleResult(0, [], [str(error)])
        _record(result, rule, examined, waivers)
    unused = RuleResult(len(waivers.written), list(waivers.unused([rule.name for rule in RULES])))
    _record(result, Rule("unused-waiver", lambda _: unused, "waiver"), unused, waivers)
    result.findings.sort(key=lambda each: (not each.fails, each.path, each.line, each.rule, each.message))
    if any(each.fails for each in result.findings):
        result.verdict = "MUST_FIX"
    elif result.unread:
        result.verdict = None
    return result


def _left_out(change: Change) -> list[Skipped]:
    foreign = [file.path for file in change.files if not change.is_own(file.path)]
    misread: dict[str, list[str]] = defaultdict(list)
    for function in (pair.new for pair in change.reviewed if pair.new.is_misread):
        misread[function.file.path] += [] if function.name == MODULE else [function.name]
    return [Skipped(path, "it is vendored or generated") for path in foreign] + [
        Skipped(path, f"the parser understood only part of {', '.join(names) or 'this file'}")
        for path, names in misread.items()
    ]


def _record(result: Review, rule: Rule, examined: RuleResult, waivers: Waivers) -> None:
    checked = Checked(rule.name, examined.count, rule.unit, 0, 0, examined.could_not_check)
    for hit in {(each.path, each.line, each.problem): each for each in examined.hits}.values():
        reason = waivers.reason_for(rule.name, hit) or hit.own_reason
        if hit.is_new and reason:
            checked.waived += 1
            result.waived.append(Waived(rule.name, hit.path, hit.line, reason, new=True))
        elif hit.is_new:
            checked.findings += 1
            result.findings.append(_finding(rule, hit))
    result.checked.append(checked)


def _finding(rule: Rule, hit: Hit) -> Finding:
    return Finding(rule.name, hit.path, hit.line, f"{hit.problem}. {hit.repair}.", hit.symbol, rule.must_fix)
