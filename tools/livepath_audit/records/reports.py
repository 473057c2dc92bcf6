"""The whole reachability report: verdicts and dead code, less what is owed, waived or there from before."""

from copy import copy
from dataclasses import dataclass, field, replace
from posixpath import basename

from livepath_audit.analysis import clusters, unused_settings
from livepath_audit.analysis.dead_code import DeadCode, Unit
from livepath_audit.analysis.findings import build_report
from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.missing_roots import Doubt, find_doubts
from livepath_audit.analysis.model import Finding, Hop, Report
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.reuse import Steps, digest
from livepath_audit.analysis.since import analysis_at, cancel, keep_changes
from livepath_audit.analysis.store import Cache
from livepath_audit.analysis.unchecked import assumed_functions, not_checked
from livepath_audit.analysis.waivers import Waivers
from livepath_audit.project.roles import vendor_folder
from livepath_audit.project.tree import Project
from livepath_audit.records.library import Library
from livepath_audit.records.naming import Naming
from livepath_audit.records.owed import load_owed
from livepath_audit.syntax.waivers import RELAXED

# These fail whenever they are new.
_FAIL_WHEN_NEW = (clusters.RULE, unused_settings.RULE)
_NEWLY_FOREIGN = (
    "Code that this change marks as generated, or vendors in a new folder, is checked like any other. "
    "To leave it out, add it to the `exclude` setting with a waiver."
)


@dataclass
class Baseline:
    """What a change is compared with. It holds no facts, so it is small enough to store."""

    report: Report = field(default_factory=lambda: Report([], [], [], [], []))
    dead: list[Unit] = field(default_factory=list)
    last_calls: dict[tuple[str, str], Hop] = field(default_factory=dict)
    # The packages of which most looked dead.
    rootless: set[str] = field(default_factory=set)
    # The files with live functions that were not part of a library.
    application_files: set[str] = field(default_factory=set)
    # The vendored and generated files, and the Python files that production surely loaded.
    foreign: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)
    # The functions that were only assumed to be reached.
    assumed: set[tuple[str, str]] = field(default_factory=set)


class Reporter:
    def __init__(
        self, analysis: Analysis, cache: Cache, progress: Progress, naming: Naming | None = None
    ) -> None:
        project = analysis.project
        if naming is None:
            library = Library(project, strict=project.copy_of is None)
            naming = Naming(analysis, library, load_owed(library).open_rows)
        self._analysis, self._cache, self._progress = analysis, cache, progress
        self._naming = naming
        self._judge(DeadCode(analysis))

    def _judge(self, dead: DeadCode) -> None:
        self.dead, analysis, naming = dead, self._analysis, self._naming
        waivers = Waivers(analysis.project)
        self.units, waived_code = self._unexcused(naming, waivers)
        self._doubts = find_doubts(self.dead, self.units)
        self._assumed = assumed_functions(analysis)
        self._report = build_report(analysis, naming.covers)
        unused = unused_settings.unused_settings(self.dead)
        self._report.findings += [each for each in unused if not naming.is_owed(each.path, each.line)]
        self._report.findings = waivers.unexcused(
            each
            for each in self._report.findings
            if each.rule != "unreached-guard"
            or not ((each.path, each.symbol) in waived_code or self.dead.is_for_others(each.path))
        )
        self._report.waived = waivers.used

    def _unexcused(self, naming: Naming, waivers: Waivers) -> tuple[list[Unit], set[tuple[str, str]]]:
        """The dead code that is left, and the waived functions. Excusing a head excuses its cluster."""
        units, reached_from = self.dead.units, self.dead.reached_from
        owed = {each for each in units if naming.is_owed(each.path, each.line)}
        waived = {each for each in units if waivers.excuses(clusters.RULE, each.path, each.line)}
        if not (owed or waived):
            return units, set()
        below_waived = reached_from(each.node for each in waived if each.node)
        excused = below_waived | reached_from(each.node for each in owed if each.node)
        left = [each for each in units if not (each.node in excused or each in owed or each in waived)]
        return left, {(each.path, each.name) for each in below_waived}

    def whole(self) -> Report:
        return self._finished(replace(self._report), self.units, self._doubts, None)

    def since(self, commit: str) -> Report:
        """Only what is new or worse."""
        base = baseline_at(self._analysis.project, self._cache, self._progress, commit)
        if not (marked := self._newly_foreign(base)):
            return self._compared_with(base)
        strict = copy(self)
        strict._judge(DeadCode(self._analysis, own=marked))
        report = strict._compared_with(base)
        if any(each.path in marked for each in report.findings):
            report.notes.append(_NEWLY_FOREIGN)
        return report

    def has_exempt_code(self) -> bool:
        """Whether some code has no finding only because of an exemption, which may be new."""
        return bool(self.dead.foreign_files() or self.dead.guessed_files())

    def _newly_foreign(self, base: Baseline) -> set[str]:
        """A change cannot exempt itself, so a mark or a vendor's folder counts only if the base had it."""
        now, folders = self.dead.foreign_files(), set(map(vendor_folder, base.foreign)) - {""}
        moved = set(map(basename, base.foreign - now))
        return {p for p in now - base.foreign if vendor_folder(p) not in folders and basename(p) not in moved}

    def _compared_with(self, base: Baseline) -> Report:
        report = replace(self._report)
        keep_changes(report, base.report)
        report.findings += [*self._newly_libraries(base), *self._newly_guessed(base)]
        orphaned = [each for each in self.units if (each.path, each.name) in base.last_calls]
        others = [each for each in self.units if (each.path, each.name) not in base.last_calls]
        added, _ = cancel(
            others, base.dead, lambda u: (u.path, u.name), lambda u: u.local_name, lambda u: u.body
        )
        # If a package had its roots before, it is the change that has left most of it dead.
        doubts = [each for each in self._doubts if each.package is None or each.package in base.rootless]
        return self._finished(report, orphaned + added, doubts, base)

    def _newly_guessed(self, base: Baseline) -> list[Finding]:
        """A guess that something outside the tree loads a file must not hide that its import is gone."""
        message = (
            "this change removed the last import of {}. Import it again, delete it, or name it in the "
            "`entry` setting if something outside the project loads it."
        )
        paths = sorted(self.dead.guessed_files() & base.loaded)
        found = (Finding(clusters.RULE, path, 1, message.format(path), "", True) for path in paths)
        return Waivers(self._analysis.project).unexcused(found)

    def _newly_libraries(self, base: Baseline) -> list[Finding]:
        """Without its last program, a package's whole API counts as a root, which hides new dead code."""
        project = self._analysis.project
        if self._analysis.unread:  # The program may be in a file that could not be read, which is reported.
            return []
        paths = [path for path in self.dead.functions if path in base.application_files]
        message = (
            "this change removes the last program of an application, so all its public code now counts as "
            "reached. Restore the program, name it in the `entry` setting, or set `library = true`."
        )
        return [
            Finding(RELAXED, path, 1, message, "", True)
            for path in sorted(filter(project.is_library, paths))[:1]
        ]

    def _finished(
        self, report: Report, units: list[Unit], doubts: list[Doubt], base: Baseline | None
    ) -> Report:
        """Adds the clusters, and puts each probably missing root in the place of its findings."""
        causes: set[int] = set()

        def is_shown(item: Unit | Finding) -> bool:
            cause = next((at for at, each in enumerate(doubts) if each.covers(item.path, item.line)), None)
            causes.update(() if cause is None else [cause])
            return cause is None

        findings = [each for each in report.findings if each.rule != "unreached-guard" or is_shown(each)]
        if any(each.regions for each in self._doubts):  # A setting's reader may be in the code in doubt.
            findings = [each for each in findings if each.rule != unused_settings.RULE]
        shown, last_calls = list(filter(is_shown, units)), base.last_calls if base else {}
        findings += clusters.cluster_findings(self.dead, shown, last_calls)
        failing = {*self._analysis.project.config.fail_on, *(_FAIL_WHEN_NEW if base else ())}
        findings.sort(key=lambda each: (each.path, each.line, each.rule, each.message))
        report.findings = [replace(each, fails=each.fails or each.rule in failing) for each in findings]
        report.missing_roots = [doubts[at].root for at in sorted(causes)]
        if assumed := [e for e in self._assumed if not (base and (e.path, e.name) in base.assumed)]:
            report.missing_roots.append(not_checked(assumed))
        report.notes = list(report.notes)
        return report

    def baseline(self) -> Baseline:
        dead = [replace(each, node=None) for each in self.units]
        rootless = {each.package for each in self._doubts if each.package is not None}
        live = filter(self.dead.is_live, self._analysis.symbols)
        last_calls = {(node.path, node.name): self._analysis.last_call(node) for node in live}
        applications = {path for path, _ in last_calls if not self._analysis.project.is_library(path)}
        foreign, loaded = self.dead.foreign_files(), self.dead.surely_loaded()
        assumed = {(each.path, each.name) for each in self._assumed}
        return Baseline(self._report, dead, last_calls, rootless, applications, foreign, loaded, assumed)


def baseline_at(project: Project, cache: Cache, progress: Progress, commit: str) -> Baseline:
    """An earlier commit's results. They are stored, as a branch is compared with one base many times."""

    def solve() -> Baseline:
        with analysis_at(project, cache, progress, commit) as analysis:
            return Reporter(analysis, cache, progress).baseline() if analysis else Baseline()

    return Steps(project, cache).reuse("report of the base", digest(commit, project.config), solve)
