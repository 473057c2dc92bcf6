"""Accepts connections, up to a limit that the process has files for, and always leaves a way to `/health`.

At the limit, a newcomer replaces the connection that has kept the server waiting longest. Requests in
progress may not take the last few connections, so there is always such a one, or a free place.
"""

import asyncio
import logging
import resource
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil
from starlette.types import ASGIApp, Receive, Scope, Send

from livepath.config import ServerSettings
from livepath.server.connection import Connection, Wait
from livepath.server.errors import HttpError
from livepath.server.reply import error_response

_log = logging.getLogger(__name__)
_SPARE_FILES = 128  # for templates' processes, streamed experts and late imports
_MAX_RESERVED = 64
_FEWEST_CONNECTIONS = 4
_SECONDS_OF_GRACE = 0.25  # a client that has only just connected is not yet a slow one
# Left to itself, the system would keep megabytes for each slow reader, and hide that it is still reading.
_SEND_BUFFER_BYTES = 128 << 10


def _connection_limit(settings: ServerSettings, files_each: int) -> int:
    """`--max-connections`, or as many as fit once the soft limit on open files has been raised."""
    others = psutil.Process().num_fds() + _SPARE_FILES
    wanted = others + files_each * settings.max_connections
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):  # some systems allow less than their hard limit says
            raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return settings.max_connections
    limit = max(_FEWEST_CONNECTIONS, (soft - others) // files_each)
    _log.info("The limit of %d open files (ulimit -n) leaves room for %d connections.", soft, limit)
    return limit


class Acceptor:
    """Accepts connections. It is also the ASGI app before `app`, where it counts the requests in progress."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, files_each: int) -> None:
        self._app = app
        self._settings = settings
        self._limit = limit = _connection_limit(settings, files_each)
        self._most_requests = limit - min(_MAX_RESERVED, limit // 4)
        self._requests = 0
        self._opening: set[asyncio.Task[object]] = set()
        self.connections: set[Connection] = set()  # each adds and removes itself

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ("/health", "/metrics"):
            return await self._app(scope, receive, send)
        if not self._make_room_for_request():
            await asyncio.sleep(_SECONDS_OF_GRACE)
            if not self._make_room_for_request():
                message = (
                    f"The server has {self._requests} requests in progress, which is all that "
                    "--max-connections and ulimit -n allow. Try again shortly."
                )
                refusal = HttpError(503, message, code="too_many_connections")
                return await error_response(scope["path"], refusal)(scope, receive, send)
        self._requests += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests -= 1

    async def accept(self, listener: socket.socket, new_connection: Callable[[], Connection]) -> None:
        """Runs until it is cancelled. Those that must wait for room do so in the listener's backlog."""
        loop, has_newcomers = asyncio.get_running_loop(), asyncio.Event()
        listener.setblocking(False)
        while True:
            loop.add_reader(listener, has_newcomers.set)
            try:
                await has_newcomers.wait()
            finally:
                loop.remove_reader(listener)
                has_newcomers.clear()
            if not (self._accept_waiting(listener, new_connection) or self._drop_slowest(self.connections)):
                await asyncio.sleep(_SECONDS_OF_GRACE / 5)

    async def enforce_timeouts(self) -> None:
        """Runs until it is cancelled."""
        shortest = min(getattr(self._settings, wait.value) for wait in Wait)
        while True:
            await asyncio.sleep(min(1, shortest / 4))
            for connection in list(self.connections):
                connection.enforce_timeouts(self._settings)

    def _accept_waiting(self, listener: socket.socket, new_connection: Callable[[], Connection]) -> bool:
        """False if there is no room for any."""
        loop, room = asyncio.get_running_loop(), self._limit - len(self.connections) - len(self._opening)
        for _ in range(room):
            try:
                client, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                break
            except OSError:  # something else has used up the files
                return False
            with suppress(OSError):  # it has gone already
                client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            opening = loop.create_task(loop.connect_accepted_socket(new_connection, client))
            self._opening.add(opening)
            opening.add_done_callback(self._opening.remove)
        return room > 0

    def _make_room_for_request(self) -> bool:
        if self._requests < self._most_requests:
            return True
        return self._drop_slowest(each for each in self.connections if each.has_request)

    def _drop_slowest(self, connections: Iterable[Connection]) -> bool:
        waiting = (each for each in connections if each.wait)
        slowest = min(waiting, key=lambda each: each.waiting_since, default=None)
        if slowest is None or time.monotonic() - slowest.waiting_since < _SECONDS_OF_GRACE:
            return False
        slowest.drop(
            f"All {self._limit} connections are in use (--max-connections), and this was the slowest."
        )
        return True
