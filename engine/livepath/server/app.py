"""The HTTP routes."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from livepath.config import ServerSettings
from livepath.errors import GenerationError, LivepathError
from livepath.inputs.processor import NO_AUDIO, InputProcessor
from livepath.runtime.engine import Engine
from livepath.server import tokens
from livepath.server.access import Access, caller_of
from livepath.server.bodies import Bodies
from livepath.server.dialects.base import Body
from livepath.server.dialects.messages import CountBody
from livepath.server.dialects.request import GenerationBody
from livepath.server.engine_thread import EngineThread
from livepath.server.errors import UNEXPLAINED, HttpError
from livepath.server.names import served_name
from livepath.server.openapi import describe
from livepath.server.page import page_response
from livepath.server.reply import Reply, error_response, json_response
from livepath.server.service import DIALECTS, NO_EMBEDDINGS, Service
from livepath.server.speech import SpeechBody, SpeechWorker
from livepath.server.transcriptions import TRANSCRIBING, TranscriptionBody, TranscriptWriter
from livepath.server.wire import Json

_Body = TypeVar("_Body", bound=Body)


def create_app(
    engine: Engine | None,
    model: str,
    settings: ServerSettings,
    speech: SpeechWorker | None = None,
    key_digests: tuple[str, ...] = (),
) -> FastAPI:
    """Builds the app for a text model, a music model or both.

    A replica's own keys change at each start, so `key_digests` then stand for its users' keys.
    """
    thread = EngineThread(engine, settings) if engine else None
    bodies = Bodies(settings.max_request_bytes)
    body_types: dict[str, type[Body]] = {}
    cards: dict[str, Json] = {}
    registries: list[CollectorRegistry] = []

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with thread.running() if thread else nullcontext():
            yield

    # With no `openapi_url` there are no documentation pages, which would load scripts from elsewhere.
    app = FastAPI(title="Livepath", version=version("livepath"), lifespan=lifespan, openapi_url=None)
    app.state.engine = thread
    app.state.workers = [worker for worker in (thread, speech) if worker]
    app.add_middleware(Access, settings=settings)
    _explain_errors(app)

    def post(
        path: str,
        body_type: type[_Body],
        respond: Callable[[_Body, int], Response],
        queue: EngineThread | None,
    ) -> None:
        """Registers a POST route whose body is parsed and handled on a worker thread."""

        def handle(content_type: str, caller: int, data: bytes) -> Response:
            return respond(body_type.parse(data, content_type, settings.max_json_depth), caller)

        async def route(request: Request) -> Response:
            content_type, caller = request.headers.get("content-type", ""), caller_of(request.scope)
            async with bodies.holding(request) as data:
                with queue.preparing() if queue else nullcontext():
                    return await bodies.parse(data, partial(handle, content_type, caller))

        body_types[path] = body_type
        app.add_api_route(path, route, methods=["POST"], name=path.removeprefix("/v1").strip("/"))

    if engine and thread:
        callers = key_digests or settings.api_key or ("",)
        services = [Service(engine.processor.for_caller(caller), model, settings) for caller in callers]
        for path, body_type, respond in _engine_routes(services, thread):
            post(path, body_type, respond, thread)
        cards |= services[0].names.cards
        registries.append(engine.metrics.registry)

        @app.get("/tokenizer_info")
        async def tokenizer_info() -> Response:
            return json_response(tokens.tokenizer_info(engine.processor))

    else:
        for path in DIALECTS:
            _refuse(app, path, "This server has only a --speech-model, which answers at /v1/audio/speech.")
    if speech:
        post("/v1/audio/speech", SpeechBody, lambda body, _: speech.reply(body), None)
        cards |= speech.names.cards
        registries.append(speech.registry)
    else:
        _refuse(
            app, "/v1/audio/speech", "This server has no speech model. Start it with --speech-model.", 404
        )
    for path in TRANSCRIBING.keys() - body_types.keys():
        _refuse(app, path, NO_AUDIO)
    _refuse(app, "/v1/embeddings", NO_EMBEDDINGS)

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": list(cards.values())})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        return json_response(cards[served_name(name, cards)])

    @app.head("/health", include_in_schema=False)
    @app.get("/health", response_class=Response)
    async def health() -> Response:
        if thread:
            thread.check_health()
        return Response()

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(b"".join(map(generate_latest, registries)), media_type="text/plain; version=0.0.4")

    @app.get("/version")
    async def server_version() -> Response:
        return json_response({"version": app.version})

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return json_response(describe(app, body_types, bool(settings.api_key)))

    @app.head("/", include_in_schema=False)
    @app.get("/", response_class=HTMLResponse)
    async def chat_page() -> Response:
        return page_response(200)

    return app


def _engine_routes(
    services: list[Service], thread: EngineThread
) -> Iterator[tuple[str, type[Body], Callable[[Any, int], Response]]]:
    """The routes of a language model. Each API key has its own service, and so its own cached prefixes."""

    def generate(body: GenerationBody, caller: int) -> Response:
        service = services[caller]
        service.names.resolve(body.model)
        return Reply(thread, service.prepare(body), body.stream, service.settings)

    def without_model(read: Callable[[_Body, InputProcessor], Json], body: _Body, caller: int) -> Response:
        service = services[caller]
        service.names.resolve(body.model)
        return json_response(read(body, service.processor))

    def transcribe(body: TranscriptionBody, caller: int) -> Response:
        service = services[caller]
        answer = TranscriptWriter(body, service.names.resolve(body.model), service.processor)
        return Reply(thread, answer, body.stream, service.settings)

    for path, dialect in DIALECTS.items():
        yield path, dialect, generate
    for path, form in TRANSCRIBING.items() if services[0].processor.audio_processor else ():
        yield path, form, transcribe
    yield "/v1/messages/count_tokens", CountBody, partial(without_model, tokens.count_tokens)
    yield "/tokenize", tokens.TokenizeBody, partial(without_model, tokens.tokenize)
    yield "/detokenize", tokens.DetokenizeBody, partial(without_model, tokens.detokenize)


def _refuse(app: FastAPI, path: str, reason: str, status: int = 400) -> None:
    @app.post(path, include_in_schema=False)
    async def refuse() -> Response:
        raise HttpError(status, reason)


def _explain_errors(app: FastAPI) -> None:
    @app.exception_handler(LivepathError)
    async def refused(request: Request, error: LivepathError) -> Response:
        return error_response(request.scope["path"], error)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path']:.200}"
        response = error_response(request.scope["path"], HttpError(error.status_code, message))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)  # Starlette raises it again, and uvicorn logs it
    async def failed(request: Request, error: Exception) -> Response:
        return error_response(request.scope["path"], GenerationError(UNEXPLAINED))
