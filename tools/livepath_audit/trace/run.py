"""Running a command under the recorder, and the file format of the result."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.project.text import read_named


class Function(NamedTuple):
    """A function that ran."""

    path: str
    # The line of its first decorator, if it has any.
    line: int
    name: str


@dataclass
class Trace:
    functions: list[Function]
    # (caller, callee) as indices into `functions`. The caller is -1 at the bottom of a stack.
    calls: list[tuple[int, int]]

    def to_json(self) -> str:
        functions = [function._asdict() for function in self.functions]
        return json.dumps({"schema": 1, "functions": functions, "calls": self.calls}) + "\n"


def read_trace(file: Path) -> Trace:
    try:
        document = json.loads(read_named(file, f"--observed {file}"))
        functions = [Function(str(f["path"]), int(f["line"]), str(f["name"])) for f in document["functions"]]
        calls = [(int(caller), int(callee)) for caller, callee in document["calls"]]
        if not all(
            -1 <= caller < len(functions) and 0 <= callee < len(functions) for caller, callee in calls
        ):
            raise ValueError("a call names no function")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"--observed {file} is not a file that `audit trace` wrote ({cause})") from error
    return Trace(functions, calls)


def record(command: Sequence[str], stdout: int | None) -> tuple[Trace, int]:
    """The trace and the command's exit status."""
    with tempfile.TemporaryDirectory(prefix="audit-trace-", ignore_cleanup_errors=True) as folder:
        shutil.copy(Path(__file__).with_name("recorder.py"), Path(folder, "sitecustomize.py"))
        search_path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        environment = {**os.environ, "PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}
        try:
            process = subprocess.Popen(command, env=environment, stdout=stdout)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}") from error
        status = _wait(process)
        logs = [log.read_text("utf-8", "surrogateescape") for log in Path(folder).glob("*.log")]
    trace = _merged({row for log in logs for row in log.split("\n")})
    if not trace.functions:
        cause = (
            "no Python file ran"
            if logs
            else "it started no Python, or one that ignores PYTHONPATH (-I, -E, -S)"
        )
        raise CannotCheck(f"nothing was recorded from {command[0]!r}: {cause}")
    return trace, status


def _wait(process: subprocess.Popen[bytes]) -> int:
    """Outlive the signal that stops a server, and pass it on, so that its trace is still written."""
    stops = (signal.SIGINT, signal.SIGTERM)

    def forward(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _in_foreground():  # A terminal has told the child already.
            process.send_signal(number)

    previous = [signal.signal(number, forward) for number in stops]
    try:
        return process.wait()
    finally:
        for number, handler in zip(stops, previous, strict=True):
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except (OSError, AttributeError):
        return False


def _merged(rows: set[str]) -> Trace:
    """One trace from the rows of every process: a callee, and then its caller if it has one."""
    here = Path.cwd().resolve()
    paths: dict[str, str] = {}

    def function(path: str, line: str, name: str) -> Function:
        if path not in paths:
            real = Path(path).resolve()
            paths[path] = (real.relative_to(here) if real.is_relative_to(here) else real).as_posix()
        return Function(paths[path], int(line), name)

    pairs = set()
    for row in rows:
        parts = row.split("\0")
        if len(parts) in (4, 6):
            pairs.add((function(*parts[3:]) if len(parts) == 6 else None, function(*parts[:3])))
    functions = sorted({each for pair in pairs for each in pair if each})
    number = {each: position for position, each in enumerate(functions)}
    return Trace(functions, sorted((number[a] if a else -1, number[b]) for a, b in pairs))
