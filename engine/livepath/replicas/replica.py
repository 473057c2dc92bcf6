"""One replica: the single server's app on a private port, in a process that Ray Serve starts and watches."""

import logging
import os
import sys
import threading
import traceback
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import ray
from ray import serve

from livepath.config.server import LONGEST_TIMEOUT
from livepath.errors import LivepathError
from livepath.replicas.messages import Order, Report, replica_key
from livepath.replicas.shares import share_of_machine
from livepath.server.gc_freeze import gc_frozen
from livepath.server.listener import bind, is_loopback, listen

if TYPE_CHECKING:
    from fastapi import FastAPI

_MOST_LINES = 10_000


class Replica:
    def __init__(self, order: Order, cpus: int) -> None:
        if order.home:
            os.environ["HOME"] = order.home
        with suppress(OSError):  # another machine need not have it
            os.chdir(order.folder)
        context, here = serve.get_replica_context(), ray.get_runtime_context().get_node_id()
        (node,) = (node for node in ray.nodes() if node["NodeID"] == here)
        self._state = Report(
            name=context.replica_tag, rank=context.rank.rank, pid=os.getpid(), host=node["NodeManagerAddress"]
        )
        self._order = share_of_machine(order, self._state.rank, cpus, int(node["Resources"]["CPU"]))
        if is_loopback(self._state.host):
            _keep_grpc_on_loopback()
        self._lines = _Lines()
        self._app: FastAPI | None = None
        self._has_told_failure = False
        # Loading may take minutes, and its log should be seen meanwhile.
        threading.Thread(target=self._live, name="http", daemon=True).start()

    async def report(self) -> Report:
        self._has_told_failure = self._state.failure is not None
        return replace(self._state, log=self._lines.take())

    async def check_health(self) -> None:
        """Ray Serve calls this, and replaces a replica for which it keeps raising."""
        if self._has_told_failure:
            raise LivepathError(self._state.failure)
        if self._app and self._app.state.engine:
            self._app.state.engine.check_health()

    def _live(self) -> None:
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
            from livepath.server.running import DrainingServer

            private = replace(
                self._order.server, host=self._state.host, port=0, api_key=(self._order.secret,)
            )
            # The front times its clients. If a replica hung up on a slow one, the front would think it lost.
            private = replace(private, write_timeout=LONGEST_TIMEOUT)
            self._app = self._load()
            http = DrainingServer(self._app, private)
            logging.getLogger("uvicorn.error").addHandler(self._lines)  # now that uvicorn has set its own
        with bind(private) as listener:
            listen(listener, private)
            self._state = replace(self._state, port=listener.getsockname()[1])
            http.run([listener])

    def _load(self) -> "FastAPI":
        from livepath.server.access import Access
        from livepath.server.assembly import load_app

        order = self._order
        server = replace(order.server, host=self._state.host, allowed_hosts=("*",), allowed_origins=())
        app = load_app(order.model, order.speech_model, order.engine, order.speech, server)
        if not server.api_key:  # added here, so that /openapi.json still says that users need no key
            app.add_middleware(Access, settings=replace(server, api_key=(replica_key(order.secret, 0),)))
        return app


def _keep_grpc_on_loopback() -> None:
    """Once a replica is made, Serve opens a port for it on every interface, and has no option for that."""
    module = vars(sys.modules["ray.serve._private.replica"])
    if add_port := module.get("add_port_to_grpc_server"):
        module["add_port_to_grpc_server"] = lambda server, _: add_port(server, "127.0.0.1:0")


class _Lines(logging.Handler):
    """Keeps this process's log for the front, which prints it."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: deque[tuple[int, str]] = deque(maxlen=_MOST_LINES)
        logging.getLogger("livepath").setLevel(logging.INFO)
        logging.getLogger("livepath").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append((record.levelno, self.format(record)))

    def take(self) -> tuple[tuple[int, str], ...]:
        return tuple(self._waiting.popleft() for _ in range(len(self._waiting)))
