"""The front's side of the keeper: starts it, hears from it, and sees it out."""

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
from livepath.replicas.footprint import clear_up, make_scratch, ray_environment
from livepath.replicas.messages import Order, Roll

_PROGRAM = "from livepath.replicas.keeper import main; main()"
_SECONDS_TO_LEAVE = 60
_LOG_TAIL_BYTES = 2000


class KeeperLink:
    def __init__(self, line: socket.socket, output: IO[bytes]) -> None:
        self._line = line
        self._connection = Connection(os.dup(line.fileno()))
        self._output = output

    def fileno(self) -> int:
        return self._line.fileno()

    def deploy(self, order: Order) -> None:
        with suppress(OSError):  # `receive` says why
            self._connection.send(order)

    def receive(self) -> Roll:
        try:
            news: Roll | str = self._connection.recv()
        except (EOFError, OSError):
            size = os.fstat(self._output.fileno()).st_size
            tail = os.pread(self._output.fileno(), _LOG_TAIL_BYTES, max(0, size - _LOG_TAIL_BYTES))
            news = f"The process that runs Ray has stopped.\n{tail.decode(errors='replace')}".strip()
        if isinstance(news, str):
            raise LivepathError(news)
        return news

    def last_rolls(self) -> Iterator[Roll]:
        """Tells the keeper to leave, and lasts until it has."""
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        with suppress(EOFError, OSError):
            self._line.shutdown(socket.SHUT_WR)
            while self._connection.poll(max(0, deadline - time.monotonic())):
                if isinstance(news := self._connection.recv(), Roll):
                    yield news


@contextmanager
def started_keeper(is_local: bool) -> Iterator[KeeperLink]:
    ours, theirs = socket.socketpair()
    scratch = make_scratch()
    with ours, tempfile.TemporaryFile() as output:
        with theirs:
            keeper = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), scratch],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=ray_environment(scratch, is_local),
                start_new_session=True,  # so that Ctrl-C reaches only the front, which drains first
            )
        link = KeeperLink(ours, output)
        try:
            yield link
        finally:
            try:
                if not is_local:  # a cluster has to be told; a Ray of our own can simply go
                    list(link.last_rolls())
            finally:
                clear_up(keeper.pid, scratch)
                keeper.wait()
