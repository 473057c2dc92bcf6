"""The HTTP routes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from livepath.config import ServerSettings
from livepath.errors import GenerationError, LivepathError
from livepath.inputs.processor import NO_AUDIO
from livepath.server import ollama_models, tokens
from livepath.server.access import Access
from livepath.server.bodies import Bodies
from livepath.server.dialects.base import Body
from livepath.server.dialects.pooling import POOLING
from livepath.server.errors import UNEXPLAINED, HttpError
from livepath.server.model_metrics import ModelMetrics
from livepath.server.model_routes import Dispatcher, model_routes
from livepath.server.names import served_name
from livepath.server.openapi import describe
from livepath.server.registry import Registry
from livepath.server.reply import error_response, json_response, page_response
from livepath.server.service import DIALECTS
from livepath.server.speech import SpeechBody, SpeechWorker
from livepath.server.wire import Json

_Body = TypeVar("_Body", bound=Body)


def create_app(registry: Registry, settings: ServerSettings, speech: SpeechWorker | None) -> FastAPI:
    """Builds the app for the registry's models, a music model or both."""
    bodies = Bodies(settings.max_request_bytes)
    dispatcher = Dispatcher(registry, bodies, settings)
    body_types: dict[str, type[Body]] = {}

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with registry.running():
            yield

    # With no `openapi_url` there are no documentation pages, which would load scripts from elsewhere.
    app = FastAPI(title="Livepath", version=version("livepath"), lifespan=lifespan, openapi_url=None)
    app.state.registry = registry
    app.state.workers = [worker for worker in (registry, speech) if worker]
    app.add_middleware(Access, settings=settings)
    _explain_errors(app)

    def post(path: str, body_type: type[Body], answer: Callable[[Request], Awaitable[Response]]) -> None:
        async def route(request: Request) -> Response:
            return await answer(request)

        body_types[path] = body_type
        app.add_api_route(path, route, methods=["POST"], name=path.removeprefix("/v1").strip("/"))

    def post_without_model(path: str, body_type: type[_Body], respond: Callable[[_Body], Response]) -> None:
        """Registers a POST route that loads no model. Its body is parsed and handled on a worker thread."""

        async def answer(request: Request) -> Response:
            content_type, depth = request.headers.get("content-type", ""), settings.max_json_depth
            async with bodies.holding(request) as data:
                return await bodies.parse(
                    data, lambda data: respond(body_type.parse(data, content_type, depth))
                )

        post(path, body_type, answer)

    # A model whose files could not be read may yet turn out to take audio.
    takes_audio = any(model.can("transcription") or not model.info for model in registry.models)
    for each in model_routes():
        if each.needs == "transcription" and not takes_audio:
            _refuse(app, each.path, NO_AUDIO)
        elif registry.models:
            post(each.path, each.body_type, partial(dispatcher.answer, each))
        elif each.path in (*DIALECTS, *POOLING):
            _refuse(
                app, each.path, "This server has only a --speech-model, which answers at /v1/audio/speech."
            )
    if speech:
        post_without_model("/v1/audio/speech", SpeechBody, speech.reply)
    else:
        _refuse(
            app, "/v1/audio/speech", "This server has no speech model. Start it with --speech-model.", 404
        )

    if registry.models:
        for path, describe_one in (("/api/show", ollama_models.show), ("/api/pull", ollama_models.pull)):
            post_without_model(path, ollama_models.NamedBody, partial(_describing, describe_one, registry))

        @app.get("/tokenizer_info")
        async def tokenizer_info(model: str | None = None) -> Response:
            with await registry.lease(registry.find(model, "completion")) as lease:
                return json_response(tokens.tokenizer_info(lease.loaded.engine.processor))

    def cards() -> dict[str, Json]:
        listed = {name: card for model in registry.models for name, card in model.cards().items()}
        return listed | (speech.names.cards if speech else {})

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": list(cards().values())})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        return json_response(cards()[served_name(name, cards())])

    _add_ollama_routes(app, registry)

    @app.head("/health", include_in_schema=False)
    @app.get("/health", response_class=Response)
    async def health() -> Response:
        registry.check_health()
        return Response()

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        collectors: list[Collector] = [ModelMetrics(registry), *([speech.registry] if speech else [])]
        return Response(b"".join(map(generate_latest, collectors)), media_type="text/plain; version=0.0.4")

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


def _add_ollama_routes(app: FastAPI, registry: Registry) -> None:
    @app.head("/api/tags", include_in_schema=False)
    @app.get("/api/tags")
    async def ollama_tags() -> Response:
        return json_response(ollama_models.tags(registry))

    @app.get("/api/ps")
    async def ollama_running() -> Response:
        return json_response(ollama_models.running(registry))

    @app.get("/api/version")
    async def ollama_version() -> Response:
        return json_response({"version": ollama_models.OLLAMA_VERSION})

    for action in ("create", "copy", "push", "delete"):
        _refuse(app, f"/api/{action}", ollama_models.FIXED_LIST)


def _describing(describe: Callable[[Registry, _Body], Json], registry: Registry, body: _Body) -> Response:
    return json_response(describe(registry, body))


def _refuse(app: FastAPI, path: str, reason: str, status: int = 400) -> None:
    @app.api_route(path, methods=["DELETE" if path == "/api/delete" else "POST"], include_in_schema=False)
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
