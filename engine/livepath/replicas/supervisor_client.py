"""The proxy's client for the supervisor process: starts it, receives its reports, and stops it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import IO

from livepath.errors import LivepathError
from livepath.replicas.isolation import clean_up, make_scratch, ray_environment
from livepath.replicas.messages import DeploymentSpec, StatusReport

_PROGRAM = "from livepath.replicas.supervisor import main; main()"
_SECONDS_TO_STOP = 60
_LOG_TAIL_BYTES = 2000


class SupervisorClient:
    def __init__(self, channel: socket.socket, output: IO[bytes]) -> None:
        self._socket = channel
        self._connection = Connection(os.dup(channel.fileno()))
        self._output = output

    def fileno(self) -> int:
        return self._socket.fileno()

    def deploy(self, spec: DeploymentSpec) -> None:
        with suppress(OSError):  # `receive` says why
            self._connection.send(spec)

    def receive(self) -> StatusReport:
        try:
            message: StatusReport | str = self._connection.recv()
        except (EOFError, OSError):
            size = os.fstat(self._output.fileno()).st_size
            tail = os.pread(self._output.fileno(), _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES))
            message = f"The process that runs Ray has stopped.\n{tail.decode(errors='replace')}".strip()
        if isinstance(message, str):
            raise LivepathError(message)
        return message

    def last_reports(self) -> Iterator[StatusReport]:
        """Tells the supervisor to stop, and yields its remaining reports until it has."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        with suppress(EOFError, OSError):
            self._socket.shutdown(socket.SHUT_WR)
            while self._connection.poll(max(0, deadline - time.monotonic())):
                if isinstance(message := self._connection.recv(), StatusReport):
                    yield message


@contextmanager
def started_supervisor(is_local: bool) -> Iterator[SupervisorClient]:
    ours, theirs = socket.socketpair()
    scratch = make_scratch()
    with ours, tempfile.TemporaryFile() as output:
        with theirs:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), scratch],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=ray_environment(scratch, is_local),
                start_new_session=True,  # so that Ctrl-C reaches only the proxy, which drains first
            )
        link = SupervisorClient(ours, output)
        try:
            yield link
        finally:
            try:
                if not is_local:  # a cluster must delete the application; a local Ray is simply killed
                    list(link.last_reports())
            finally:
                clean_up(supervisor.pid, scratch)
                supervisor.wait()
