"""Mutual challenge-response authentication: two ranks prove that they know the secret, without sending it.

    listener -> client    the protocol's name, and a random challenge
    client -> listener    its own challenge, and an HMAC of both
    listener -> client    another HMAC of both, or zeros if the client's was wrong

The client proves itself first, so a stranger who connects gets nothing to test guesses against. Each proof
also covers what is being joined, so it is of no use anywhere else. Nothing is parsed before it is checked.
"""

import hmac
import logging
import secrets
import selectors
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from livepath.errors import SettingsError
from livepath.parallel.channel import read_bytes

_log = logging.getLogger(__name__)
_PROTOCOL = b"livepath group 1"
_SIZE = 32  # of a challenge, and of a proof
_SECONDS_TO_ANSWER = 10
_MAX_PENDING_CLIENTS = 128
_MAX_HOSTS_LOGGED = 100


def _proof(secret: str, target: str, role: bytes, challenges: bytes) -> bytes:
    key = hmac.digest(secret.encode(), target.encode(), "sha256")
    return hmac.digest(key, role + challenges, "sha256")


def connect(address: tuple[str, int], secret: str, target: str) -> socket.socket:
    """Connects to `target`, and authenticates both ends. After an OSError, trying again may help."""
    connection = socket.create_connection(address, _SECONDS_TO_ANSWER)
    try:
        connection.settimeout(None)
        if read_bytes(connection, len(_PROTOCOL), _SECONDS_TO_ANSWER) != _PROTOCOL:
            raise ConnectionError("what listens there is not this version of Livepath")
        theirs, ours = read_bytes(connection, _SIZE, _SECONDS_TO_ANSWER), secrets.token_bytes(_SIZE)
        connection.sendall(ours + _proof(secret, target, b"caller", theirs + ours))
        answer = read_bytes(connection, _SIZE, _SECONDS_TO_ANSWER)
        if not hmac.compare_digest(answer, _proof(secret, target, b"listener", theirs + ours)):
            raise SettingsError(
                f"This node's secret differs from that of {target}. Give every node the same "
                "LIVEPATH_DISTRIBUTED_SECRET or --distributed-secret."
            )
    except BaseException:
        connection.close()
        raise
    return connection


@dataclass
class _Client:
    host: str
    challenge: bytes = field(default_factory=lambda: secrets.token_bytes(_SIZE))
    answer: bytes = b""


class Authenticator:
    """Accepts connections for `target`. It serves many clients at once, so a silent one delays no other."""

    def __init__(self, listener: socket.socket, secret: str, target: str) -> None:
        self._listener = listener
        self._secret, self._target = secret, target
        self._clients: dict[socket.socket, _Client] = {}  # the oldest first
        self._refused_hosts: set[str] = set()
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for connection in self._clients:
            connection.close()
        self._selector.close()

    def accept(self, seconds: float) -> tuple[socket.socket, str] | None:
        """Returns the next connection that authenticates within that time, with its host."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            ready = {key.fileobj for key, _ in self._selector.select(left)}
            for connection, client in list(self._clients.items()):
                if connection in ready and self._read_answer(connection, client):
                    return connection, client.host
            if self._listener in ready:
                self._challenge_next()
        return None

    def _challenge_next(self) -> None:
        if len(self._clients) == _MAX_PENDING_CLIENTS:  # a real rank answers at once, or calls again
            self._forget(next(iter(self._clients))).close()
        with suppress(OSError):
            connection, (host, *_) = self._listener.accept()
            self._clients[connection] = client = _Client(host)
            connection.setblocking(False)
            self._selector.register(connection, selectors.EVENT_READ)
            connection.sendall(_PROTOCOL + client.challenge)

    def _read_answer(self, connection: socket.socket, client: _Client) -> bool:
        """Reads more of a client's answer. Returns True once the client has authenticated."""
        with suppress(OSError):
            more = connection.recv(2 * _SIZE - len(client.answer))
            client.answer += more
            if more and len(client.answer) < 2 * _SIZE:
                return False
            if more and self._verify(connection, client):
                self._forget(connection).setblocking(True)
                return True
        self._forget(connection).close()
        return False

    def _verify(self, connection: socket.socket, client: _Client) -> bool:
        challenges, proof = client.challenge + client.answer[:_SIZE], client.answer[_SIZE:]
        if hmac.compare_digest(proof, _proof(self._secret, self._target, b"caller", challenges)):
            connection.sendall(_proof(self._secret, self._target, b"listener", challenges))
            return True
        if client.host not in self._refused_hosts and len(self._refused_hosts) < _MAX_HOSTS_LOGGED:
            self._refused_hosts.add(client.host)
            _log.warning("Refused a connection from %s: it does not know the group's secret.", client.host)
        connection.sendall(bytes(_SIZE))
        return False

    def _forget(self, connection: socket.socket) -> socket.socket:
        self._selector.unregister(connection)
        del self._clients[connection]
        return connection
