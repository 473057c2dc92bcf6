"""The reverse proxy that clients talk to. It checks access, and forwards each request to a replica's port.

`docs/engine/replicas.md` says why it is used in place of Ray Serve's proxy.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial

import aiohttp
from fastapi import FastAPI, Request, Response
from prometheus_client import generate_latest
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send
from yarl import URL

from livepath.config import ServerSettings
from livepath.errors import LivepathError
from livepath.replicas.messages import replica_key
from livepath.replicas.metrics import MergedMetrics
from livepath.replicas.prefixes import prefix_hashes
from livepath.replicas.relay import Relay
from livepath.replicas.router import Router, Upstream
from livepath.server.access import Access, caller_of
from livepath.server.bodies import Bodies
from livepath.server.errors import queue_full, unavailable
from livepath.server.reply import client_of, error_response, while_connected
from livepath.server.service import DIALECTS

_log = logging.getLogger(__name__)
_PASSED_HEADERS = ("host", "accept", "content-type")
_SECONDS_TO_CONNECT = 10
_SECONDS_TO_ANSWER = 10
_SECONDS_BETWEEN_PROBES = 2
_MOST_LOSSES = 2  # or a request that kills its replica would go on to kill them all
_BYTES_HASHED_IN_LOOP = 16 << 10
_LOST = (aiohttp.ClientError, TimeoutError)


class Proxy:
    def __init__(self, router: Router, settings: ServerSettings, secret: str, follows_prefixes: bool) -> None:
        self._router = router
        self._settings = settings
        self._secret = secret
        self._follows_prefixes = follows_prefixes
        self._bodies = Bodies(settings.max_request_bytes)
        # Each such request opens a connection to every replica, so only a few run at once.
        self._asking_health, self._asking_metrics = asyncio.Semaphore(2), asyncio.Semaphore(2)
        self._posts = 0
        self._closed_because: str | None = None
        self._session: aiohttp.ClientSession

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            # Idle connections to replicas would take descriptors that --max-connections does not count.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(sock_connect=_SECONDS_TO_CONNECT),
            headers={"x-api-key": replica_key(self._secret, 0)},
            skip_auto_headers=["content-type"],
        ) as self._session:
            watchdog = asyncio.create_task(self._watch_for_freezes())
            try:
                yield
            finally:
                watchdog.cancel()

    def mount(self, app: FastAPI) -> None:
        app.router.default = self._answer
        app.state.workers = [self]
        app.add_middleware(Access, settings=self._settings)

    def close(self, reason: str) -> None:
        """Fails the requests in progress, and refuses any more."""
        self._closed_because = reason
        for upstream in self._router.upstreams:
            upstream.interrupt()

    async def _watch_for_freezes(self) -> None:
        """Probes every replica that has requests in flight. Ray Serve takes far longer to notice a freeze."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_PROBES)
            await asyncio.gather(*(self._probe(each) for each in self._router.upstreams if each.load))

    async def _probe(self, upstream: Upstream) -> None:
        """Gives up a replica's requests if it sends no HTTP response, of any status, in time."""
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                while True:
                    with suppress(aiohttp.ClientError):
                        async with self._session.head(_url(upstream, "/health")):
                            return
                    await asyncio.sleep(_SECONDS_BETWEEN_PROBES)
        except TimeoutError:
            _log.warning("Replica %d has not answered for %d seconds.", upstream.rank, _SECONDS_TO_ANSWER)
            upstream.is_healthy = False
            upstream.interrupt()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            if scope["path"] == "/metrics" and request.method == "GET":
                async with self._asking_metrics:
                    response = await self._metrics()
                await response(scope, receive, send)
            elif scope["path"] == "/health" and request.method in ("GET", "HEAD"):
                async with self._asking_health:
                    response = await self._health()
                await response(scope, receive, send)
            else:
                async with (
                    self._bodies.holding(request) if request.method == "POST" else nullcontext() as body
                ):
                    await while_connected(receive, self._admit(request, body, send))
        except ClientDisconnect:
            await Response(status_code=400)(scope, receive, send)
        except LivepathError as error:
            await error_response(scope["path"], error)(scope, receive, send)

    async def _admit(self, request: Request, body: bytes | None, send: Send) -> None:
        path, is_post = request.scope["path"], body is not None
        relay, taken = Relay(path, send), self._posts
        self._posts += is_post
        try:
            if is_post and taken >= self._settings.max_num_queued_reqs:
                raise queue_full(taken)
            await self._forward(request, body, relay)
        except LivepathError as error:
            if relay.has_begun:
                await relay.end_with_error(error)
            else:
                await error_response(path, error)(request.scope, request.receive, send)
        finally:
            self._posts -= is_post

    async def _forward(self, request: Request, body: bytes | None, relay: Relay) -> None:
        """Requests are stateless, so a failed one is retried elsewhere until its response has begun."""
        generates = body is not None and request.scope["path"] in DIALECTS
        caller = caller_of(request.scope)
        hashes = await self._hashes(body, caller) if body and generates and self._follows_prefixes else ()
        tried: list[Upstream] = []
        losses = 0
        while not self._closed_because and (candidates := self._router.candidates(tried)):
            upstream = self._router.route(candidates, hashes) if generates else _idlest(candidates)
            tried.append(upstream)
            try:
                async with upstream.in_flight(), self._request(upstream, request, body) as response:
                    if response.status != 503 or not self._router.candidates(tried):
                        return await relay.pass_on(response)
            except _LOST as error:
                upstream.is_healthy = False
                losses += not isinstance(error, aiohttp.ClientConnectorError)
                if relay.has_begun or losses == _MOST_LOSSES:
                    raise unavailable(self._closed_because or "This request's replica stopped.") from error
        raise self._no_replica()

    async def _hashes(self, body: bytes, caller: int) -> Sequence[int]:
        hashes = partial(prefix_hashes, max_depth=self._settings.max_json_depth, caller=caller)
        return hashes(body) if len(body) <= _BYTES_HASHED_IN_LOOP else await self._bodies.parse(body, hashes)

    def _request(
        self, upstream: Upstream, request: Request, body: bytes | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        scope = request.scope
        url = _url(
            upstream, "/" + scope["raw_path"].decode("latin-1").removeprefix("/"), scope["query_string"]
        )
        headers = {
            name: "".join(filter(str.isprintable, request.headers[name]))
            for name in _PASSED_HEADERS
            if name in request.headers
        }
        headers["x-api-key"] = replica_key(self._secret, caller_of(scope))
        headers["x-forwarded-for"] = "".join(filter(str.isprintable, client_of(scope)))  # for its log
        return self._session.request(request.method, url, headers=headers, data=body, allow_redirects=False)

    async def _health(self) -> Response:
        """200 as soon as any replica gives it, without waiting for the others, which may be frozen."""
        asking = [
            asyncio.create_task(self._page(upstream, "/health")) for upstream in self._router.candidates()
        ]
        try:
            for answer in asyncio.as_completed(asking):
                if await answer is not None and not self._closed_because:
                    return Response()
        finally:
            for task in asking:
                task.cancel()
        raise self._no_replica()

    async def _metrics(self) -> Response:
        upstreams = self._router.candidates()
        pages = await asyncio.gather(*(self._page(upstream, "/metrics") for upstream in upstreams))
        merged = MergedMetrics({each.rank: page for each, page in zip(upstreams, pages, strict=True) if page})
        text = await asyncio.to_thread(generate_latest, merged) + generate_latest(self._router.registry)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _page(self, upstream: Upstream, path: str) -> str | None:
        with suppress(*_LOST):
            async with (
                asyncio.timeout(_SECONDS_TO_ANSWER),
                self._session.get(_url(upstream, path)) as response,
            ):
                return await response.text() if response.ok else None
        return None

    def _no_replica(self) -> LivepathError:
        return unavailable(self._closed_because or "No replica can answer. Try again shortly.")


def _idlest(upstreams: Sequence[Upstream]) -> Upstream:
    return min(upstreams, key=lambda upstream: upstream.load)


def _url(upstream: Upstream, path: str, query: bytes = b"") -> URL:
    host = f"[{upstream.host}]" if ":" in upstream.host else upstream.host
    return URL.build(
        scheme="http",
        host=host,
        port=upstream.port,
        path=path,
        query_string=query.decode("latin-1"),
        encoded=True,
    )
