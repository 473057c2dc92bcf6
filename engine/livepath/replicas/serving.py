"""`serve --replicas`, from the first check to the last process."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from livepath.config import EngineSettings, ReplicaSettings, ServerSettings, SpeechSettings
from livepath.errors import LivepathError
from livepath.replicas.fleet import Fleet
from livepath.replicas.keeper_link import KeeperLink, started_keeper
from livepath.replicas.messages import Order, replica_key
from livepath.replicas.preflight import check_model, check_ray, gpus_for_each
from livepath.server.listener import bind, listen
from livepath.server.loading import answering_503

if TYPE_CHECKING:
    from fastapi import FastAPI

_log = logging.getLogger(__name__)


def serve_replicas(
    name: str,
    model: str | None,
    speech_model: str | None,
    engine: EngineSettings,
    speech: SpeechSettings,
    server: ServerSettings,
    scale: ReplicaSettings,
) -> None:
    check_ray(scale)
    is_local, secret, fleet = scale.ray_address is None, secrets.token_hex(32), Fleet(scale.replicas)
    with bind(server) as listener:
        url = listen(listener, server)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to clear up on the way out
        with started_keeper(is_local) as keeper:
            with answering_503(listener):
                if model is not None:
                    check_model(model, engine, is_local, scale.replicas)
                keys = tuple(replica_key(secret, caller) for caller in range(len(server.api_key)))
                order = Order(
                    model=model,
                    speech_model=speech_model,
                    engine=engine,
                    speech=speech,
                    # Users' keys stay in this process, and out of what Ray stores.
                    server=replace(server, api_key=keys),
                    scale=scale,
                    gpus=gpus_for_each(engine if model else None, speech if speech_model else None),
                    folder=os.getcwd(),
                    home=os.path.expanduser("~") if is_local else None,
                    secret=secret,
                )
                keeper.deploy(order)
                _log.info("Starting %d replicas on %s", scale.replicas, scale.ray_address or "a local Ray")
                running = _Running(keeper, fleet, order, server)
                _wait_for_all(keeper, fleet, scale.replicas)
            running.serve(listener, f"Serving {name} at {url}")
            for roll in keeper.last_rolls():
                fleet.update(roll)


def _wait_for_all(keeper: KeeperLink, fleet: Fleet, replicas: int) -> None:
    """A replica that fails now would fail again, so it ends the server as it would a single one."""
    seen: dict[str, int] = {}
    while len(fleet.members) < replicas:
        roll = keeper.receive()
        fleet.update(roll)
        for report in roll.reports:
            if report.failure:
                raise LivepathError(report.failure)
            seen[report.name] = report.rank
        if roll.is_complete and (gone := seen.keys() - {report.name for report in roll.reports}):
            raise LivepathError(
                f"Replica {seen[gone.pop()]} died while starting. If memory ran out, lower --replicas."
            )


class _Running:
    """The front's HTTP server, which follows the keeper's news and stops if the keeper does."""

    def __init__(self, keeper: KeeperLink, fleet: Fleet, order: Order, server: ServerSettings) -> None:
        from fastapi import FastAPI

        from livepath.replicas.front import Front
        from livepath.server.running import DrainingServer

        self._keeper = keeper
        self._fleet = fleet
        self._failure: LivepathError | None = None
        self._front = Front(fleet, server, order.secret, order.engine.enable_prefix_caching)
        app = FastAPI(lifespan=self._lifespan, openapi_url=None)
        self._front.mount(app)
        self._http = DrainingServer(app, server, files_per_connection=2)  # the other leads to a replica

    def serve(self, listener: socket.socket, announcement: str) -> None:
        with self._http.capture_signals():  # from before the announcement, which is when a signal may come
            _log.info("%s", announcement)
            self._http.run([listener])
        if self._failure:
            raise self._failure

    @asynccontextmanager
    async def _lifespan(self, app: "FastAPI") -> AsyncIterator[None]:
        asyncio.get_running_loop().add_reader(self._keeper, self._hear)
        async with self._front.running():
            yield

    def _hear(self) -> None:
        try:
            roll = self._keeper.receive()
        except LivepathError as error:
            asyncio.get_running_loop().remove_reader(self._keeper)
            self._failure = None if self._http.should_exit else error
            self._http.should_exit = True
        else:
            self._fleet.update(roll)
            self._fleet.log_failures(roll)
