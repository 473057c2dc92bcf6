"""The tests and gates that a change can reach. In doubt, that is all of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.analysis.facts import Facts
from livepath_audit.analysis.model import Skipped
from livepath_audit.analysis.program import Program
from livepath_audit.errors import CannotCheck, SourceError
from livepath_audit.mutation.gates import Gate, load_gates
from livepath_audit.project.manifests.commands import programs
from livepath_audit.project.manifests.shell import Script
from livepath_audit.project.paths import is_within
from livepath_audit.project.tree import Project
from livepath_audit.review.affected.edits import why_untraceable
from livepath_audit.review.affected.graph import Graph, Test
from livepath_audit.review.change import Change, File
from livepath_audit.review.coverage import covered
from livepath_audit.syntax.registry import language_of


@dataclass(slots=True)
class Affected:
    """The result of `audit affected`. The field names are the JSON keys."""

    since: str
    # Whether everything is listed because the change could not be traced, and why it could not.
    all: bool
    reasons: list[str]
    tests: list[Test]
    gates: list[str]
    total_tests: int
    total_gates: int
    skipped: list[Skipped]


def affected(change: Change) -> Affected:
    project, gates = change.project, load_gates(change.project.root)
    files = [file for file in change.files if not file.is_cosmetic]
    reasons = {f"{each.path}: {each.cause}" for each in change.skipped}
    reasons |= {f"{file.path}: {reason}" for file in files if (reason := why_untraceable(file, project))}
    try:
        graph = Graph(project, Program(project, change.cache, change.progress).facts())
    except CannotCheck as error:
        graph, reasons = Graph(project, Facts()), {*reasons, str(error)}
    changed = [node for file in files for node in graph.changed_in(file)]
    skipped = [Skipped(*each) for each in project.skipped]
    if changed:  # A file that could not be read may call anything.
        reasons |= {f"{each.path}: {each.cause}" for each in skipped if language_of(each.path)}
    tests = list(map(graph.describe, graph.tests if reasons else graph.tests_reaching(changed)))
    reached = gates if reasons else _gates_reached(gates, files, tests if changed else None, project)
    rows, totals = [gate.row for gate in reached], (len(graph.tests), len(gates))
    return Affected(change.base, bool(reasons), sorted(reasons), tests, rows, *totals, skipped)


def _gates_reached(
    gates: list[Gate], files: list[File], tests: list[Test] | None, project: Project
) -> Iterator[Gate]:
    """The gates that the change can affect. `tests` is None if no code changed."""
    paths = [file.path for file in files]
    for gate in gates:
        commands = {each for mutation in gate.mutations for each in (mutation.command, *mutation.controls)}
        runs_changed_code = tests is not None and any(_may_run(each, tests, project) for each in commands)
        if runs_changed_code or covered(project.root, gate, paths):
            yield gate


def _may_run(command: str, tests: list[Test], project: Project) -> bool:
    """Whether a command may run one of the tests. Only a pytest command says which tests it runs."""
    try:
        runs = list(programs(Script(command)))
    except SourceError:
        return True
    return not runs or any(
        name != "pytest" or _selects(arguments, tests, project) for name, *arguments in runs
    )


def _selects(arguments: list[str], tests: list[Test], project: Project) -> bool:
    words = [each.removeprefix("./").partition("[")[0].rstrip("/") for each in arguments]
    targets = [
        each for each in words if any(is_within(path, each.partition("::")[0]) for path in project.files)
    ]
    selectors = [test.id.replace("::", "/") for test in tests]
    return any(is_within(each, target.replace("::", "/")) for each in selectors for target in targets or [""])
