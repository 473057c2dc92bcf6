"""Answers 503 while the model loads. It uses the standard library alone, so it can begin at once."""

import selectors
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from livepath.server.errors import HttpError, raw_response
from livepath.server.page import chat_page
from livepath.server.refusals import log_refusal

_MAX_CONNECTIONS = 128  # the loading model needs files too
_SECONDS_TO_WAIT = 5
_READ_BYTES = 1 << 16
_SEND_BYTES = 1 << 17  # room for the page, which is sent without waiting


@contextmanager
def answering_503(listener: socket.socket) -> Iterator[None]:
    stop, stopped = socket.socketpair()
    listener.setblocking(False)
    thread = threading.Thread(target=_Refuser(listener).run, args=[stopped], name="loading")
    thread.start()
    try:
        yield
    finally:
        stop.close()
        thread.join()
        stopped.close()


@dataclass
class _Client:
    host: str
    deadline: float
    is_answered: bool = False


class _Refuser:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._selector = selectors.DefaultSelector()
        self._clients: dict[socket.socket, _Client] = {}  # the oldest first

    def run(self, stopped: socket.socket) -> None:
        with self._selector as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(stopped, selectors.EVENT_READ)
            while stopped not in (ready := {key.fileobj for key, _ in selector.select(1)}):
                for connection, client in list(self._clients.items()):
                    if time.monotonic() > client.deadline or (
                        connection in ready and not _read_and_answer(connection, client)
                    ):
                        self._close(connection)
                if self._listener in ready:
                    self._accept()
            for connection in list(self._clients):
                self._close(connection)

    def _accept(self) -> None:
        if len(self._clients) == _MAX_CONNECTIONS:
            self._close(next(iter(self._clients)))
        with suppress(OSError):  # the client has gone
            connection, (host, *_) = self._listener.accept()
            connection.setblocking(False)
            self._clients[connection] = _Client(host, time.monotonic() + _SECONDS_TO_WAIT)
            self._selector.register(connection, selectors.EVENT_READ)

    def _close(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        if not self._clients.pop(connection).is_answered:  # its request may be on the way
            with suppress(OSError):
                connection.send(raw_response("", _loading()))
        connection.close()


def _read_and_answer(connection: socket.socket, client: _Client) -> bool:
    """False at the end. Closing with a request unread would reset the connection, and lose the answer."""
    try:
        data = connection.recv(_READ_BYTES)
        if data and not client.is_answered:
            client.is_answered = True
            method, _, rest = data.decode("latin-1").partition(" ")
            path = rest.partition(" ")[0].partition("?")[0]
            log_refusal(client.host, method, path, _loading())
            # A browser gets the chat page, which holds nothing of this server's, and waits for the model.
            is_browser = (method, path) == ("GET", "/") and "text/html" in rest
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BYTES)
            connection.send(raw_response(path, _loading(), chat_page() if is_browser else None))
            connection.shutdown(socket.SHUT_WR)
    except OSError:
        return False
    return bool(data)


def _loading() -> HttpError:
    return HttpError(503, "The model is loading. Try again shortly.", code="loading")
