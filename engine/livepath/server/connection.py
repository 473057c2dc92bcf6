"""One client's connection: uvicorn's HTTP/1.1, with a time limit on every wait for the client.

uvicorn by itself times only the gap between requests, so a client that stopped anywhere else would keep its
connection for ever.
"""

import asyncio
import time
from enum import Enum

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from livepath.config import ServerSettings
from livepath.server.errors import HttpError, raw_response
from livepath.server.refusals import log_closing

# Each byte of a body earns this much more time, so a steady upload never times out and a trickle does.
_SECONDS_FOR_A_BYTE = 1 / 1024


class Wait(Enum):
    """What the server waits for a client to do. The value names the setting that limits it."""

    HEADERS = "header_timeout"
    BODY = "body_timeout"
    READING = "write_timeout"
    NEXT_REQUEST = "idle_timeout"


_LATENESS = {
    Wait.HEADERS: "The request's headers did not arrive in time (--header-timeout).",
    Wait.BODY: "The request's body stopped, or came too slowly (--body-timeout).",
    Wait.READING: "The client stopped reading its answer (--write-timeout).",
}


class Connection(H11Protocol):
    wait: Wait | None = None  # None while it is the server's turn
    waiting_since = 0.0
    _unsent = 0
    _is_dropped = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_wait()

    def data_received(self, data: bytes) -> None:
        if self.wait is Wait.BODY:
            self.waiting_since = min(time.monotonic(), self.waiting_since + len(data) * _SECONDS_FOR_A_BYTE)
        super().data_received(data)
        self._update_wait()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.waiting_since = time.monotonic()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_wait()

    @property
    def has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def enforce_timeouts(self, settings: ServerSettings) -> None:
        self._update_wait()
        if self.wait and time.monotonic() - self.waiting_since > getattr(settings, self.wait.value):
            self.drop(_LATENESS.get(self.wait, ""))

    def drop(self, reason: str) -> None:
        """Closes it at once, with a 408 if a request has begun and its answer has not."""
        if self.wait is not Wait.NEXT_REQUEST:
            log_closing(self.client[0] if self.client else "an unknown address", reason)
        if self.wait is Wait.BODY and self.conn.our_state is h11.SEND_RESPONSE:
            self.transport.write(raw_response(self.scope["path"], HttpError(408, reason, code="timeout")))
        elif self.wait is Wait.HEADERS and self.conn.trailing_data[0]:
            self.transport.write(raw_response("", HttpError(408, reason, code="timeout")))
        self.wait, self._is_dropped = None, True
        self.transport.abort()

    def _update_wait(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        wait = Wait.READING if unsent else self._awaited_input()
        if wait is not self.wait or unsent < self._unsent:
            self.waiting_since = time.monotonic()
        self.wait, self._unsent = wait, unsent

    def _awaited_input(self) -> Wait | None:
        if self._is_dropped or self.flow.read_paused:
            return None
        if self.conn.their_state is h11.IDLE:
            return Wait.HEADERS if self.cycle is None or self.conn.trailing_data[0] else Wait.NEXT_REQUEST
        return Wait.BODY if self.conn.their_state is h11.SEND_BODY else None
