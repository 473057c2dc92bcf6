"""Every failure as OpenAI's error object."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from livepath.errors import LivepathError, RequestError


class UnknownModelError(RequestError):
    pass


def json_response(body: object, status: int = 200) -> Response:
    # ASCII escapes can carry any text that a client sent, lone surrogates included.
    return Response(
        json.dumps(body, separators=(",", ":"), allow_nan=False), status, media_type="application/json"
    )


def error_body(error: Exception) -> dict[str, Any]:
    if isinstance(error, RequestError):
        return _body(str(error), "invalid_request_error", error.param, error.code)
    return _body(str(error), "server_error")


def error_response(error: Exception) -> Response:
    status = 404 if isinstance(error, UnknownModelError) else 400 if isinstance(error, RequestError) else 500
    return json_response(error_body(error), status)


def explain_errors(app: FastAPI) -> None:
    @app.exception_handler(LivepathError)
    async def refused(request: Request, error: LivepathError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        return error_response(_first_problem(error))

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> Response:
        response = json_response(_body(error.detail, "invalid_request_error"), error.status_code)
        response.headers.update(error.headers or {})
        return response


def _first_problem(error: RequestValidationError) -> RequestError:
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        return RequestError(
            f"The body is not valid JSON: {problem['ctx']['error']} at character {problem['loc'][1]}."
        )
    if len(problem["loc"]) < 2:
        return RequestError("The body must be a JSON object, sent with Content-Type: application/json.")
    return RequestError(f"{'.'.join(map(str, problem['loc'][1:])):.100}: {problem['msg']}", problem["loc"][1])


def _body(message: str, kind: str, param: str | None = None, code: str | None = None) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
