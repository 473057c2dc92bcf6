"""Rank 0's connections to the workers. When any worker fails, all of them are shut down."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

from livepath.config import EngineSettings
from livepath.errors import RankError
from livepath.parallel.channel import Channel, Message
from livepath.parallel.handshake import Authenticator
from livepath.parallel.network import LOOPBACK, admit, authenticator, listen
from livepath.parallel.process import WorkerProcess
from livepath.parallel.rendezvous import RendezvousStore

_log = logging.getLogger(__name__)
_SECONDS_TO_WAIT_FOR_CAUSE = 2


class WorkerPool:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._channels: dict[int, Channel] = {}
        self._processes: dict[int, WorkerProcess] = {}
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._owner = os.getpid()
        self.on_end: Callable[[], None] = lambda: None
        self.rendezvous = RendezvousStore()
        self.address = LOOPBACK
        self.failure: str | None = None
        self.logs_failure = False  # until the model has loaded, whoever loads it reports one

    def start(self, model: str) -> None:
        """Starts this node's workers, and waits for those of the other nodes to join."""
        settings = self._settings
        if settings.nnodes == 1:
            self._start_local(model)
            return
        with listen(settings.master_addr, settings.master_port) as listener:
            self.address = listener.getsockname()[0]
            self._start_local(model)
            with authenticator(listener, settings) as clients:
                self._await_remote(clients)

    def broadcast(self, message: Message) -> None:
        self.check_alive()
        for channel in self._channels.values():
            channel.send(message)

    def publish(self, entries: dict[str, str]) -> None:
        """Adds entries to every rank's rendezvous store."""
        for channel in list(self._channels.values()):
            channel.send({"entries": entries})
        self.rendezvous.add(entries)

    def receive_all(self) -> dict[int, Message]:
        """Waits for the next message of each worker, and returns them by rank."""
        messages = {rank: self._channels[rank].receive() or {} for rank in sorted(self._channels)}
        self.check_alive()
        return messages

    def check_alive(self) -> None:
        if self.failure is not None:
            raise RankError(self.failure)

    def explain_failure(self, error: Exception) -> RankError:
        """Turns a failed collective into an error. It waits briefly for a channel to report the cause."""
        self._ended.wait(_SECONDS_TO_WAIT_FOR_CAUSE)
        self.shut_down(f"The ranks could not exchange a result within --distributed-timeout-seconds: {error}")
        return RankError(self.failure)

    def shut_down(self, error: str | None = None) -> None:
        if os.getpid() != self._owner:  # a fork of this process is ending
            return
        with self._lock:
            if self.failure is not None:
                return
            self.failure = error or "The ranks have been shut down."
            if error and self.logs_failure:
                _log.error("%s The model cannot run until it is started again.", error)
            # Killing frees any collective that waits for a stopped process.
            for process in self._processes.values():
                process.kill()
            for channel in self._channels.values():
                channel.close(error)
            self._ended.set()
            self.rendezvous.close()
        self.on_end()

    def _start_local(self, model: str) -> None:
        for rank in range(1, self._settings.ranks_per_node):
            ours, theirs = socket.socketpair()
            with self._lock:
                self.check_alive()
                self._processes[rank] = WorkerProcess(model, self._settings, rank, self.address, theirs)
                self._add(rank, ours)

    def _await_remote(self, clients: Authenticator) -> None:
        settings, seconds = self._settings, self._settings.distributed_join_seconds
        _log.info("Waiting for the other nodes at %s, port %d", self.address, settings.master_port)
        deadline = time.monotonic() + seconds
        while missing := set(range(1, settings.tensor_parallel_size)) - self._channels.keys():
            self.check_alive()
            if time.monotonic() > deadline:
                raise RankError(
                    f"Node {min(missing) // settings.ranks_per_node} did not join within {seconds} seconds "
                    "(--distributed-join-seconds). Start it with --node-rank and --headless."
                )
            if admitted := admit(clients, settings, missing):
                self._add(*admitted)

    def _add(self, rank: int, connection: socket.socket) -> None:
        seconds = self._settings.distributed_timeout_seconds
        with self._lock:
            channel = Channel(connection, seconds, self.publish, partial(self._on_worker_lost, rank))
            self._channels[rank] = channel
            if self.failure is not None:
                channel.close(self.failure)

    def _on_worker_lost(self, rank: int, last: Message) -> None:
        if "lost" not in last:
            self.shut_down(f"Rank {rank} failed: {last['end']}")
        elif self.failure is None:
            fate = self._processes[rank].exit_reason() if rank in self._processes else None
            self.shut_down(f"Rank {rank} was lost: {fate or last['lost']}.")
