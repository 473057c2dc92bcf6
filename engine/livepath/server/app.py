"""The HTTP routes."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from prometheus_client import generate_latest

from livepath.config import ServerSettings
from livepath.runtime.engine import Engine
from livepath.server.body_limit import BodyLimit
from livepath.server.chat import Chat, ChatRequest
from livepath.server.completions import CompletionRequest, Completions
from livepath.server.engine_thread import EngineThread
from livepath.server.errors import UnknownModelError, explain_errors, json_response
from livepath.server.reply import Json, Reply


def create_app(engine: Engine, model: str, settings: ServerSettings) -> FastAPI:
    thread = EngineThread(engine)
    names = settings.served_model_name or (model,)
    created = int(time.time())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with thread.running():
            yield

    def served_name(asked: str | None) -> str:
        if asked and asked not in names:
            message = f"The model {asked!r:.200} does not exist. This server has {', '.join(names)}."
            raise UnknownModelError(message, "model", "model_not_found")
        return asked or names[0]

    def model_card(name: str) -> Json:
        card = {"id": name, "object": "model", "created": created, "owned_by": "livepath", "root": model}
        return card | {"max_model_len": engine.intake.max_model_len}

    # The documentation pages would load scripts from elsewhere.
    app = FastAPI(title="Livepath", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(BodyLimit, limit=settings.max_request_bytes)
    explain_errors(app)

    # These two are not async, so templates and tokenising run off the event loop.
    @app.post("/v1/chat/completions")
    def chat(request: ChatRequest) -> Response:
        return Reply(thread, served_name(request.model), Chat(request, engine.intake))

    @app.post("/v1/completions")
    def completions(request: CompletionRequest) -> Response:
        return Reply(thread, served_name(request.model), Completions(request, engine.intake))

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [model_card(name) for name in names]})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        return json_response(model_card(served_name(name)))

    @app.get("/health")
    async def health() -> Response:
        return Response(status_code=200 if thread.is_healthy else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(engine.metrics.registry), media_type="text/plain; version=0.0.4")

    return app
