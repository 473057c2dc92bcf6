"""Rank 0's hold on the workers. The first failure of any of them ends them all."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

from livepath.config import EngineSettings
from livepath.errors import RankError
from livepath.parallel.board import Board
from livepath.parallel.handshake import Authenticator
from livepath.parallel.link import Link, Message
from livepath.parallel.network import LOOPBACK, admit, authenticator, listen
from livepath.parallel.process import WorkerProcess

_log = logging.getLogger(__name__)
_SECONDS_TO_LEARN_WHY = 2


class Crew:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._links: dict[int, Link] = {}
        self._processes: dict[int, WorkerProcess] = {}
        self._changing = threading.RLock()
        self._ended = threading.Event()
        self._owner = os.getpid()
        self.on_end: Callable[[], None] = lambda: None
        self.board = Board()
        self.address = LOOPBACK
        self.failure: str | None = None
        self.logs_failure = False  # until the model has loaded, whoever loads it reports one

    def assemble(self, model: str) -> None:
        settings = self._settings
        if settings.nnodes == 1:
            self._start_local(model)
            return
        with listen(settings.master_addr, settings.master_port) as listener:
            self.address = listener.getsockname()[0]
            self._start_local(model)
            with authenticator(listener, settings) as callers:
                self._await_remote(callers)

    def tell(self, message: Message) -> None:
        self.check()
        for link in self._links.values():
            link.send(message)

    def post(self, entries: dict[str, str]) -> None:
        """On every rank's board."""
        for link in list(self._links.values()):
            link.send({"entries": entries})
        self.board.add(entries)

    def hear(self) -> dict[int, Message]:
        """The next message of each worker, by rank."""
        messages = {rank: self._links[rank].receive() or {} for rank in sorted(self._links)}
        self.check()
        return messages

    def check(self) -> None:
        if self.failure is not None:
            raise RankError(self.failure)

    def blame(self, error: Exception) -> RankError:
        """A collective knows only that it failed. A link will soon say which rank did, and why."""
        self._ended.wait(_SECONDS_TO_LEARN_WHY)
        self.end(f"The ranks could not exchange a result within --distributed-timeout-seconds: {error}")
        return RankError(self.failure)

    def end(self, error: str | None = None) -> None:
        if os.getpid() != self._owner:  # a fork of this process is ending
            return
        with self._changing:
            if self.failure is not None:
                return
            self.failure = error or "The ranks have been shut down."
            if error and self.logs_failure:
                _log.error("%s The model cannot run until it is started again.", error)
            # Killing frees any collective that waits for a stopped process.
            for process in self._processes.values():
                process.kill()
            for link in self._links.values():
                link.close(error)
            self._ended.set()
            self.board.close()
        self.on_end()

    def _start_local(self, model: str) -> None:
        for rank in range(1, self._settings.ranks_per_node):
            ours, theirs = socket.socketpair()
            with self._changing:
                self.check()
                self._processes[rank] = WorkerProcess(model, self._settings, rank, self.address, theirs)
                self._add(rank, ours)

    def _await_remote(self, callers: Authenticator) -> None:
        settings, seconds = self._settings, self._settings.distributed_join_seconds
        _log.info("Waiting for the other nodes at %s, port %d", self.address, settings.master_port)
        deadline = time.monotonic() + seconds
        while missing := set(range(1, settings.tensor_parallel_size)) - self._links.keys():
            self.check()
            if time.monotonic() > deadline:
                raise RankError(
                    f"Node {min(missing) // settings.ranks_per_node} did not join within {seconds} seconds "
                    "(--distributed-join-seconds). Start it with --node-rank and --headless."
                )
            if admitted := admit(callers, settings, missing):
                self._add(*admitted)

    def _add(self, rank: int, connection: socket.socket) -> None:
        seconds = self._settings.distributed_timeout_seconds
        with self._changing:
            link = Link(connection, seconds, self.post, partial(self._lose, rank))
            self._links[rank] = link
            if self.failure is not None:
                link.close(self.failure)

    def _lose(self, rank: int, last: Message) -> None:
        if "lost" not in last:
            self.end(f"Rank {rank} failed: {last['end']}")
        elif self.failure is None:
            fate = self._processes[rank].fate() if rank in self._processes else None
            self.end(f"Rank {rank} was lost: {fate or last['lost']}.")
