"""Every failure as a status and an error object, in the shape of OpenAI, Anthropic or Ollama."""

import json
import logging
from http import HTTPStatus
from typing import Any

from livepath.errors import ContextLengthError, GenerationError, LivepathError, RequestError, WeightFileError

_log = logging.getLogger(__name__)
UNEXPLAINED = "The server failed on this request; its log says why."
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


class HttpError(RequestError):
    """A refusal whose status is not 400."""

    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message, param, code)
        self.status = status


def unavailable(reason: str) -> HttpError:
    return HttpError(503, reason, code="unavailable")


def queue_full(taken: int) -> HttpError:
    message = f"The queue is full, with {taken} requests (--max-num-queued-reqs). Try again shortly."
    return HttpError(503, message, code="queue_full")


def explained(error: Exception) -> LivepathError:
    """What the client is told. A bug's details go to the log alone."""
    if isinstance(error, LivepathError):
        return error
    _log.error("A request failed", exc_info=error)
    return GenerationError(UNEXPLAINED)


def client_message(error: LivepathError) -> str:
    """The error's text, unless it is the server's own failure and may hold a path on the server."""
    message = str(error)
    if isinstance(error, WeightFileError):
        return message.replace(str(error.path), error.path.name)
    return UNEXPLAINED if status_of(error) >= 500 and ("/" in message or "\\" in message) else message


def status_of(error: LivepathError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return 400 if isinstance(error, RequestError) else 500


def error_headers(error: LivepathError) -> dict[str, str]:
    return {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status_of(error), {})


def error_body(path: str, error: LivepathError) -> dict[str, Any]:
    if path.startswith("/api/"):
        return ollama_error(error)
    return anthropic_error(error) if path.startswith("/v1/messages") else openai_error(error)


def raw_response(path: str, error: LivepathError, page: tuple[str, dict[str, str]] | None = None) -> bytes:
    """A whole HTTP response, for a connection that no app is answering and that is about to close.

    A `page`, with its headers, takes the place of the error object.
    """
    text, headers = page or (json.dumps(error_body(path, error)), {"Content-Type": "application/json"})
    body, status = text.encode(), HTTPStatus(status_of(error))
    headers = headers | {"Content-Length": str(len(body)), "Connection": "close"} | error_headers(error)
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status.value} {status.phrase}\r\n{lines}\r\n".encode() + body


def openai_error(error: LivepathError) -> dict[str, Any]:
    kind = "invalid_request_error" if status_of(error) < 500 else "server_error"
    param, code = (error.param, error.code) if isinstance(error, RequestError) else (None, None)
    return {"error": {"message": client_message(error), "type": kind, "param": param, "code": code}}


def ollama_error(error: LivepathError) -> dict[str, Any]:
    return {"error": client_message(error)}


def anthropic_error(error: LivepathError) -> dict[str, Any]:
    message = client_message(error)
    if isinstance(error, ContextLengthError):  # agents match these words, and then compact their history
        most = min(error.limit, error.tokens - 1)  # a prompt that fills the context is too long as well
        message = f"prompt is too long: {error.tokens} tokens > {most} maximum"
    kind = _ANTHROPIC_TYPES.get(status_of(error), "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}
