"""The entry point of `serve --replicas`: checks the settings, starts the replicas, and runs the proxy."""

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
from livepath.replicas.messages import DeploymentSpec, key_digest, replica_key
from livepath.replicas.preflight import check_model, check_ray, gpus_per_replica
from livepath.replicas.router import Router
from livepath.replicas.supervisor_client import SupervisorClient, started_supervisor
from livepath.server.listener import bind, listen
from livepath.server.while_loading import answering_503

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
    is_local, secret, router = scale.ray_address is None, secrets.token_hex(32), Router(scale.replicas)
    with bind(server) as listener:
        url = listen(listener, server)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to clean up on the way out
        with started_supervisor(is_local) as supervisor:
            with answering_503(listener):
                if model is not None:
                    check_model(model, engine, is_local, scale.replicas)
                keys = tuple(replica_key(secret, caller) for caller in range(len(server.api_key)))
                spec = DeploymentSpec(
                    model=model,
                    speech_model=speech_model,
                    engine=engine,
                    speech=speech,
                    # Users' keys stay in this process, and out of what Ray stores.
                    server=replace(server, api_key=keys),
                    scale=scale,
                    gpus=gpus_per_replica(engine if model else None, speech if speech_model else None),
                    folder=os.getcwd(),
                    home=os.path.expanduser("~") if is_local else None,
                    secret=secret,
                    key_digests=tuple(map(key_digest, server.api_key)) if engine.prompt_cache_dir else (),
                )
                supervisor.deploy(spec)
                _log.info("Starting %d replicas on %s", scale.replicas, scale.ray_address or "a local Ray")
                http = _ProxyServer(supervisor, router, spec, server)
                _wait_for_all(supervisor, router, scale.replicas)
            http.serve(listener, f"Serving {name} at {url}")
            for report in supervisor.last_reports():
                router.update(report)


def _wait_for_all(supervisor: SupervisorClient, router: Router, replicas: int) -> None:
    """A replica that fails now would fail again, so it ends the server as it would a single one."""
    seen: dict[str, int] = {}
    while len(router.upstreams) < replicas:
        report = supervisor.receive()
        router.update(report)
        for status in report.replicas:
            if status.failure:
                raise LivepathError(status.failure)
            seen[status.name] = status.rank
        if report.is_complete and (gone := seen.keys() - {status.name for status in report.replicas}):
            raise LivepathError(
                f"Replica {seen[gone.pop()]} died while starting. If memory ran out, lower --replicas."
            )


class _ProxyServer:
    """The proxy's HTTP server, which follows the supervisor's reports and stops if the supervisor does."""

    def __init__(
        self, supervisor: SupervisorClient, router: Router, spec: DeploymentSpec, server: ServerSettings
    ) -> None:
        from fastapi import FastAPI

        from livepath.replicas.proxy import Proxy
        from livepath.server.draining import DrainingServer

        self._supervisor = supervisor
        self._router = router
        self._failure: LivepathError | None = None
        self._proxy = Proxy(router, server, spec.secret, spec.engine.enable_prefix_caching)
        app = FastAPI(lifespan=self._lifespan, openapi_url=None)
        self._proxy.mount(app)
        self._http = DrainingServer(app, server, files_per_connection=2)  # the other leads to a replica

    def serve(self, listener: socket.socket, announcement: str) -> None:
        with self._http.capture_signals():  # from before the announcement, which is when a signal may come
            _log.info("%s", announcement)
            self._http.run([listener])
        if self._failure:
            raise self._failure

    @asynccontextmanager
    async def _lifespan(self, app: "FastAPI") -> AsyncIterator[None]:
        asyncio.get_running_loop().add_reader(self._supervisor, self._on_report)
        async with self._proxy.running():
            yield

    def _on_report(self) -> None:
        try:
            report = self._supervisor.receive()
        except LivepathError as error:
            asyncio.get_running_loop().remove_reader(self._supervisor)
            self._failure = None if self._http.should_exit else error
            self._http.should_exit = True
        else:
            self._router.update(report)
            self._router.log_failures(report)
