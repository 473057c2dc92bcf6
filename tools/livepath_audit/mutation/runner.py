"""Runs builds and commands in scratch copies, and remembers each baseline so that it runs once."""

import itertools
import os
import shlex
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.errors import CannotCheck
from livepath_audit.mutation import counts
from livepath_audit.mutation.copying import SourceTree
from livepath_audit.mutation.model import Run
from livepath_audit.mutation.processes import run_shell
from livepath_audit.mutation.scratch import ScratchCopy


@dataclass(frozen=True)
class Observation:
    """One run of a build and a command, with its output, the hook's events and the files it imported."""

    run: Run
    output: str
    seconds: float
    events: Mapping[str, set[str]]
    rebuilt: bool
    imported: frozenset[str]

    @property
    def passed(self) -> bool:
        return self.run.exit_status == 0

    @property
    def build_failed(self) -> bool:
        return self.run.exit_status is None and not self.run.timed_out


def _time_limit(baseline_seconds: float) -> float:
    return 5 * baseline_seconds + 5


class CommandRunner:
    """Owns the scratch copies and the baselines of one mutation run. Threads may share it."""

    def __init__(self, tree: SourceTree, folder: Path, start_in: str, timeout: float | None) -> None:
        self.cancel = threading.Event()
        self._tree = tree
        self._folder = folder
        self._start_in = start_in
        self._timeout = timeout
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._idle: dict[str, list[ScratchCopy]] = defaultdict(list)
        self._baselines: dict[tuple[str | None, str], Observation] = {}
        self._baseline_locks: dict[tuple[str | None, str], threading.Lock] = defaultdict(threading.Lock)
        self._build_seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def scratch(self, builder: str) -> Iterator[ScratchCopy]:
        """Lends a copy that only `builder` has built in, so no gate meets a binary that another left."""
        with self._lock:
            scratch = self._idle[builder].pop() if self._idle[builder] else None
        try:
            scratch = scratch or ScratchCopy(self._tree, self._folder / str(next(self._numbers)))
            yield scratch
        except OSError as error:
            raise CannotCheck(f"the scratch copy failed: {error}") from error
        with self._lock:
            self._idle[builder].append(scratch)

    def baseline(self, scratch: ScratchCopy, build: str | None, command: str) -> Observation:
        with self._lock:
            lock = self._baseline_locks[build, command]
        with lock:
            if (build, command) not in self._baselines:
                self._baselines[build, command] = self._run(scratch, build, command, None, None)
            return self._baselines[build, command]

    def run(
        self, scratch: ScratchCopy, build: str | None, command: str, baseline: Observation
    ) -> Observation:
        build_limit = 60 + _time_limit(self._build_seconds[build or ""])
        return self._run(scratch, build, command, build_limit, self._timeout or _time_limit(baseline.seconds))

    def _run(
        self,
        scratch: ScratchCopy,
        build: str | None,
        command: str,
        build_limit: float | None,
        limit: float | None,
    ) -> Observation:
        folder, run, rebuilt = scratch.root / self._start_in, Run(), False
        scratch.reset_events()
        if build is not None:
            before = scratch.stamps()
            built = run_shell(
                scratch.command(build), folder, scratch.environment(True), build_limit, self.cancel
            )
            if build_limit is None:
                self._build_seconds[build] = max(self._build_seconds[build], built.seconds)
            rebuilt = any(scratch.is_binary(path) for path, _ in scratch.stamps().items() - before.items())
            scratch.keep_current_files()
            run.build_status = built.status
            if built.status != 0:
                return Observation(run, counts.plain(built.output), 0, scratch.events(), rebuilt, frozenset())
            scratch.reset_events()  # what the build ran proves nothing about the command

        named = _xml_named_by(scratch.command(command), folder)
        before = scratch.stamps()
        done = run_shell(scratch.command(command), folder, scratch.environment(False), limit, self.cancel)
        output = counts.plain(done.output).replace(f"{scratch.root}/", "")
        written = {
            scratch.root / path
            for path, _ in scratch.stamps().items() - before.items()
            if path.endswith(".xml")
        }
        written |= {
            file for file, _ in _xml_named_by(scratch.command(command), folder).items() - named.items()
        }
        reported, reported_failing = counts.read_junit(sorted(written))
        run.exit_status, run.timed_out = done.status, done.status is None
        run.tests = counts.read_counts(output) or reported
        if done.status != 0:
            run.failing_tests = counts.failing_tests(output) or reported_failing
        rebuilt |= bool(scratch.restore_files())
        events = scratch.events()
        ours = (Path(path) for path in events["ran"] if path.startswith(f"{scratch.root}/"))
        imported = frozenset(file.relative_to(scratch.root).as_posix() for file in ours) & set(
            self._tree.files
        )
        return Observation(run, output, done.seconds, events, rebuilt, imported)


def _xml_named_by(command: str, folder: Path) -> dict[Path, int]:
    """The reports that a command names, which may be outside the copy, and when each was written."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    files = {folder / word.rpartition("=")[2].rpartition(":")[2] for word in words if word.endswith(".xml")}
    return {file: file.stat().st_mtime_ns for file in files if os.path.isfile(file)}
