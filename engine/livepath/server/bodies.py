"""Reads request bodies, and bounds the memory that all of them take together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from livepath.server.errors import HttpError
from livepath.server.wire import check_size

_SMALL_BYTES = 256 << 10  # a body of this size is never refused or kept waiting because of others
# In multiples of the largest body. Parsing one takes several times its size.
_MOST_HELD = 16
_MOST_PARSED = 2


class Bodies:
    def __init__(self, max_request_bytes: int) -> None:
        self._largest = max_request_bytes
        self._held = 0
        self._parsed = 0
        self._parsing_ended = asyncio.Event()

    @asynccontextmanager
    async def holding(self, request: Request) -> AsyncIterator[bytes]:
        """The body. One that is too large, or that there is no room for, is refused before it is all read."""
        check_size(int(request.headers.get("content-length", 0)), self._largest, "request body")
        body, counted = bytearray(), 0
        try:
            async for piece in request.stream():
                check_size(len(body) + len(piece), self._largest, "request body")
                body += piece
                if len(body) > _SMALL_BYTES:
                    self._held += len(body) - counted
                    counted = len(body)
                    self._check_room()
            whole = bytes(body)
            body.clear()
            yield whole
        finally:
            self._held -= counted

    @asynccontextmanager
    async def parsing(self, body: bytes) -> AsyncIterator[None]:
        """Waits until few enough other large bodies are being parsed."""
        size = len(body) if len(body) > _SMALL_BYTES else 0
        while self._parsed + size > _MOST_PARSED * self._largest:
            self._parsing_ended.clear()
            await self._parsing_ended.wait()
        self._parsed += size
        try:
            yield
        finally:
            self._parsed -= size
            self._parsing_ended.set()

    def _check_room(self) -> None:
        if self._held > _MOST_HELD * self._largest:
            message = (
                f"Large requests already hold {_MOST_HELD} times --max-request-bytes of the server's memory. "
                "Try again shortly."
            )
            raise HttpError(503, message, code="too_many_large_requests")
