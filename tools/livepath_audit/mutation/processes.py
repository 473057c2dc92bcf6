"""Running shell commands so that nothing they start outlives them, or the audit."""

import os
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_SUPERVISOR = [sys.executable, "-I", "-S", "-B", str(Path(__file__).parent / "child" / "supervisor.py")]
_KEPT_OUTPUT = 4 << 20


class Cancelled(Exception):
    pass


@dataclass(frozen=True)
class ProcessResult:
    status: int | None  # None if it ran past its limit
    output: str  # the end of stdout and stderr together
    seconds: float


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A temporary folder that is removed even if this process is killed."""
    folder = Path(tempfile.mkdtemp(prefix="audit-mutate-")).resolve()
    quiet = subprocess.DEVNULL
    sweep = [*_SUPERVISOR, "sweep", str(folder)]
    with subprocess.Popen(sweep, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield folder


def run_shell(
    command: str, folder: Path, environment: Mapping[str, str], limit: float | None, cancel: threading.Event
) -> ProcessResult:
    started = time.monotonic()
    output, timed_out = bytearray(), False
    with subprocess.Popen(
        [*_SUPERVISOR, "run", command],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        pipe = process.stdout.fileno()
        while not (timed_out := limit is not None and time.monotonic() - started > limit):
            if cancel.is_set():
                raise Cancelled
            if select.select([pipe], [], [], 0.1)[0]:
                if not (chunk := os.read(pipe, 1 << 16)):
                    break
                output += chunk
                del output[:-_KEPT_OUTPUT]
            elif process.poll() is not None:
                break
        if not timed_out:
            process.wait()
    return ProcessResult(
        None if timed_out else process.returncode, output.decode(errors="replace"), time.monotonic() - started
    )
