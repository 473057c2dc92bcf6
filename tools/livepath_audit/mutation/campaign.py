"""Turns changes and gates into trials, and runs them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.errors import UsageError
from livepath_audit.mutation.bench import Bench
from livepath_audit.mutation.copying import survey
from livepath_audit.mutation.edits import changed_lines, describe, mutants_of
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.judge import judge
from livepath_audit.mutation.model import Change, Judged, Machine, Trial
from livepath_audit.mutation.processes import swept_folder


def trial_of(
    root: Path,
    gate: str,
    change: Change,
    command: str,
    build: str | None = None,
    controls: Sequence[str] = (),
) -> Trial:
    mutants = mutants_of(root, change)
    first = mutants[0].edits[0]
    line = min(changed_lines(first), default=1)
    return Trial(gate, describe(change), first.path, line, mutants, command, build, tuple(controls))


def trials_of(root: Path, gate: Gate) -> list[Trial]:
    trials = []
    for mutation in gate.mutations:
        try:
            trials.append(
                trial_of(root, gate.row, mutation.change, mutation.command, mutation.build, mutation.controls)
            )
        except UsageError as error:
            raise UsageError(f"{gate.path}:{mutation.line}: {error}") from error
    return trials


@dataclass(frozen=True)
class Campaign:
    root: Path  # what is copied, and what paths are relative to
    start_in: str  # where commands run, from the root
    links: Sequence[str]
    machine: Machine
    jobs: int
    timeout: float | None = None

    def run(self, trials: Sequence[Trial], report: Callable[[Judged], None]) -> list[Judged]:
        """Each result is reported as soon as those before it are."""
        if not trials:
            return []
        with swept_folder() as folder, ThreadPoolExecutor(self.jobs) as pool:
            tree = survey(self.root, self.links, folder)
            shared = tuple(f"{path}/" for path in tree.shared)
            for path in (edit.path for trial in trials for edit in trial.mutants[0].edits):
                if f"{path}/".startswith(shared):
                    raise UsageError(f"{path} is linked to and not copied, so it cannot be mutated")
            bench = Bench(tree, folder, self.start_in, self.timeout)
            results = []
            try:
                for judged in pool.map(lambda trial: judge(trial, bench, self.machine), trials):
                    results.append(judged)
                    report(judged)
            finally:
                bench.cancel.set()
                pool.shutdown(cancel_futures=True)
        return results
