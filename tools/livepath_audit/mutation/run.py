"""Turns changes and gates into scenarios, and runs them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.errors import UsageError
from livepath_audit.mutation.copying import list_tree
from livepath_audit.mutation.edits import changed_lines, describe, mutants_of
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.model import Change, FinishedScenario, Machine, Scenario
from livepath_audit.mutation.processes import temporary_folder
from livepath_audit.mutation.runner import CommandRunner
from livepath_audit.mutation.scenario import run_scenario


def make_scenario(
    tree: WorkingTree,
    gate: str,
    change: Change,
    command: str,
    build: str | None = None,
    controls: Sequence[str] = (),
) -> Scenario:
    mutants = mutants_of(tree, change)
    first = mutants[0].edits[0]
    line = min(changed_lines(first), default=1)
    return Scenario(gate, describe(change), first.path, line, mutants, command, build, tuple(controls))


def gate_scenarios(tree: WorkingTree, gate: Gate) -> list[Scenario]:
    scenarios = []
    for mutation in gate.mutations:
        try:
            scenarios.append(
                make_scenario(
                    tree, gate.row, mutation.change, mutation.command, mutation.build, mutation.controls
                )
            )
        except UsageError as error:
            raise UsageError(f"{gate.path}:{mutation.line}: {error}") from error
    return scenarios


@dataclass(frozen=True)
class MutationRun:
    """The settings of one `audit mutate`."""

    root: Path  # what is copied, and what paths are relative to
    start_in: str  # where commands run, from the root
    links: Sequence[str]
    machine: Machine
    jobs: int
    timeout: float | None = None

    def run(
        self, scenarios: Sequence[Scenario], report: Callable[[FinishedScenario], None]
    ) -> list[FinishedScenario]:
        """Runs the scenarios, and reports each result as soon as all before it have finished."""
        if not scenarios:
            return []
        with temporary_folder() as folder, ThreadPoolExecutor(self.jobs) as pool:
            tree = list_tree(self.root, self.links, folder)
            shared = tuple(f"{path}/" for path in tree.shared)
            for path in (edit.path for scenario in scenarios for edit in scenario.mutants[0].edits):
                if f"{path}/".startswith(shared):
                    raise UsageError(f"{path} is linked to and not copied, so it cannot be mutated")
            runner = CommandRunner(tree, folder, self.start_in, self.timeout)
            results = []
            try:
                for finished in pool.map(
                    lambda scenario: run_scenario(scenario, runner, self.machine), scenarios
                ):
                    results.append(finished)
                    report(finished)
            finally:
                runner.cancel.set()
                pool.shutdown(cancel_futures=True)
        return results
