"""One replica: the single server's app on a private port, in a process that Ray Serve starts and watches."""

import logging
import os
import threading
import traceback
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import grpc
import psutil
import ray
from ray import serve

from livepath.config import ListedModel
from livepath.config.server import LONGEST_TIMEOUT, MOST_CONNECTIONS
from livepath.errors import LivepathError
from livepath.replicas.messages import DeploymentSpec, ReplicaStatus, replica_key
from livepath.replicas.resources import share_of_machine
from livepath.server.gc_freeze import gc_frozen
from livepath.server.listener import bind, is_loopback, listen

if TYPE_CHECKING:
    from fastapi import FastAPI

_MOST_LINES = 10_000


class Replica:
    def __init__(self, spec: DeploymentSpec, cpus: int) -> None:
        if spec.home:
            os.environ["HOME"] = spec.home
        with suppress(OSError):  # another machine need not have it
            os.chdir(spec.folder)
        context, here = serve.get_replica_context(), ray.get_runtime_context().get_node_id()
        (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
        self._state = ReplicaStatus(
            name=context.replica_tag, rank=context.rank.rank, pid=os.getpid(), host=node["NodeManagerAddress"]
        )
        self._spec = share_of_machine(spec, self._state.rank, cpus, int(node["Resources"]["CPU"]))
        self._must_check_ports = spec.scale.ray_address is None
        if is_loopback(self._state.host):
            _keep_grpc_on_loopback()
        self._lines = _LogBuffer()
        self._app: FastAPI | None = None
        self._has_reported_failure = False
        # Loading may take minutes, and its log should be seen meanwhile.
        threading.Thread(target=self._run, name="http", daemon=True).start()

    async def status(self) -> ReplicaStatus:
        if self._must_check_ports:  # Ray Serve has opened its port by the time that it delivers a call
            self._must_check_ports = False
            if ports := _exposed_ports():
                failure = f"Ray listens on port {ports[0]} of every interface, and not only on loopback."
                self._state = replace(self._state, port=None, failure=failure)
        self._has_reported_failure = self._state.failure is not None
        return replace(self._state, log=self._lines.take())

    async def check_health(self) -> None:
        """Ray Serve calls this, and replaces a replica for which it keeps raising."""
        if self._has_reported_failure:
            raise LivepathError(self._state.failure)
        if self._app:
            self._app.state.registry.check_health()

    def _run(self) -> None:
        try:
            self._serve()
        except LivepathError as error:
            self._state = replace(self._state, port=None, failure=str(error))
        except MemoryError as error:
            self._state = replace(self._state, port=None, failure=f"Out of memory: {error}")
        except BaseException:
            self._state = replace(self._state, port=None, failure=traceback.format_exc())

    def _serve(self) -> None:
        with gc_frozen():
            from livepath.server.draining import DrainingServer

            private = replace(self._spec.server, host=self._state.host, port=0, api_key=(self._spec.secret,))
            # The proxy times its clients. If a replica hung up on a slow one, the proxy would think it lost.
            private = replace(private, write_timeout=LONGEST_TIMEOUT)
            # The proxy's probes must get through even when all its clients are on this replica.
            private = replace(private, max_connections=min(private.max_connections + 16, MOST_CONNECTIONS))
            self._app = self._load()
            http = DrainingServer(self._app, private)
            logging.getLogger("uvicorn.error").addHandler(self._lines)  # now that uvicorn has set its own
        with bind(private) as listener:
            listen(listener, private)
            self._state = replace(self._state, port=listener.getsockname()[1])
            http.run([listener])

    def _load(self) -> "FastAPI":
        from livepath.server.access import Access
        from livepath.server.load_app import load_app

        spec = self._spec
        server = replace(spec.server, host=self._state.host, allowed_hosts=("*",), allowed_origins=())
        models = [ListedModel(spec.model, server.names_for(spec.model), spec.engine)] if spec.model else []
        app = load_app(models, spec.speech_model, spec.speech, server, spec.key_digests)
        if not server.api_key:  # added here, so that /openapi.json still says that users need no key
            app.add_middleware(Access, settings=replace(server, api_key=(replica_key(spec.secret, 0),)))
        return app


def _keep_grpc_on_loopback() -> None:
    """Makes this process's gRPC servers listen on loopback where they ask for every interface.

    After it has constructed a replica, Ray Serve opens such a port, and has no option for its address. This
    wraps gRPC's public method. If the wrapper ever stops working, `Replica.status` finds the port and fails.
    """
    for server in grpc.aio.Server.__subclasses__():

        def add_port(self: Any, address: str, add: Any = server.add_insecure_port) -> Any:
            return add(self, address.replace("[::]:", "127.0.0.1:"))

        server.add_insecure_port = add_port


def _exposed_ports() -> list[int]:
    """The ports on which this process can be reached from other machines."""
    listening = [each for each in psutil.Process().net_connections("tcp") if each.status == "LISTEN"]
    return [each.laddr.port for each in listening if each.laddr.ip in ("0.0.0.0", "::")]


class _LogBuffer(logging.Handler):
    """Buffers this process's log lines until a status report carries them to the proxy."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: deque[tuple[int, str]] = deque(maxlen=_MOST_LINES)
        logging.getLogger("livepath").setLevel(logging.INFO)
        logging.getLogger("livepath").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append((record.levelno, self.format(record)))

    def take(self) -> tuple[tuple[int, str], ...]:
        return tuple(self._waiting.popleft() for _ in range(len(self._waiting)))
