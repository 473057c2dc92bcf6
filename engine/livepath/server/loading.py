"""Answers 503 while the model loads. It uses the standard library alone, so it can begin at once."""

import json
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from livepath.server.errors import HttpError, error_body, error_headers

_SECONDS_TO_WAIT = 2
_READ_BYTES = 1 << 16


@contextmanager
def answering_503(listener: socket.socket) -> Iterator[None]:
    stop, stopped = socket.socketpair()

    def accept() -> None:
        while stopped not in select.select([listener, stopped], [], [])[0]:
            with suppress(OSError, RuntimeError):  # the client has gone, or there is no thread for it
                threading.Thread(target=_refuse, args=[listener.accept()[0]], daemon=True).start()

    listener.setblocking(False)
    thread = threading.Thread(target=accept, name="loading")
    thread.start()
    try:
        yield
    finally:
        stop.close()
        thread.join()
        stopped.close()


def _refuse(connection: socket.socket) -> None:
    error = HttpError(503, "The model is loading. Try again shortly.", code="loading")
    with connection, suppress(OSError):
        connection.settimeout(_SECONDS_TO_WAIT)
        _, _, path = connection.recv(_READ_BYTES).decode("latin-1").partition(" ")
        body = json.dumps(error_body(path, error))
        headers = {"Content-Type": "application/json", "Content-Length": len(body), "Connection": "close"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | error_headers(error)).items())
        connection.sendall(f"HTTP/1.1 503 Service Unavailable\r\n{lines}\r\n{body}".encode())
        # Closing with some of the request unread would reset the connection, and lose the answer.
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(_READ_BYTES):
            pass
