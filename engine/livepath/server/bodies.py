"""Reads request bodies, and bounds the memory that all of them take together."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from livepath.machine import return_freed_memory
from livepath.server.errors import HttpError
from livepath.server.wire import check_size

_SMALL_BYTES = 256 << 10  # a body of this size is never refused or kept waiting because of others
_TRIMMED_BYTES = 2 << 20
_MAX_HELD = 16  # times the largest body
# Parsing a body takes several times its size, and the allocator keeps much of that for the thread.
_THREADS_FOR_LARGE = 2

_Result = TypeVar("_Result")


class Bodies:
    def __init__(self, max_request_bytes: int) -> None:
        self._largest = max_request_bytes
        self._held = 0
        self._parsers = ThreadPoolExecutor(_THREADS_FOR_LARGE, "large-body")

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
            if counted > _TRIMMED_BYTES:  # a little later, when its callers have let go of it too
                asyncio.get_running_loop().call_later(1, self._parsers.submit, return_freed_memory)

    async def parse(self, body: bytes, parse: Callable[[bytes], _Result]) -> _Result:
        """Runs off the event loop. Large bodies wait for threads of their own, and hold up no small one."""
        if len(body) <= _SMALL_BYTES:
            return await run_in_threadpool(parse, body)
        return await asyncio.wrap_future(self._parsers.submit(parse, body))

    def _check_room(self) -> None:
        if self._held > _MAX_HELD * self._largest:
            message = (
                f"Large requests already hold {_MAX_HELD} times --max-request-bytes of the server's memory. "
                "Try again shortly."
            )
            raise HttpError(503, message, code="too_many_large_requests")
