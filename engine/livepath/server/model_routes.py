"""The POST routes that need a model. Each finds it by name, and holds it until the reply has been sent."""

import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from livepath.config import ServerSettings
from livepath.errors import RequestError
from livepath.inputs.infill import NO_INFILL
from livepath.inputs.processor import NO_AUDIO, InputProcessor
from livepath.outputs.pooling import NOT_A_RERANKER, NOT_AN_EMBEDDER
from livepath.runtime.model_info import Capability
from livepath.server import tokens
from livepath.server.access import caller_of
from livepath.server.bodies import Bodies
from livepath.server.dialects.base import Body
from livepath.server.dialects.infill import InfillBody
from livepath.server.dialects.keep_alive import KeepAliveFields
from livepath.server.dialects.messages import CountBody
from livepath.server.dialects.pooling import POOLING, PoolingBody
from livepath.server.dialects.request import GenerationBody
from livepath.server.engine_thread import EngineThread
from livepath.server.registry import Registry
from livepath.server.reply import Reply, json_response, unless_disconnected
from livepath.server.served_model import ServedModel
from livepath.server.service import DIALECTS, Service
from livepath.server.transcriptions import TRANSCRIBING, TranscriptionBody, TranscriptWriter
from livepath.server.wire import Json

_Body = TypeVar("_Body", bound=Body)
_LACKS: dict[Capability, str] = {
    "completion": "This model does not generate text from a prompt.",
    "insert": NO_INFILL,
    "transcription": NO_AUDIO,
    "embedding": NOT_AN_EMBEDDER,
    "rerank": NOT_A_RERANKER,
}


@dataclass(frozen=True)
class ModelRoute:
    path: str
    body_type: type[Body]
    respond: Callable[[Any, Service, EngineThread], Response]  # it blocks, and runs on a worker thread
    needs: Capability | None  # a request that names no model goes to the first that has this


def model_routes() -> Iterator[ModelRoute]:
    for path, dialect in DIALECTS.items():
        yield ModelRoute(path, dialect, _generate, "insert" if dialect is InfillBody else "completion")
    for path, body_type in POOLING.items():
        yield ModelRoute(path, body_type, _pool, body_type.needs)
    for path, form in TRANSCRIBING.items():
        yield ModelRoute(path, form, _transcribe, "transcription")
    yield ModelRoute(
        "/v1/messages/count_tokens", CountBody, partial(_read, tokens.count_tokens), "completion"
    )
    yield ModelRoute("/tokenize", tokens.TokenizeBody, partial(_read, tokens.tokenize), None)
    yield ModelRoute("/detokenize", tokens.DetokenizeBody, partial(_read, tokens.detokenize), None)


def _generate(body: GenerationBody, service: Service, thread: EngineThread) -> Response:
    return Reply(thread, service.prepare(body), body.stream, service.settings)


def _pool(body: PoolingBody, service: Service, thread: EngineThread) -> Response:
    return Reply(thread, service.prepare_pooling(body), False, service.settings)


def _transcribe(body: TranscriptionBody, service: Service, thread: EngineThread) -> Response:
    answer = TranscriptWriter(body, service.names.resolve(body.model), service.processor)
    return Reply(thread, answer, body.stream, service.settings)


def _read(
    read: Callable[[_Body, InputProcessor], Json], body: _Body, service: Service, thread: EngineThread
) -> Response:
    return json_response(read(body, service.processor))


def _respond(
    route: ModelRoute, body: Body, service: Service, thread: EngineThread, waited: float
) -> Response:
    name = service.names.resolve(body.model)
    if isinstance(body, KeepAliveFields):
        body.record_wait(waited)
        if reply := body.reply_if_empty():
            return json_response({"model": name} | reply)
    return route.respond(body, service, thread)


@dataclass(frozen=True)
class _Wish:
    """What a body says about its model."""

    name: str | None = None
    keep_alive: float | None = None
    empty_reply: Json | None = None  # if it only loads or unloads the model

    @classmethod
    def of(cls, body: Body) -> "_Wish":
        if isinstance(body, KeepAliveFields):
            return cls(body.model, body.keep_alive, body.reply_if_empty())
        return cls(body.model)


class Dispatcher:
    """Takes a request from its bytes to the reply of its model."""

    def __init__(self, registry: Registry, bodies: Bodies, settings: ServerSettings) -> None:
        self._registry = registry
        self._bodies = bodies
        self._settings = settings

    async def answer(self, route: ModelRoute, request: Request) -> Response:
        content_type, depth = request.headers.get("content-type", ""), self._settings.max_json_depth
        parse = partial(route.body_type.parse, content_type=content_type, max_depth=depth)
        registry = self._registry
        async with AsyncExitStack() as held:
            async with self._bodies.holding(request) as data:
                model, wish = registry.models[0], _Wish()
                if registry.budget is not None:
                    # The body is parsed again later, since it takes several times its size while it is kept.
                    wish = await self._bodies.parse(data, lambda data: _Wish.of(parse(data)))
                    model = registry.find(wish.name, route.needs)
                    if wish.empty_reply is None:
                        self._check_able(model, route.needs)
                    elif wish.keep_alive == 0:
                        registry.keep(model, 0)
                        return json_response({"model": model.names.resolve(wish.name)} | wish.empty_reply)
                asked_at = time.monotonic()
                lease = held.enter_context(await unless_disconnected(request.receive, registry.lease(model)))
                if wish.keep_alive is not None:
                    registry.keep(model, wish.keep_alive)
                service, thread = lease.loaded.services[caller_of(request.scope)], lease.loaded.thread
                waited = time.monotonic() - asked_at
                with thread.preparing():
                    response = await self._bodies.parse(
                        data, lambda data: _respond(route, parse(data), service, thread, waited)
                    )
            return _Holding(response, held.pop_all())

    def _check_able(self, model: ServedModel, needs: Capability | None) -> None:
        """Refuses before a load, which might unload another model for nothing."""
        if needs and model.info and not model.info.serves(needs):
            able = ", ".join(each.name for each in self._registry.models if each.can(needs))
            raise RequestError(_LACKS[needs] + f" Here, use {able}." * bool(able), "model")


class _Holding(Response):
    """A response that keeps its model loaded until it has been sent."""

    def __init__(self, response: Response, held: AsyncExitStack) -> None:
        super().__init__()
        self._response = response
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._held:
            await self._response(scope, receive, send)
