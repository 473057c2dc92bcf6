"""Runs builds and commands in scratch copies, and remembers each baseline so that it runs once."""

import itertools
import os
import re
import shlex
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.mutation import counts
from livepath_audit.mutation.copying import SourceTree
from livepath_audit.mutation.model import Counts, Edit, Run
from livepath_audit.mutation.processes import ForkServer, ProcessResult, Shell, run_shell
from livepath_audit.mutation.scratch import ScratchCopy
from livepath_audit.mutation.toolchains import narrowed
from livepath_audit.mutation.toolchains.python import is_plain_pytest
from livepath_audit.mutation.trial import Observation, Trial, Watch

_KILLED_BY_SIGNAL = 128
_PROGRAM_DIED = re.compile(r"process didn't exit successfully: .*\(signal: ")


class OutOfTime(Exception):
    """The time budget is spent."""


def _time_limit(baseline_seconds: float) -> float:
    return 5 * baseline_seconds + 5


class CommandRunner:
    """Owns the scratch copies and the baselines of one mutation run. Threads may share it."""

    def __init__(
        self, tree: SourceTree, folder: Path, start_in: str, timeout: float | None, commands: Sequence[str]
    ) -> None:
        self.cancel = threading.Event()
        # When the budget is spent, on the monotonic clock.
        self.deadline: float | None = None
        # What the baseline of each command is to trace. Fill it in before that runs.
        self.watches: dict[str, Watch] = defaultdict(Watch)
        self.tree = tree
        self._folder, self._start_in, self._timeout, self._commands = folder, start_in, timeout, commands
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._idle: dict[str, list[ScratchCopy]] = defaultdict(list)
        self._servers: dict[ScratchCopy, dict[str, ForkServer]] = {}
        self._baselines: dict[tuple[str | None, str], Observation] = {}
        self._baseline_locks: dict[tuple[str | None, str], threading.Lock] = defaultdict(threading.Lock)
        self._build_seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def scratch(self, builder: str, commands: Sequence[str]) -> Iterator[ScratchCopy]:
        """Lends a copy that only `builder` has built in, so no gate meets a binary that another left."""
        self._within_budget(None)
        with self._lock:
            idle = self._idle[builder or commands[0]] or self._idle[builder]
            scratch = max(idle, key=lambda each: commands[0] in self._servers[each], default=None)
            idle[:] = [each for each in idle if each is not scratch]
        try:
            scratch = scratch or ScratchCopy(
                self.tree, self._folder / str(next(self._numbers)), self._commands
            )
            servers = self._servers.setdefault(scratch, {})
            for command in set(servers) - set(commands):
                servers.pop(command).close()
            yield scratch
        except OSError as error:
            raise CannotCheck(f"the scratch copy failed: {error}") from error
        with self._lock:
            self._idle[builder or (commands[0] if scratch.has_installs else "")].append(scratch)

    def close(self) -> None:
        for servers in self._servers.values():
            while servers:
                servers.popitem()[1].close()

    def baseline(self, scratch: ScratchCopy, build: str | None, command: str) -> Observation:
        with self._lock:
            lock = self._baseline_locks[build, command]
        with lock:
            if (build, command) not in self._baselines:
                trial = Trial(watch=self.watches[command])
                if build is None and is_plain_pytest(command):
                    observed = self._forked_baseline(scratch, command, trial)
                else:
                    observed = self.run(scratch, build, command, trial)
                if (
                    not observed.passed
                    and not observed.run.timed_out
                    and (observed.can_fork or observed.events["probed"])
                ):
                    # The fork or the probes may be to blame.
                    observed = self.run(scratch, build, command, Trial(watch=Watch()))
                self.adopt_baseline(build, command, observed)
            return self._baselines[build, command]

    def adopt_baseline(self, build: str | None, command: str, observed: Observation) -> None:
        if observed.run.timed_out:
            raise UsageError(f"--timeout {self._timeout:g} is less than `{command}` takes with no mutation")
        self._baselines[build, command] = observed

    def _forked_baseline(self, scratch: ScratchCopy, command: str, trial: Trial) -> Observation:
        def run() -> ProcessResult:
            started = time.monotonic()
            if done := self._start_server(scratch, command, trial, self._within_budget(self._timeout)):
                return done
            left = self._timeout and max(0.01, self._timeout - (time.monotonic() - started))
            done = self._servers[scratch][command].run(self._within_budget(left))
            return replace(done, seconds=time.monotonic() - started)

        scratch.prepare(trial)
        observed = self._observe(scratch, command, trial, Run(), run)
        return replace(observed, can_fork=command in self._servers[scratch])

    def _start_server(
        self, scratch: ScratchCopy, command: str, trial: Trial, limit: float | None
    ) -> ProcessResult | None:
        """None if it has started, and otherwise how the command ran instead."""
        number = next(self._numbers)
        pipes = [scratch.folder / f"{name}{number}" for name in ("requests", "replies")]
        scratch.prepare(trial, pipes)
        text, folder, environment = (
            scratch.command(command),
            scratch.root / self._start_in,
            scratch.environment(False),
        )
        server = self._servers[scratch][command] = ForkServer(
            lambda: Shell(text, folder, environment, self.cancel), pipes
        )
        if done := server.wait_until_ready(limit):
            self._servers[scratch].pop(command).close()
        return done

    def run_forked(
        self, scratch: ScratchCopy, command: str, trial: Trial, baseline: Observation
    ) -> Observation | None:
        """Runs tests in a fork of a waiting pytest. None if that cannot stand for a run of the command."""
        limit = self._timeout or _time_limit(baseline.seconds)
        watch = Watch()
        watch.is_serial = self.watches[command].is_serial
        if command not in self._servers[scratch] and self._start_server(
            scratch, command, Trial(watch=watch), self._within_budget(limit)
        ):
            return None
        server = self._servers[scratch][command]
        # A test that runs first also pays for the fixtures and imports that another paid for in the baseline.
        slowest = max((each.seconds for each in baseline.ended.values()), default=0)

        def limit_of(test: str) -> float:
            own = _time_limit(slowest + baseline.ended[test].seconds) if test in baseline.ended else limit
            return self._within_budget(self._timeout or min(own, limit)) or limit

        scratch.prepare(replace(trial, edits=_padded(trial)), is_forked=True)
        done = server.run(self._within_budget(limit), limit_of)
        if not server.is_paused:
            scratch.restore_files()
        if not server.is_alive:
            self._servers[scratch].pop(command).close()
        self._check_budget(done)
        seen = Observation(Run(), "", done.seconds, scratch.events())
        if not seen.events["begun"]:
            return None
        outcomes = Counter(each.outcome for each in seen.ended.values())
        failing = sorted({each.test for each in seen.failures})
        tests = Counts(outcomes["passed"], len(failing), outcomes["skipped"])
        if done.status and not failing:
            return None
        return replace(seen, run=Run(None, done.status, done.status is None, tests, failing))

    def end_pause(self, scratch: ScratchCopy) -> bool:
        """Ends the fork that has waited since a failure, so that the next run is a new one. False if none."""
        paused = [server for server in self._servers[scratch].values() if server.is_paused]
        for server in paused:
            server.end_pause()
            scratch.restore_files()
        return bool(paused)

    def run(
        self,
        scratch: ScratchCopy,
        build: str | None,
        command: str,
        trial: Trial,
        baseline: Observation | None = None,
    ) -> Observation:
        """Runs the build and then the command. The baseline, if there is one yet, sets their time limits."""
        folder, run, rebuilt = scratch.root / self._start_in, Run(), False
        scratch.prepare(trial)
        if build is not None:
            if not (trial.is_switched and scratch.built == (build, trial.edits)):
                rebuilt, failure = self.build(scratch, build, trial.edits, is_timed=baseline is not None)
                if failure:
                    return Observation(
                        Run(failure.status), counts.plain(failure.output), 0, scratch.events(), rebuilt
                    )
                scratch.prepare(trial)  # what the build ran proves nothing about the command
            run.build_status = 0
        if trial.tests is not None and not (baseline and baseline.ended):
            command = narrowed(command, trial.tests) or command
        limit = self._within_budget(self._timeout or (_time_limit(baseline.seconds) if baseline else None))
        text, environment = scratch.command(command), scratch.environment(False)
        observed = self._observe(
            scratch, command, trial, run, lambda: run_shell(text, folder, environment, limit, self.cancel)
        )
        return replace(observed, rebuilt=observed.rebuilt or rebuilt)

    def build(
        self, scratch: ScratchCopy, build: str, edits: tuple[Edit, ...], is_timed: bool
    ) -> tuple[bool, ProcessResult | None]:
        """Builds the files as they are. Returns whether a binary changed, and the result if it failed."""
        limit = self._within_budget(60 + _time_limit(self._build_seconds[build]) if is_timed else None)
        before, folder = scratch.stamps(), scratch.root / self._start_in
        built = run_shell(scratch.command(build), folder, scratch.environment(True), limit, self.cancel)
        self._check_budget(built)
        if not is_timed:
            self._build_seconds[build] = max(self._build_seconds[build], built.seconds)
        rebuilt = any(
            scratch.is_binary(path) for path, _ in scratch.keep_current_files().items() - before.items()
        )
        scratch.built = (build, edits) if built.status == 0 else None
        return rebuilt, None if built.status == 0 else built

    def _observe(
        self, scratch: ScratchCopy, command: str, trial: Trial, run: Run, start: Callable[[], ProcessResult]
    ) -> Observation:
        folder = scratch.root / self._start_in
        named = _xml_named_by(scratch.command(command), folder)
        done = start()
        self._check_budget(done)
        output = counts.plain(done.output).replace(f"{scratch.root}/", "")
        written = {scratch.root / path for path in scratch.changed_files() if path.endswith(".xml")}
        written |= {
            file for file, _ in _xml_named_by(scratch.command(command), folder).items() - named.items()
        }
        reported, reported_failing = counts.read_junit(sorted(written))
        events = scratch.events()
        used = [self._in_tree(scratch, events[kind]) for kind in ("ran", "read")]
        observed = Observation(
            run,
            output,
            done.seconds,
            events,
            bool(scratch.restore_files()),
            used[0],
            used[1],
            trial.tests is not None,
        )
        run.exit_status, run.timed_out = done.status, done.status is None
        run.tests = counts.read_counts(output) or reported
        if done.status:
            recorded = sorted({each.test for each in observed.failures})
            run.failing_tests = counts.failing_tests(output) or reported_failing or recorded
            # A test that kills its program is counted by no summary.
            if run.tests and (recorded or done.status > _KILLED_BY_SIGNAL or _PROGRAM_DIED.search(output)):
                run.tests.failed = max(1, run.tests.failed)
        return observed

    def _in_tree(self, scratch: ScratchCopy, paths: set[str]) -> frozenset[str]:
        ours = frozenset(path.removeprefix(f"{scratch.root}/") for path in paths)
        return ours.intersection(self.tree.files)

    def _within_budget(self, limit: float | None) -> float | None:
        if self.deadline is None:
            return limit
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return min(limit or left, left)

    def _check_budget(self, done: ProcessResult) -> None:
        if done.status is None:
            self._within_budget(None)


def _padded(trial: Trial) -> tuple[Edit, ...]:
    """A swapped function keeps its length, since the loaded code after it still has its old line numbers."""
    excerpt = trial.mutant and trial.mutant.excerpt
    if not (excerpt and excerpt.shrunk_by and trial.edits):
        return trial.edits
    lines = (trial.edits[0].after or b"").splitlines(keepends=True)
    lines.insert(excerpt.last_line - excerpt.shrunk_by, b"\n" * excerpt.shrunk_by)
    return (replace(trial.edits[0], after=b"".join(lines)),)


def _xml_named_by(command: str, folder: Path) -> dict[Path, int]:
    """The reports that a command names, which may be outside the copy, and when each was written."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    files = {folder / word.rpartition("=")[2].rpartition(":")[2] for word in words if word.endswith(".xml")}
    return {file: file.stat().st_mtime_ns for file in files if os.path.isfile(file)}
