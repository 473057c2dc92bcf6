"""What each part of `audit check` is given, and what it hands back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import Finding, Report, Skipped, Waived
from livepath_audit.analysis.program import analyse, require_roots
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import CannotCheck
from livepath_audit.mutation.gates import Gate, load_gates
from livepath_audit.mutation.model import FinishedScenario
from livepath_audit.project.git import Repository
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.records.library import Library, Malformed
from livepath_audit.records.matrix import Matrices, load_matrices
from livepath_audit.records.naming import Naming
from livepath_audit.records.owed import Owed, OwedRow, load_owed
from livepath_audit.records.pins import Pins, load_pins
from livepath_audit.records.reports import Reporter
from livepath_audit.review.change import Change
from livepath_audit.review.unread import unread_source

_MESSAGE_END = 300


@dataclass(slots=True)
class Outcome:
    """What one part found."""

    checked: int
    # What was counted, in the singular.
    noun: str
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Why the part, or some of it, could not be checked. This is never a pass.
    could_not_check: list[str] = field(default_factory=list)
    waived: list[Waived] = field(default_factory=list)
    # How many findings were left out because the base of `--since` has them too.
    preexisting: int = 0
    # How many more were not run, because stored evidence stood in for them.
    trusted: int = 0
    # It passes although it counted nothing, as when a change has nothing to mutate.
    has_looked: bool = False


def finding(rule: str, path: str, line: int, message: str, subject: str, fails: bool = True) -> Finding:
    """Makes a finding. `subject` identifies it across commits, so it must hold no line number."""
    if len(message) > 2 * _MESSAGE_END:  # It quotes a record, and a cell can be a page long.
        message = f"{message[:_MESSAGE_END]} ... {message[-_MESSAGE_END:]}"
    return Finding(rule, path, line, message, subject, fails)


def malformed(items: Iterable[Malformed]) -> list[Finding]:
    return [finding("malformed-record", each.path, each.line, each.cause, each.cause) for each in items]


@dataclass
class Context:
    """The audited tree and the command's options. Each property is computed when a part first needs it."""

    project: Project
    cache: Cache
    progress: Progress
    # None outside a git checkout.
    repository: Repository | None = None
    # The merge base that `--since` gave.
    since: str | None = None
    # An earlier commit, where today's patterns and entries may not match yet.
    is_earlier: bool = False
    # What the reader should know about how the tree and its settings were taken.
    notes: list[str] = field(default_factory=list)
    issue_lists: tuple[Path, ...] = ()
    upstream: Repository | None = None
    # A message to check in place of those of the commits.
    message: Path | None = None
    # How the gates run: mutations at once, whether fresh evidence stands in for a run, and who is told.
    jobs: int = 1
    stale_only: bool = False
    # Seconds for the mutations of the change, in place of the setting.
    budget: float | None = None
    on_mutation: Callable[[FinishedScenario], None] = lambda finished: None

    @cached_property
    def library(self) -> Library:
        return Library(self.project, strict=not self.is_earlier)

    @cached_property
    def owed(self) -> Owed:
        return load_owed(self.library)

    @property
    def open_rows(self) -> list[OwedRow]:
        return self.owed.open_rows

    @cached_property
    def matrices(self) -> Matrices:
        return load_matrices(self.library)

    @cached_property
    def pins(self) -> Pins:
        return load_pins(self.library)

    @cached_property
    def gates(self) -> list[Gate]:
        return load_gates(self.project.root)

    @property
    def analysis(self) -> Analysis:
        if isinstance(self._analysis, CannotCheck):
            raise self._analysis
        return self._analysis

    @cached_property
    def _analysis(self) -> Analysis | CannotCheck:
        try:
            analysis = analyse(self.project, self.cache, self.progress, strict=not self.is_earlier)
            require_roots(self.project, analysis.facts)
        except CannotCheck as error:
            return error
        return analysis

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.analysis, self.library, self.open_rows)

    @cached_property
    def reporter(self) -> Reporter:
        return Reporter(self.analysis, self.cache, self.progress, self.naming)

    @cached_property
    def report(self) -> Report:
        return self.reporter.whole()

    def unread(self) -> list[Skipped]:
        """The source that the verdicts leave out: what changed, or without `--since` all of production."""
        if self.since:
            return unread_source(self.change)
        role = self.project.role
        return [Skipped(*each) for each in self.analysis.unread.items() if role(each[0]) is Role.PRODUCTION]

    @cached_property
    def change(self) -> Change:
        """What differs from the base of `--since`."""
        assert self.repository and self.since
        solve = (lambda: self.report) if "_analysis" in vars(self) else None
        return Change(self.project, self.repository, self.since, self.cache, self.progress, solve)

    def skipped(self) -> list[Skipped]:
        causes = {**self.library.skipped, **self.library.resolver.unreadable, **dict(self.project.skipped)}
        return [Skipped(*each) for each in sorted(causes.items())]


@dataclass(frozen=True)
class Part:
    """One named check, which `--only` and `--skip` can select."""

    name: str
    run: Callable[[Context], Outcome]
    # It checks the change itself, so `--since` does not run it again at the base.
    reads_history: bool = False
    # It compares with the base and applies waivers by itself.
    is_self_contained: bool = False
    # It runs the audited code: last, on the main thread, and never at the base.
    runs_code: bool = False
