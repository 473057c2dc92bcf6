"""`python -m benchmarks.engine.ray_proxy`: Livepath's proxy for replicas, beside Ray Serve's own.

Run it in a network namespace that has only loopback, with the model in a local folder.

On a machine that the model keeps busy, throughput is the share of CPU time that the engines' threads get.
So this measures the CPU time of every other thread, less what those take when idle, beside the engines'.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from statistics import median
from typing import Any
from urllib.request import Request as Post
from urllib.request import urlopen

import click
import psutil
import ray
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from ray import serve
from ray.serve.request_router import FIFOMixin, RequestRouter

from benchmarks.engine.bench import SCRIPTS
from benchmarks.engine.serving import stream
from livepath.config import EngineSettings, ListedModel, ServerSettings, SpeechSettings
from livepath.replicas.isolation import make_scratch, ray_environment

_REPLICAS, _PORT = 2, 8100
_JSON = {"Content-Type": "application/json"}
_LIVEPATH, _DIRECT, _ROUTED = "Livepath's proxy", "Serve's proxy", "Serve's proxy and request router"


class HashRouter(FIFOMixin, RequestRouter):
    """Stands for a prefix-aware router: it reads the request's body, at the least possible cost."""

    async def choose_replicas(self, candidate_replicas: list[Any], pending_request: Any = None) -> Any:
        ordered = sorted(candidate_replicas, key=lambda replica: replica.replica_id.unique_id)
        return [[ordered[hash(pending_request.args[0]) % len(ordered)]] if pending_request else ordered]


class Engine:
    """The single server's app as a Serve deployment, reached over HTTP or through a handle."""

    def __init__(self, model: str) -> None:
        from livepath.server.load_app import load_app

        settings = EngineSettings(threads=1, memory_share=0.1, spec_method="none")
        self._app = load_app(
            [ListedModel(model, (model,), settings)],
            None,
            SpeechSettings(),
            ServerSettings(allowed_hosts=("*",)),
        )

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    async def answer(self, body: bytes, scope: dict[str, Any]) -> AsyncIterator[bytes]:
        incoming: asyncio.Queue[Any] = asyncio.Queue()
        outgoing: asyncio.Queue[Any] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        task = asyncio.create_task(self._app(scope, incoming.get, outgoing.put))
        try:
            await outgoing.get()  # the status and headers
            while (message := await outgoing.get()).get("more_body"):
                yield message["body"]
            yield message["body"]
        finally:
            incoming.put_nowait({"type": "http.disconnect"})
            await task


class Ingress:
    """Serve's proxy routes before it has read a body, so routing by prompt needs this second hop."""

    def __init__(self, engines: Any) -> None:
        self._engines = engines.options(stream=True)

    async def __call__(self, request: Request) -> StreamingResponse:
        scope = {key: request.scope[key] for key in ("type", "method", "path", "headers", "query_string")}
        chunks = self._engines.answer.remote(await request.body(), scope)
        return StreamingResponse(chunks, media_type="text/event-stream")


def run_on_serve(model: str, port: int, is_routed: bool) -> None:
    ray.init("local", num_cpus=4, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    options: Any = {"max_ongoing_requests": 1000, "logging_config": {"enable_access_log": False}}
    router: Any = {"request_router_config": {"request_router_class": HashRouter}} if is_routed else {}
    app = serve.deployment(serve.ingress()(Engine), num_replicas=_REPLICAS, **options, **router).bind(model)
    serve.run(serve.deployment(Ingress, **options).bind(app) if is_routed else app)
    print(f"Serving at http://127.0.0.1:{port}", file=sys.stderr, flush=True)
    sys.stdin.read()


@contextmanager
def _serving(side: str, model: str, port: int) -> Iterator[psutil.Process]:
    scratch = make_scratch()
    environment = ray_environment(scratch, is_local=True)
    call = f"run_on_serve({model!r}, {port}, {side == _ROUTED})"
    command = [sys.executable, "-c", f"from benchmarks.engine.ray_proxy import run_on_serve; {call}"]
    if side == _LIVEPATH:
        flags = f"--port={port} --replicas={_REPLICAS} --threads=1 --memory-share=0.2 --disable-log-stats"
        flags += " --spec-method=none"
        command, environment = [str(SCRIPTS / "livepath"), "serve", model, *flags.split()], dict(os.environ)
    log = os.path.join(scratch, "log")
    with open(log, "w") as output, open(log) as lines:
        process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment)
        try:
            text = ""
            while not re.search(r"Serving .*at http", text := text + lines.read()):
                if process.poll() is not None:
                    raise click.ClickException(f"{side} did not start:\n{text}")
                time.sleep(0.5)
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait()
            shutil.rmtree(scratch, ignore_errors=True)


def _cpu_seconds(server: psutil.Process, work: Callable[[], object]) -> dict[int, float]:
    """The CPU time that each thread of the server's processes takes during `work`."""

    def so_far() -> dict[int, float]:
        threads = []
        for process in (server, *server.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                threads += process.threads()
        return {thread.id: thread.user_time + thread.system_time for thread in threads}

    before = so_far()
    work()
    return {thread: seconds - before.get(thread, 0) for thread, seconds in so_far().items()}


def _rate(server: psutil.Process) -> float:
    """The cores that the server uses over the next few seconds."""
    return sum(_cpu_seconds(server, lambda: time.sleep(4)).values()) / 4


def _load(port: int, clients: int, requests: int, tokens: int) -> None:
    async def client() -> None:
        for _ in range(requests):
            await stream(port, 4, tokens)

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())


def _aborts_on_disconnect(server: psutil.Process, port: int) -> bool:
    """Whether the engine goes idle after the client of a long stream hangs up."""
    body = json.dumps({"prompt": "a", "max_tokens": 4000, "ignore_eos": True, "stream": True}).encode()
    with urlopen(Post(f"http://127.0.0.1:{port}/v1/completions", body, _JSON)) as response:
        response.readline()
        busy = _rate(server)
    time.sleep(2)
    return _rate(server) < busy / 2


def _row(side: str, model: str, streams: int, rounds: int) -> str:
    with _serving(side, model, _PORT) as server:
        warm_up = _cpu_seconds(server, lambda: _load(_PORT, streams, 1, 32))
        engines = sorted(warm_up, key=warm_up.__getitem__)[-_REPLICAS:]
        idle, cells = _rate(server), []
        for requests, tokens in ((1, 32), (3, 1)):
            model_ms, serving_ms = [], []
            for _ in range(rounds):
                start = time.perf_counter()
                spent = _cpu_seconds(server, partial(_load, _PORT, streams, requests, tokens))
                busy = sum(spent.values()) - idle * (time.perf_counter() - start)
                in_engines, count = sum(spent[thread] for thread in engines), streams * requests * tokens
                model_ms.append(1000 * in_engines / count)
                serving_ms.append(1000 * (busy - in_engines) / count)
            cells.append(f"{median(serving_ms):.2f} ({min(serving_ms):.2f} to {max(serving_ms):.2f})")
            cells.append(f"{median(model_ms):.2f}")
        aborts = "yes" if _aborts_on_disconnect(server, _PORT) else "no"
    return f"| {side} | {' | '.join(cells)} | {idle:.1%} | {aborts} |"


@click.command(context_settings={"show_default": True})
@click.argument("model", type=click.Path(exists=True, resolve_path=True))
@click.option("--streams", default=32, help="Clients at once.")
@click.option("--rounds", default=3)
def main(model: str, streams: int, rounds: int) -> None:
    """Prints a Markdown table of medians for two replicas of MODEL, a folder."""
    click.echo("| CPU ms | Serving a token | Model | Serving a request | Model | Idle | Aborts |")
    click.echo("|---" * 7 + "|")
    for side in (_ROUTED, _DIRECT, _LIVEPATH):
        click.echo(_row(side, model, streams, rounds))


if __name__ == "__main__":
    main()
