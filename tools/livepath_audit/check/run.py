"""Runs the parts of `audit check`, and with `--since` keeps only the findings that are new."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from livepath_audit.analysis.model import Finding, Skipped, Waived
from livepath_audit.analysis.since import cancel, project_at
from livepath_audit.analysis.waivers import Waivers, mark_new
from livepath_audit.check.anchors import check_anchors
from livepath_audit.check.commits import check_append_only, check_commits
from livepath_audit.check.gates import check_gates
from livepath_audit.check.matrices import check_matrices
from livepath_audit.check.owed import check_owed, paid_in_this_run
from livepath_audit.check.part import Context, Outcome, Part
from livepath_audit.check.pins import check_pins
from livepath_audit.check.registration import check_tests
from livepath_audit.check.scope import enclosing_project
from livepath_audit.errors import AuditError, CannotCheck
from livepath_audit.mutation.model import CAUGHT, FinishedScenario
from livepath_audit.review.run import review
from livepath_audit.syntax.registry import language_of

_MOST_COMPARED = 20
_MOST_NAMED = 5


def check_review(context: Context) -> Outcome:
    if context.since is None:
        return Outcome(0, "changed file", notes=["there is no change to review without --since"])
    result = review(context.change)
    outcome = Outcome(result.files, "changed file", result.findings, waived=result.waived)
    outcome.notes += [f"{each.path}: {each.cause}" for each in result.skipped if each not in result.unread]
    outcome.could_not_check += _unread(result.unread)
    return outcome


def _unread(files: list[Skipped]) -> list[str]:
    lines = [f"{each.path}: {each.cause}" for each in files[:_MOST_NAMED]]
    lines += [f"{len(files) - _MOST_NAMED} more files"] if len(files) > _MOST_NAMED else []
    return [*lines[:-1], *(f"{each}. To pass without, use the `exclude` setting" for each in lines[-1:])]


def check_reachability(context: Context) -> Outcome:
    whole = report = context.report
    project = context.project
    may_be_new_library = not project.config.library and (project.library or any(project.packages.values()))
    if context.since and (
        whole.findings or whole.missing_roots or may_be_new_library or context.reporter.has_exempt_code()
    ):
        report = context.reporter.since(context.since)
    notes = [f"guards: {len(whole.guards)}; roots: {len(whole.roots)}", *report.notes]
    notes += [
        str(each) for each in whole.missing_roots if each not in report.missing_roots and not report.findings
    ]
    outcome = Outcome(len(report.symbols) or len(report.roots), "function", list(report.findings), notes)
    outcome.could_not_check += [*map(str, report.missing_roots), *_unread(context.unread())]
    if outer := enclosing_project(context.project.root):
        cause = (
            f"this is only a part of the project in {outer}, whose roots, settings and gates were not read"
        )
        # Whoever names the roots means to check the folder by itself.
        config = context.project.config
        (notes if config.entry or config.library else outcome.could_not_check).append(cause)
    outcome.waived, outcome.preexisting = report.waived, max(0, len(whole.findings) - len(report.findings))
    return outcome


def check_unowed_guards(context: Context) -> Outcome:
    if not any(map(language_of, context.project.files)):
        return Outcome(0, "guard", notes=["there is no source file to compare the rows with"])
    findings = [each for each in context.report.findings if each.rule == "unreached-guard"]
    unowed = [replace(each, message=f"{each.message}, and no open row names it") for each in findings]
    report = context.report
    waived = [each for each in report.waived if each.rule == "unreached-guard"]
    return Outcome(len(report.symbols), "function", unowed, [], list(map(str, report.missing_roots)), waived)


PARTS = (
    Part("reachability", check_reachability, is_self_contained=True),
    Part("owed", check_owed),
    Part("anchors", check_anchors),
    Part("matrices", check_matrices),
    Part("pins", check_pins),
    Part("tests", check_tests),
    Part("commits", check_commits, reads_history=True),
    Part("append-only", check_append_only, reads_history=True),
    Part("review", check_review, is_self_contained=True),
    Part("gates", check_gates, runs_code=True),
)
OWED_PARTS = (Part("owed", check_owed), Part("reachability", check_unowed_guards))


@dataclass(slots=True)
class PartResult:
    """One line of the summary. The field names are the JSON keys."""

    name: str
    # passed, failed, could-not-check, nothing-to-check or off.
    status: str
    checked: int
    unit: str
    findings: int
    # Findings left out because the base of `--since` has them too.
    preexisting: int
    notes: list[str]
    could_not_check: list[str]
    # Mutations that did not run, because stored evidence stood in for them. `checked` leaves them out.
    trusted: int = 0


@dataclass(slots=True)
class Results:
    since: str | None
    parts: list[PartResult]
    findings: list[Finding]
    skipped: list[Skipped]
    waived: list[Waived]
    # Sentences about the run as a whole.
    notes: list[str]

    @property
    def has_checked(self) -> bool:
        return any(part.status not in ("off", "nothing-to-check") for part in self.parts)

    @property
    def exit_code(self) -> int:
        statuses = {part.status for part in self.parts}
        if "failed" in statuses:
            return 1
        return 3 if "could-not-check" in statuses or "passed" not in statuses else 0


class CheckRun:
    def __init__(self, context: Context, parts: tuple[Part, ...]) -> None:
        """`parts` lists all the parts. Those that are never passed to `add` are reported as off."""
        self._context, self._parts = context, parts
        self._outcomes: dict[str, Outcome] = {}
        self._caught = Counter[str]()

    def count(self, finished: FinishedScenario) -> None:
        """Takes note of a mutation that the gates have run."""
        self._caught[finished.result.gate] += finished.result.outcome in CAUGHT

    def add(self, parts: list[Part]) -> None:
        """Runs these parts, and runs them again at the base if they have findings to compare."""
        outcomes = {part: _outcome(part, self._context) for part in parts}
        self._outcomes.update({part.name: outcome for part, outcome in outcomes.items()})
        compared = [p for p in parts if outcomes[p].findings and not p.is_self_contained]
        compared = [part for part in compared if not (part.reads_history or part.runs_code)]
        if compared and self._context.since:
            with _context_at(self._context, self._context.since) as base:
                for part in compared:
                    self._keep_new(part, outcomes[part], base)
        if self._caught and "owed" in self._outcomes:
            self._outcomes["owed"].findings += paid_in_this_run(self._context, self._caught)

    def _keep_new(self, part: Part, outcome: Outcome, base: Context) -> None:
        before: list[Finding] = []
        with suppress(AuditError):  # If the base cannot be checked, every finding is new.
            before = _outcome(part, base).findings
        count = len(outcome.findings)
        outcome.findings = _new(outcome.findings, before, self._renames())
        outcome.preexisting = count - len(outcome.findings)

    def _renames(self) -> dict[str, str]:
        repository, since = self._context.repository, self._context.since
        return repository.renames(since) if repository and since else {}

    def results(self) -> Results:
        parts = []
        findings: list[Finding] = []
        for part in self._parts:
            if (outcome := self._outcomes.get(part.name)) is None:
                parts.append(PartResult(part.name, "off", 0, "", 0, 0, [], []))
                continue
            own = _unreported(outcome.findings, findings)
            findings += sorted(own, key=lambda each: (each.path, each.line))
            status = (
                "passed" if outcome.checked or outcome.trusted or outcome.has_looked else "nothing-to-check"
            )
            status = "could-not-check" if outcome.could_not_check else status
            status = "failed" if any(each.fails for each in own) else status
            counts = outcome.checked, outcome.noun, len(own), outcome.preexisting
            remarks = outcome.notes, outcome.could_not_check
            parts.append(PartResult(part.name, status, *counts, *remarks, outcome.trusted))
        context = self._context
        return Results(context.since, parts, findings, context.skipped(), self._waived(), context.notes)

    def _waived(self) -> list[Waived]:
        """Each waiver once, although two parts may have used it."""
        repository, since = self._context.repository, self._context.since
        waived: dict[Hashable, Waived] = {}
        for name, outcome in self._outcomes.items():
            if repository and since and name != "review":
                mark_new(outcome.waived, repository, since)
            waived |= {(each.path, each.line, each.rule): each for each in outcome.waived}
        return list(waived.values())


def _unreported(findings: list[Finding], reported: list[Finding]) -> list[Finding]:
    """The findings that no earlier part reported. Two parts can find the same stale anchor or dead guard."""

    def identity(each: Finding) -> Hashable:
        return each.path, each.rule, each.line, "" if each.rule == "unreached-guard" else each.message

    known = set(map(identity, reported))
    unique = {(each.path, each.rule, each.line, each.message): each for each in findings}
    return [each for each in unique.values() if identity(each) not in known]


def _outcome(part: Part, context: Context) -> Outcome:
    try:
        outcome = part.run(context)
    except CannotCheck as error:
        return Outcome(0, "", could_not_check=[str(error)])
    if not part.is_self_contained:
        waivers = Waivers(context.project)
        outcome.findings = waivers.unexcused(outcome.findings)
        outcome.waived += waivers.used
    return outcome


@contextmanager
def _context_at(context: Context, commit: str) -> Iterator[Context]:
    project = context.project
    with project_at(project.root, project.config, commit) as earlier:
        yield replace(context, project=earlier, since=None, is_earlier=True)


def _new(now: list[Finding], before: list[Finding], renames: dict[str, str]) -> list[Finding]:
    """The findings that the base lacks, ignoring shifted lines and moved files.

    A second copy of a fault is new.
    """
    before = [
        replace(f, path=renames.get(f.path, f.path), symbol=renames.get(f.symbol, f.symbol)) for f in before
    ]
    keys: list[Callable[[Finding], Hashable]] = [
        lambda each: (each.rule, each.path, each.line, each.symbol),
        lambda each: (each.rule, each.path, each.symbol),
        lambda each: (each.rule, each.symbol),
    ]
    return _not_reworded(*cancel(now, before, *keys))


def _not_reworded(now: list[Finding], before: list[Finding]) -> list[Finding]:
    """An Owed row is identified by its text, so this drops the findings of rows that were only reworded."""
    old = defaultdict(list)
    for each in before:
        if each.rule.startswith("owed-"):
            old[each.rule, each.path].append(each.symbol)
    new = []
    for each in now:
        rows = old[each.rule, each.path]
        if close := get_close_matches(each.symbol, rows[:_MOST_COMPARED], n=1, cutoff=0.8):
            rows.remove(close[0])
        else:
            new.append(each)
    return new
