"""Serves the routes until a signal comes, and then lets the requests in progress finish."""

import asyncio
import logging
import socket
import time
from types import FrameType
from typing import Protocol

import uvicorn
from fastapi import FastAPI

from livepath.config import ServerSettings

_log = logging.getLogger(__name__)
# Longer than clients and proxies keep a connection idle, so that it is never closed under a new request.
_KEEP_ALIVE_SECONDS = 75
_SECONDS_TO_SEND_ERRORS = 1


class _Worker(Protocol):
    def close(self, reason: str) -> None:
        """Fails the requests in progress, and refuses any more."""


class DrainingServer(uvicorn.Server):
    def __init__(self, app: FastAPI, settings: ServerSettings) -> None:
        # Named, because uvicorn would take uvloop and httptools wherever something else has installed them.
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http="h11",
            ws="none",
            log_level="warning",
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        config.load()
        super().__init__(config)
        self._workers: list[_Worker] = app.state.workers
        self._seconds_to_drain = settings.shutdown_timeout

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            self._seconds_to_drain = 0
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if requests := len(self.server_state.tasks):
            _log.info("Stopping, once the requests in progress (%d) finish. Ctrl-C ends them now.", requests)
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
