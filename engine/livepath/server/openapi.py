"""The OpenAPI document. Routes read their own bodies, off the event loop, so their types are added here."""

from collections.abc import Mapping

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from livepath.server.dialects.base import Body
from livepath.server.speech import SpeechBody
from livepath.server.wire import NDJSON, Json

_REFUSALS = {
    "400": "The request is invalid, or its prompt does not fit the context",
    "401": "The API key is missing or wrong",
    "403": "The Host or Origin is not allowed",
    "404": "There is no such model",
    "413": "The body is too large",
    "500": "The model cannot be loaded, or failed as it ran",
    "503": "The server is loading, overloaded or stopping",
}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "required": ["message", "type"]}},
}
_OLLAMA_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}
_HELLO = [{"role": "user", "content": "Name three rivers."}]
_TEXTS: Json = {"input": ["The Nile", "Paris"]}
_SCORED: Json = {"queries": "Name a river.", "documents": _TEXTS["input"]}
_RERANKED: Json = {"query": "Name a river.", "documents": _TEXTS["input"]}
_EXAMPLES: Mapping[str, Json] = {
    "/v1/chat/completions": {"messages": _HELLO, "max_tokens": 20},
    "/v1/completions": {"prompt": "Three rivers:", "max_tokens": 20},
    "/v1/responses": {"input": _HELLO, "max_output_tokens": 20},
    "/v1/messages": {"messages": _HELLO, "max_tokens": 20},
    "/v1/messages/count_tokens": {"messages": _HELLO},
    "/v1/audio/speech": {"lyrics": "[verse]\nMorning light", "description": "Warm folk", "audio_duration": 1},
    "/api/chat": {"messages": _HELLO, "options": {"num_predict": 20}},
    "/api/generate": {"prompt": "Name three rivers.", "options": {"num_predict": 20}},
    "/api/show": {"model": ""},
    "/api/pull": {"model": ""},
    "/infill": {"input_prefix": "def add(a, b):\n", "input_suffix": "\nprint(add(1, 2))", "n_predict": 20},
    **dict.fromkeys(("/v1/embeddings", "/api/embed"), _TEXTS),
    "/api/embeddings": {"prompt": "The Nile"},
    **dict.fromkeys(("/score", "/v1/score"), _SCORED),
    **dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), _RERANKED),
    "/tokenize": {"prompt": "Three rivers"},
    "/detokenize": {"tokens": [100, 101]},
}


def describe(app: FastAPI, body_types: Mapping[str, type[Body]], needs_key: bool) -> Json:
    document = app.openapi()
    references, schemas = models_json_schema(
        [(body_type, "validation") for body_type in body_types.values()],
        ref_template="#/components/schemas/{model}",
    )
    document["components"] = {"schemas": schemas["$defs"] | {"Error": _ERROR}, "securitySchemes": _KEYS}
    document["security"] = [{name: []} for name in _KEYS] if needs_key else []
    for path, operations in document["paths"].items():
        is_ollama = path.startswith("/api/")
        shape = _OLLAMA_ERROR if is_ollama else {"$ref": "#/components/schemas/Error"}
        refusal = {"application/json": {"schema": shape}}
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)  # FastAPI assumes it
            responses |= {
                status: {"description": why, "content": refusal} for status, why in _REFUSALS.items()
            }
            if body_type := body_types.get(path):
                content = {"schema": references[body_type, "validation"], "example": _EXAMPLES.get(path, {})}
                operation["requestBody"] = {"required": True, "content": {body_type.media_type: content}}
                if "stream" in body_type.model_fields:
                    responses["200"]["content"][NDJSON if is_ollama else "text/event-stream"] = {}
                if body_type is SpeechBody:
                    responses["200"]["content"] = {"audio/wav": {}}
    return document
