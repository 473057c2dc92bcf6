"""Relays a replica's response to the client, and ends it with an error if the replica is lost."""

import json

import aiohttp
from starlette.types import Send

from livepath.errors import LivepathError
from livepath.server.errors import client_message, error_body
from livepath.server.wire import NDJSON, data_frame, event_frame, json_line

_OWN_HEADERS = (b"date", b"connection", b"keep-alive", b"transfer-encoding")
_FRAME_ENDS = {"text/event-stream": b"\n\n", NDJSON: b"\n"}


class Relay:
    def __init__(self, path: str, send: Send) -> None:
        self._path = path
        self._send = send
        self.has_begun = False
        self._first = self._last = b""  # of the pieces that had events

    async def pass_on(self, response: aiohttp.ClientResponse) -> None:
        if (frame_end := _FRAME_ENDS.get(response.content_type)) is None:
            body = await response.read()  # all of it first, so that another replica could still answer
            await self._begin(response)
            await self._send({"type": "http.response.body", "body": body})
            return
        await self._begin(response)
        unsent = b""
        while piece := await response.content.readany():
            # An error must not follow half a frame.
            frames, end, unsent = (unsent + piece).rpartition(frame_end)
            if end:
                await self._send({"type": "http.response.body", "body": frames + end, "more_body": True})
                if b"data: " in frames:
                    self._first, self._last = self._first or frames, frames
        await self._send({"type": "http.response.body", "body": unsent})

    async def end_with_error(self, error: LivepathError) -> None:
        """Ends a stream with the error frames of its API."""
        await self._send({"type": "http.response.body", "body": self._ending(error).encode()})

    async def _begin(self, response: aiohttp.ClientResponse) -> None:
        headers = [(name.lower(), value) for name, value in response.raw_headers]
        kept = [(name, value) for name, value in headers if name not in _OWN_HEADERS]
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": response.status, "headers": kept})

    def _ending(self, error: LivepathError) -> str:
        body = error_body(self._path, error)
        if self._path.startswith("/api/"):
            return json_line(body)
        if self._path == "/v1/messages":
            return event_frame(body)
        if self._path == "/v1/responses" and self._first:
            problem = {"code": "server_error", "message": client_message(error)}
            response = json.loads(_data(self._first)[0])["response"] | {"status": "failed", "error": problem}
            number = json.loads(_data(self._last)[-1])["sequence_number"] + 1
            return event_frame({"type": "response.failed", "sequence_number": number, "response": response})
        return data_frame(body) + ("data: [DONE]\n\n" if self._path.endswith("/completions") else "")


def _data(frames: bytes) -> list[bytes]:
    return [line.removeprefix(b"data: ") for line in frames.split(b"\n") if line.startswith(b"data: ")]
