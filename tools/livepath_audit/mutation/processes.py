"""Running shell commands so that nothing they start outlives them, or the audit."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.errors import CannotCheck
from livepath_audit.mutation.child.forking import AGAIN, END, FORK

_SUPERVISOR = [sys.executable, "-I", "-S", "-B", str(Path(__file__).parent / "child" / "supervisor.py")]
_KEPT_OUTPUT = 4 << 20
# How many seconds a killed process may take to go.
_PATIENCE = 30


class Cancelled(Exception):
    pass


@dataclass(frozen=True)
class ProcessResult:
    status: int | None  # None if it ran past its limit
    output: str  # the end of stdout and stderr together
    seconds: float


@contextmanager
def temporary_folder(tree: Path) -> Iterator[Path]:
    """A temporary folder outside the tree, which is removed even if this process is killed.

    Inside it, a test runner or a build would find the tree's own settings in the folders above the copy.
    """
    places = (Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp"))
    place = next((e for e in places if not e.is_relative_to(tree) and os.access(e, os.W_OK)), None)
    if place is None:
        raise CannotCheck("there is no temporary folder outside the tree; set TMPDIR to one")
    folder = Path(tempfile.mkdtemp(prefix="audit-mutate-", dir=place))
    quiet = subprocess.DEVNULL
    sweep = [*_SUPERVISOR, "sweep", str(folder)]
    with subprocess.Popen(sweep, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield folder


class Shell:
    """A running command. Closing it ends everything that it started."""

    def __init__(
        self, command: str, folder: Path, environment: Mapping[str, str], cancel: threading.Event
    ) -> None:
        self._cancel, self._output = cancel, bytearray()
        self._process = subprocess.Popen(
            [*_SUPERVISOR, "run", command],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def wait(self, limit: float | None, *others: int) -> bool:
        """Collects output until the command ends, or one of the others can be read. False on a timeout."""
        assert self._process.stdout is not None
        pipe, started = self._process.stdout.fileno(), time.monotonic()
        while limit is None or time.monotonic() - started < limit:
            if self._cancel.is_set():
                raise Cancelled
            ready = select.select([pipe, *others], [], [], 0.1)[0]
            if pipe in ready and (chunk := os.read(pipe, 1 << 16)):
                self._output += chunk
                del self._output[:-_KEPT_OUTPUT]
            elif ready and pipe not in ready:
                return True
            elif ready or self._process.poll() is not None:
                self._process.wait()
                return True
        return False

    def take_output(self) -> str:
        output, self._output = self._output, bytearray()
        return output.decode(errors="replace")

    def close(self) -> None:
        self._process.__exit__(None, None, None)


def run_shell(
    command: str, folder: Path, environment: Mapping[str, str], limit: float | None, cancel: threading.Event
) -> ProcessResult:
    started = time.monotonic()
    with closing(Shell(command, folder, environment, cancel)) as shell:
        shell.wait(limit)
        return ProcessResult(shell.status, shell.take_output(), time.monotonic() - started)


class ForkServer:
    """A pytest that waits after collection, and forks for each run. `child/forking.py` is its other end."""

    def __init__(self, shell: Callable[[], Shell], pipes: Sequence[Path]) -> None:
        for pipe in pipes:
            os.mkfifo(pipe)
        self._requests, self._replies = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self._unread, self._child = b"", 0
        # Whether the last fork is waiting after a failure, so that the next run is in that process too.
        self.is_paused = False
        self._shell = shell()

    def wait_until_ready(self, limit: float | None) -> ProcessResult | None:
        """None if it is ready. A pytest that cannot be forked runs as usual, and this is its result."""
        started = time.monotonic()
        if self._next_reply(limit):
            return None
        return ProcessResult(self._shell.status, self._shell.take_output(), time.monotonic() - started)

    def run(self, limit: float | None, limit_of: Callable[[str], float] | None = None) -> ProcessResult:
        """One run of the current plan. `limit_of` gives each test a time limit of its own."""
        return self._exchange(AGAIN if self.is_paused else FORK, limit, limit_of)

    def end_pause(self) -> None:
        """Lets a fork that has kept its fixtures tear them down."""
        if self.is_paused:
            self._exchange(END, _PATIENCE, None)

    def _exchange(
        self, request: bytes, limit: float | None, limit_of: Callable[[str], float] | None
    ) -> ProcessResult:
        started, status, self.is_paused = time.monotonic(), None, False
        self._child = 0 if request == FORK else self._child
        os.write(self._requests, request)
        while reply := self._next_reply(limit):
            kind, _, value = reply.partition(" ")
            if kind in ("exit", "paused"):
                status, self.is_paused = int(value), kind == "paused"
                break
            self._child = int(value) if kind == "pid" else self._child
            limit = limit_of(value) if kind == "test" and limit_of else limit
        if status is None and self._child:
            with suppress(ProcessLookupError):
                os.killpg(self._child, signal.SIGKILL)
            while not (self._next_reply(_PATIENCE) or "exit").startswith("exit"):
                pass
        status = self._shell.status if status is None else status
        return ProcessResult(status, self._shell.take_output(), time.monotonic() - started)

    @property
    def is_alive(self) -> bool:
        return self._shell.status is None

    def _next_reply(self, limit: float | None) -> str:
        """Empty if the command has ended, or the time has run out."""
        while b"\n" not in self._unread:
            if not self._shell.wait(limit, self._replies) or not self.is_alive:
                return ""
            self._unread += os.read(self._replies, 1 << 16)
        reply, _, self._unread = self._unread.partition(b"\n")
        return reply.decode(errors="replace")

    def close(self) -> None:
        self._shell.close()
        os.close(self._requests)
        os.close(self._replies)
