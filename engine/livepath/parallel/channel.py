"""The control channel between rank 0 and one worker: length-prefixed JSON messages, and heartbeats."""

import json
import queue
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]

# Until its first message, a process may be importing torch, which keeps every other thread waiting.
SECONDS_TO_START = 60
_HEARTBEATS_PER_SECOND = 4
_MAX_MESSAGE_BYTES = 1 << 28
_LENGTH_BYTES = 4


def write(connection: socket.socket, message: Message) -> None:
    body = json.dumps(message, separators=(",", ":")).encode()
    connection.sendall(len(body).to_bytes(_LENGTH_BYTES) + body)


def read(connection: socket.socket, seconds: int) -> Message:
    """Reads one message. Raises an OSError for a closed connection, a timeout or a malformed message."""
    length = int.from_bytes(read_bytes(connection, _LENGTH_BYTES, seconds))
    with suppress(ValueError, RecursionError):
        if length <= _MAX_MESSAGE_BYTES and isinstance(
            body := json.loads(read_bytes(connection, length, seconds)), dict
        ):
            return body
    raise ConnectionError("it sent something that is not a message")


def read_bytes(connection: socket.socket, count: int, seconds: int) -> bytes:
    data, poll = bytearray(), select.poll()
    poll.register(connection, select.POLLIN)
    while len(data) < count:
        # Short waits are counted instead of reading a clock, so that time for which this process was paused
        # does not count.
        if not any(poll.poll(1000 / _HEARTBEATS_PER_SECOND) for _ in range(seconds * _HEARTBEATS_PER_SECOND)):
            raise TimeoutError(f"it has been silent for {seconds} seconds (--distributed-timeout-seconds)")
        if not (more := connection.recv(count - len(data))):
            raise ConnectionError("its connection closed")
        data += more
    return bytes(data)


class Channel:
    """One end of the channel, with a thread that reads it and a thread that sends heartbeats.

    The reading thread passes rendezvous entries to `on_entries`. It calls `on_end` once, with the other end's
    last message or `{"lost": reason}`.
    """

    def __init__(
        self,
        connection: socket.socket,
        seconds: int,
        on_entries: Callable[[Message], None],
        on_end: Callable[[Message], None],
    ) -> None:
        self._connection = connection
        self._on_entries = on_entries
        self._inbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._closed = threading.Event()
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._listen, args=[seconds, on_end], daemon=True).start()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def send(self, message: Message) -> None:
        with self._sending, suppress(OSError):  # the listening thread reports the loss
            write(self._connection, message)

    def receive(self) -> Message | None:
        """Waits for the next message. Returns None once the channel is closed."""
        return None if self._closed.is_set() else self._inbox.get()

    def close(self, error: str | None) -> None:
        """Closes the channel, and sends the error to the other end unless that would block."""
        self._closed.set()
        self._inbox.put(None)
        if self._sending.acquire(timeout=1 / _HEARTBEATS_PER_SECOND):
            with suppress(OSError):
                self._connection.setblocking(False)
                write(self._connection, {"end": error})
            self._sending.release()
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _listen(self, seconds: int, on_end: Callable[[Message], None]) -> None:
        timeout = max(seconds, SECONDS_TO_START)
        try:
            while "end" not in (message := read(self._connection, timeout)):
                if "entries" in message:
                    self._on_entries(message["entries"])
                elif message:
                    self._inbox.put(message)
                    timeout = seconds
        except OSError as error:
            message = {"lost": "its connection closed" if error.errno else str(error)}
        on_end(message)
        self._closed.wait()
        with self._sending:
            self._connection.close()

    def _send_heartbeats(self) -> None:
        self.send({})
        while not self._closed.wait(1 / _HEARTBEATS_PER_SECOND):
            self.send({})
