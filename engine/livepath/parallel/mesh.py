"""Carries tensors between CPU ranks on several hosts, over one authenticated connection for each pair.

gloo does this on one host. It cannot check who connects, and it listens for as long as the group lives. Here
each rank stops listening as soon as the ranks after it have proved themselves.
"""

import select
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import torch
from torch import Tensor

from livepath.config import EngineSettings
from livepath.errors import RankError
from livepath.parallel.backends import Publish
from livepath.parallel.channel import read, write
from livepath.parallel.handshake import Authenticator
from livepath.parallel.network import connect_with_retries, listen
from livepath.parallel.rendezvous import RendezvousStore

_SECONDS_BETWEEN_CHECKS = 0.25


class SocketMesh:
    """A connection to every other rank. `check` raises if a rank is known to be lost, which ends any wait."""

    def __init__(self, rank: int, settings: EngineSettings, check: Callable[[], None]) -> None:
        self._rank = rank
        self._settings = settings
        self._seconds = settings.distributed_timeout_seconds
        self._check = check
        self._peers: dict[int, socket.socket] = {}

    def connect(self, address: str, rendezvous: RendezvousStore, publish: Publish) -> None:
        """Connects to the lower ranks, and accepts connections from the higher ones."""
        secret, own = self._settings.group_secret(), f"rank {self._rank}"
        with listen(address, 0) as listener, Authenticator(listener, secret, own) as clients:
            publish({own: f"{address} {listener.getsockname()[1]}"})
            for other in range(self._rank):
                host, port = rendezvous.wait_for(f"rank {other}").split()
                self._peers[other] = connect_with_retries(
                    (host, int(port)), secret, f"rank {other}", self._seconds
                )
                write(self._peers[other], {"rank": self._rank})
            deadline = time.monotonic() + self._seconds
            while len(self._peers) < self._settings.tensor_parallel_size - 1:
                self._check()
                if time.monotonic() > deadline:
                    raise RankError(f"Not every rank could reach {own} at {address}.")
                if accepted := clients.accept(_SECONDS_BETWEEN_CHECKS):
                    self._peers[read(accepted[0], self._seconds)["rank"]] = accepted[0]
        for connection in self._peers.values():
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(False)

    def exchange(self, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> None:
        """Sends and receives together, since two ranks that each sent first could wait for each other."""
        unsent, unfilled = self._bytes_of(sent), self._bytes_of(received)
        while True:
            _advance(unsent, socket.socket.send)
            _advance(unfilled, socket.socket.recv_into)
            if not (unsent or unfilled):
                return
            poll = select.poll()
            for peer in unsent | unfilled:
                poll.register(peer, select.POLLOUT * (peer in unsent) | select.POLLIN * (peer in unfilled))
            self._wait(poll)

    def _wait(self, poll: "select.poll") -> None:
        for _ in range(round(self._seconds / _SECONDS_BETWEEN_CHECKS)):
            if poll.poll(1000 * _SECONDS_BETWEEN_CHECKS):
                return
            self._check()
        raise TimeoutError(f"nothing arrived for {self._seconds} seconds")

    def _bytes_of(self, tensors: Mapping[int, Tensor]) -> dict[socket.socket, memoryview]:
        """Returns views of the tensors' memory, which must be contiguous."""
        return {
            self._peers[rank]: tensor.view(-1).view(torch.uint8).numpy().data
            for rank, tensor in tensors.items()
            if tensor.numel()
        }


def _advance(left: dict[socket.socket, memoryview], move: Callable[[socket.socket, memoryview], int]) -> None:
    """Moves as many bytes as each connection can without waiting."""
    for peer, data in list(left.items()):
        with suppress(BlockingIOError):
            if (count := move(peer, data)) == 0:
                raise ConnectionError("a rank's connection closed")
            if count < len(data):
                left[peer] = data[count:]
            else:
                del left[peer]
