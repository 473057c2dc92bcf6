"""Serves the routes until a signal comes, and then lets the requests in progress finish."""

import asyncio
import logging
import math
import socket
import time
from functools import partial
from types import FrameType
from typing import Any, Protocol, cast

import uvicorn
from fastapi import FastAPI

from livepath.config import ServerSettings
from livepath.server.acceptor import Acceptor
from livepath.server.connection import Connection

_log = logging.getLogger(__name__)
_SECONDS_TO_SEND_ERRORS = 1


class _Worker(Protocol):
    def close(self, reason: str) -> None:
        """Fails the requests in progress, and refuses any more."""


class DrainingServer(uvicorn.Server):
    def __init__(self, app: FastAPI, settings: ServerSettings, files_per_connection: int = 1) -> None:
        self._acceptor = Acceptor(app, settings, files_per_connection)
        # Named, because uvicorn would take uvloop and httptools wherever something else has installed them.
        config = uvicorn.Config(
            self._acceptor,
            loop="asyncio",
            http=Connection,
            ws="none",
            log_level="warning",
            server_header=False,
            timeout_keep_alive=math.ceil(settings.idle_timeout),
        )
        config.load()
        super().__init__(config)
        self.server_state.connections = cast(Any, self._acceptor.connections)
        self._workers: list[_Worker] = app.state.workers
        self._seconds_to_drain = settings.shutdown_timeout
        self._tasks: list[asyncio.Task[None]] = []

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn is given no socket, because asyncio would accept connections until the files ran out."""
        await super().startup([])
        new_connection = partial(Connection, self.config, self.server_state, self.lifespan.state)
        jobs = [self._acceptor.accept(listener, new_connection) for listener in sockets or ()]
        self._tasks = [asyncio.create_task(job) for job in (*jobs, self._acceptor.enforce_timeouts())]

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            self._seconds_to_drain = 0
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if requests := len(self.server_state.tasks):
            _log.info("Stopping, once the requests in progress (%d) finish. Ctrl-C ends them now.", requests)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        deadline = asyncio.create_task(self._end_stragglers())
        await super().shutdown(sockets)
        deadline.cancel()

    async def _end_stragglers(self) -> None:
        began = time.monotonic()
        while time.monotonic() - began < self._seconds_to_drain:  # which a second signal shortens
            await asyncio.sleep(0.05)
        for worker in self._workers:
            worker.close("The server is shutting down.")
        await asyncio.sleep(_SECONDS_TO_SEND_ERRORS)
        for connection in list(self.server_state.connections):  # clients that neither read nor finish sending
            connection.transport.abort()
