"""Turns changes and gates into scenarios, and runs them."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from livepath_audit.errors import UsageError
from livepath_audit.mutation.copying import list_tree
from livepath_audit.mutation.edits import changed_lines, describe, mutants_of
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.model import Change, FinishedScenario, Machine, Scenario
from livepath_audit.mutation.processes import temporary_folder
from livepath_audit.mutation.runner import CommandRunner, OutOfTime
from livepath_audit.mutation.scenario import ask_baselines, run_scenario

Report = Callable[[FinishedScenario], None]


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
    refit = partial(mutants_of, tree, change)
    return Scenario(gate, describe(change), first.path, line, mutants, command, build, tuple(controls), refit)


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

    def run(self, scenarios: Sequence[Scenario], report: Report) -> list[FinishedScenario]:
        if not scenarios:
            return []
        commands = [text for each in scenarios for text in (each.command, each.build or "", *each.controls)]
        with self.runner(commands) as runner:
            for scenario in scenarios:
                ask_baselines(scenario, runner)
            return self.run_with(runner, scenarios, report)

    @contextmanager
    def runner(self, commands: Sequence[str]) -> Iterator[CommandRunner]:
        with temporary_folder(self.root) as folder:
            tree = list_tree(self.root, self.links)
            with closing(CommandRunner(tree, folder, self.start_in, self.timeout, commands)) as runner:
                yield runner

    def run_with(
        self, runner: CommandRunner, scenarios: Sequence[Scenario], report: Report
    ) -> list[FinishedScenario]:
        """Runs the scenarios, and reports each result as soon as all before it have finished."""
        for path in (edit.path for scenario in scenarios for edit in scenario.mutants[0].edits):
            if runner.tree.is_shared(path):
                raise UsageError(f"{path} is linked to and not copied, so it cannot be mutated")
        queue = _Queue(scenarios)
        futures: list[Future[FinishedScenario]] = [Future() for _ in scenarios]

        def work() -> None:
            for number in queue.take_all():
                try:
                    futures[number].set_result(run_scenario(scenarios[number], runner, self.machine))
                except OutOfTime:
                    futures[number].set_result(untried(scenarios[number]))
                except BaseException as error:  # The thread that reports raises it.
                    futures[number].set_exception(error)
                if runner.cancel.is_set():
                    return

        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                for _ in range(self.jobs):
                    pool.submit(work)
                for future in futures:
                    report(future.result())
            except BaseException:
                runner.cancel.set()
                raise
        return [future.result() for future in futures]


def untried(scenario: Scenario) -> FinishedScenario:
    result = scenario.unrun_result()
    result.message = "The time budget ran out first."
    return FinishedScenario(result)


class _Queue:
    """Hands out scenarios so that each worker stays with one command, whose start it has already paid for."""

    def __init__(self, scenarios: Sequence[Scenario]) -> None:
        self._lock = threading.Lock()
        self._groups: dict[tuple[str | None, str], deque[int]] = defaultdict(deque)
        for number, scenario in enumerate(scenarios):
            self._groups[scenario.build, scenario.command].append(number)
        self._untouched = deque(self._groups.values())

    def take_all(self) -> Iterator[int]:
        group: deque[int] = deque()
        while True:
            with self._lock:
                if not group:
                    others = self._groups.values()
                    group = (
                        self._untouched.popleft() if self._untouched else max(others, key=len, default=group)
                    )
                if not group:
                    return
                number = group.popleft()
            yield number
