"""Runs templates and tries out grammars in child processes.

Both are untrusted programs. A single expression in either can take hours, exhaust memory or overflow
the stack, and only a process can be stopped in the middle of one.
"""

import json
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

from livepath.errors import GenerationError
from livepath.inputs import sandbox_worker

_MAX_WORKERS = 4


class JobFailed(Exception):
    """A template or grammar failed, or went over its limit of time or memory."""

    pass


class Sandbox:
    """A pool of worker processes, which start when first needed and are kept. Any thread may call it."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._places = threading.Semaphore(_MAX_WORKERS)

    def run(self, job: str, seconds: float, **arguments: Any) -> str:
        """The result of one of `sandbox_worker.JOBS`, given that much processor time."""
        try:
            request = json.dumps([job, seconds, arguments]).encode() + b"\n"
        except (TypeError, ValueError, RecursionError) as error:
            raise JobFailed(f"its input is not JSON: {error}") from error
        with self._places:
            worker = self._living_worker()
            succeeded, result = worker.ask(request, seconds)
            self._idle.append(worker)
        if not succeeded:
            raise JobFailed(result)
        return str(result)

    def _living_worker(self) -> "_Worker":
        with suppress(IndexError):
            while True:
                if (worker := self._idle.pop()).process.poll() is None:
                    return worker
        return _Worker()


class _Worker:
    def __init__(self) -> None:
        try:
            # As a script it need not import the engine, and in its own session Ctrl-C does not reach it.
            self.process = subprocess.Popen(
                [sys.executable, "-P", sandbox_worker.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise GenerationError(f"Cannot start a process for templates and grammars: {error}") from error
        weakref.finalize(self, _stop, self.process)

    def ask(self, request: bytes, seconds: float) -> Any:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(request)
            self.process.stdin.flush()
        reply = self.process.stdout.readline()
        if reply.endswith(b"\n"):
            return json.loads(reply)
        status = self.process.wait()
        if status >= 0:
            raise GenerationError(f"The process for templates and grammars ended with status {status}.")
        if status == -signal.SIGPROF:
            raise JobFailed(f"it took more than {seconds:g} seconds")
        raise JobFailed("it is nested too deeply, or needs too much memory")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:  # leaving it closes the pipes and waits
        pass
