"""The HTTP routes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from livepath.config import ServerSettings
from livepath.errors import GenerationError, LivepathError, RequestError
from livepath.runtime.engine import Engine
from livepath.runtime.intake import Intake
from livepath.server import tokens
from livepath.server.access import Access
from livepath.server.dialects.messages import CountBody
from livepath.server.dialects.request import GenerationBody
from livepath.server.dialects.shapes import Body
from livepath.server.engine_thread import EngineThread
from livepath.server.errors import UNEXPLAINED, HttpError
from livepath.server.openapi import describe
from livepath.server.page import page_response
from livepath.server.reply import Reply, error_response, json_response
from livepath.server.service import DIALECTS, NO_EMBEDDINGS, Service
from livepath.server.wire import Json, check_size, parse_object

_Body = TypeVar("_Body", bound=Body)


def create_app(engine: Engine, model: str, settings: ServerSettings) -> FastAPI:
    thread = EngineThread(engine, settings)
    service = Service(engine.intake, model, settings)
    shapes: dict[str, type[Body]] = {}

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with thread.running():
            yield

    # With no `openapi_url` there are no documentation pages, which would load scripts from elsewhere.
    app = FastAPI(title="Livepath", version=version("livepath"), lifespan=lifespan, openapi_url=None)
    app.state.engine_thread = thread
    app.add_middleware(Access, settings=settings)
    _explain_errors(app)

    def post(path: str, shape: type[_Body], respond: Callable[[_Body], Response]) -> None:
        """Parsing, templates, tokenising and grammars all run off the event loop."""

        def handle(data: bytes) -> Response:
            return respond(service.read(shape, parse_object(data, settings.max_json_depth)))

        async def route(request: Request) -> Response:
            data = await _read_body(request, settings.max_request_bytes)
            with thread.preparing():
                return await run_in_threadpool(handle, data)

        shapes[path] = shape
        app.add_api_route(path, route, methods=["POST"], name=path.removeprefix("/v1").strip("/"))

    def generate(body: GenerationBody) -> Response:
        return Reply(thread, service.prepare(body), body.stream, settings)

    def from_text(read: Callable[[_Body, Intake], Json]) -> Callable[[_Body], Response]:
        return lambda body: json_response(read(body, engine.intake))

    for path, dialect in DIALECTS.items():
        post(path, dialect, generate)
    post("/v1/messages/count_tokens", CountBody, from_text(tokens.count_tokens))
    post("/tokenize", tokens.TokenizeBody, from_text(tokens.tokenize))
    post("/detokenize", tokens.DetokenizeBody, from_text(tokens.detokenize))

    @app.post("/v1/embeddings", include_in_schema=False)
    async def embeddings() -> Response:
        raise RequestError(NO_EMBEDDINGS)

    @app.get("/tokenizer_info")
    async def tokenizer_info() -> Response:
        return json_response(tokens.tokenizer_info(engine.intake))

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [service.model_card(name) for name in service.names]})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        return json_response(service.model_card(name))

    @app.head("/health", include_in_schema=False)
    @app.get("/health", response_class=Response)
    async def health() -> Response:
        thread.check_health()
        return Response()

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(engine.metrics.registry), media_type="text/plain; version=0.0.4")

    @app.get("/version")
    async def server_version() -> Response:
        return json_response({"version": app.version})

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return json_response(describe(app, shapes, bool(settings.api_key)))

    @app.head("/", include_in_schema=False)
    @app.get("/", response_class=HTMLResponse)
    async def chat_page() -> Response:
        return page_response(200)

    return app


async def _read_body(request: Request, limit: int) -> bytes:
    """Refuses an oversized body before it is all in memory."""
    check_size(int(request.headers.get("content-length", 0)), limit, "request body")
    body = bytearray()
    async for piece in request.stream():
        check_size(len(body) + len(piece), limit, "request body")
        body += piece
    return bytes(body)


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
