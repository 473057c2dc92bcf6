"""The tests and gates that a change can reach. In doubt, that is all of them."""

from dataclasses import dataclass

from livepath_audit.errors import CannotCheck
from livepath_audit.languages.facts import Facts, Node
from livepath_audit.languages.registry import language_of
from livepath_audit.mutation.gates import Gate, load_gates
from livepath_audit.project.tree import Project
from livepath_audit.reach.analysis import link
from livepath_audit.reach.model import Skipped
from livepath_audit.records.registration.shell import programs
from livepath_audit.records.registration.suite import is_within
from livepath_audit.review.affected.edits import why_untraceable
from livepath_audit.review.affected.graph import Graph, Test
from livepath_audit.review.change import Change
from livepath_audit.review.coverage import covered


@dataclass(slots=True)
class Affected:
    """Field names are the JSON keys."""

    since: str
    # Whether everything is listed for want of certainty, and why.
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
    reasons = [f"{each.path}: {each.cause}" for each in change.skipped]
    reasons += [f"{file.path}: {reason}" for file in files if (reason := why_untraceable(file, project))]
    try:
        graph = Graph(project, link(project, change.cache, change.progress))
    except CannotCheck as error:
        graph, reasons = Graph(project, Facts()), [*reasons, str(error)]
    changed: list[Node] = [node for file in files for node in graph.changed_in(file)]
    # A file that could not be read may call anything.
    reasons += [f"{path}: {cause}" for path, cause in project.skipped if changed and language_of(path)]
    tests = list(map(graph.describe, graph.tests if reasons else graph.tests_reaching(changed)))
    paths = [file.path for file in files]

    def is_reached(gate: Gate) -> bool:
        commands = {each for mutation in gate.mutations for each in (mutation.command, *mutation.controls)}
        runs_changed_code = bool(changed) and any(_may_run(each, tests, project) for each in commands)
        return runs_changed_code or bool(covered(project.root, gate, paths))

    rows = [gate.row for gate in gates if reasons or is_reached(gate)]
    skipped = [Skipped(*each) for each in project.skipped]
    return Affected(
        change.base, bool(reasons), sorted(set(reasons)), tests, rows, len(graph.tests), len(gates), skipped
    )


def _may_run(command: str, tests: list[Test], project: Project) -> bool:
    """Only a pytest command says which tests it runs. Any other may run any code."""
    try:
        runs = list(programs(command))
    except ValueError:
        return True
    return any(name != "pytest" or _selects(arguments, tests, project) for name, *arguments in runs)


def _selects(arguments: list[str], tests: list[Test], project: Project) -> bool:
    words = [each.removeprefix("./").partition("[")[0].rstrip("/") for each in arguments]
    targets = [
        each for each in words if any(is_within(path, each.partition("::")[0]) for path in project.files)
    ]
    selectors = [test.id.replace("::", "/") for test in tests]
    return any(is_within(each, target.replace("::", "/")) for each in selectors for target in targets or [""])
