"""Sends one request's answer, whole or as a stream, for as long as its client is there."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from livepath.config import ServerSettings
from livepath.errors import LivepathError
from livepath.server.dialects.writer import ReplyWriter, Writer
from livepath.server.engine_thread import DeltaQueue, EngineThread
from livepath.server.errors import error_body, error_headers, explained, status_of
from livepath.server.page import chat_page
from livepath.server.refusals import log_refusal
from livepath.server.wire import to_json

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")
_STREAM_HEADERS = (
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx holds the events back
)


def json_response(body: object) -> Response:
    return Response(to_json(body), media_type="application/json")


def page_response(status: int) -> Response:
    document, headers = chat_page()
    return Response(document, status, headers | ({"WWW-Authenticate": "Bearer"} if status == 401 else {}))


def error_response(path: str, error: LivepathError) -> Response:
    return _Refusal(path, error)


class _Refusal(Response):
    def __init__(self, path: str, error: LivepathError) -> None:
        body = to_json(error_body(path, error))
        super().__init__(body, status_of(error), error_headers(error), "application/json")
        # Its frames hold the request's body, in a cycle that would last until the next full collection.
        self._error = error.with_traceback(None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        log_refusal(client_of(scope), scope["method"], scope["path"], self._error)
        await super().__call__(scope, receive, send)


def client_of(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else "an unknown address"


class Reply(Response):
    def __init__(
        self, engine: EngineThread, writer: Writer, is_streaming: bool, settings: ServerSettings
    ) -> None:
        super().__init__()
        self._engine = engine
        self._writer = writer
        self._is_streaming = is_streaming
        self._settings = settings
        self._last_sent_at = self._began_at = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self._respond(scope, receive, send))
        if self._settings.enable_log_requests:
            self._log_request(scope["path"])

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._engine.generating(self._writer.choices, self._is_streaming) as output:
                if self._is_streaming and isinstance(self._writer, ReplyWriter):
                    headers = ((b"content-type", self._writer.stream_type.encode()), *_STREAM_HEADERS)
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                    await self._stream(self._writer, output, send)
                    return
                while not output.is_over:
                    await output.take()
                    await self._queue_follow_ups(output)
            # Use asyncio's thread pool, because Starlette's may be busy tokenising other requests.
            content, media_type = await asyncio.to_thread(self._writer.response_body)
            response = Response(content, media_type=media_type)
        except Exception as error:
            response = error_response(scope["path"], explained(error))
        await response(scope, receive, send)

    async def _stream(self, writer: ReplyWriter, output: DeltaQueue, send: Send) -> None:
        clock = asyncio.create_task(self._wake_in_silence(output))
        try:
            await self._send(writer.start_events(), send)
            while not output.is_over:
                await self._send(
                    (frame for each in await output.take() for frame in writer.delta_events(each)), send
                )
                await self._queue_follow_ups(output)
                if self._until_heartbeat() <= 0:
                    await self._send(writer.heartbeat(), send)
            ending = "".join(writer.end_events())
        except Exception as error:  # the 200 is already sent, so report the error as an event
            ending = "".join(writer.failure(explained(error)))
        finally:
            clock.cancel()
        await send({"type": "http.response.body", "body": ending.encode()})

    async def _queue_follow_ups(self, output: DeltaQueue) -> None:
        # In a thread, because the next window of audio has to be decoded.
        if output.is_over and (follow_ups := await asyncio.to_thread(self._writer.follow_ups)):
            self._engine.extend(output, follow_ups)

    async def _send(self, frames: Iterable[str], send: Send) -> None:
        if text := "".join(frames):
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            self._last_sent_at = time.monotonic()

    def _until_heartbeat(self) -> float:
        return self._last_sent_at + self._settings.heartbeat_interval - time.monotonic()

    async def _wake_in_silence(self, output: DeltaQueue) -> None:
        while True:
            if (seconds := self._until_heartbeat()) <= 0:
                output.wake()
                seconds = self._settings.heartbeat_interval
            await asyncio.sleep(seconds)

    def _log_request(self, path: str) -> None:
        writer = self._writer
        endings = sorted({choice.finish_reason or "abort" for choice in writer.choices})
        _log.info(
            "%s %s: %d tokens in, %d out, %s, %.2f s",
            *(path, writer.id, writer.prompt_tokens, writer.output_tokens),
            *(", ".join(endings), time.monotonic() - self._began_at),
        )


async def while_connected(receive: Receive, respond: Coroutine[None, None, None]) -> None:
    async with asyncio.TaskGroup() as tasks:
        answering = tasks.create_task(respond)
        watching = tasks.create_task(_cancel_on_disconnect(receive, answering))
        answering.add_done_callback(lambda _: watching.cancel())


async def unless_disconnected(receive: Receive, result: Awaitable[_Result]) -> _Result:
    """Awaits the result, but cancels it and raises if the client hangs up. The body must have been read."""
    task = asyncio.current_task()
    assert task
    watching = asyncio.create_task(_cancel_on_disconnect(receive, task))
    try:
        return await result
    except asyncio.CancelledError:
        if watching.done() and not task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()


async def _cancel_on_disconnect(receive: Receive, answering: asyncio.Task[Any]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    answering.cancel()
