"""One request's answer, whole or as server-sent events. A dialect supplies only the shape of a choice."""

import asyncio
import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from livepath.errors import LivepathError
from livepath.runtime.outputs import prompt_logprobs
from livepath.runtime.sequence import Sequence, Update
from livepath.server.engine_thread import EngineThread
from livepath.server.errors import error_body, error_response, json_response
from livepath.server.schema import GenerationRequest
from livepath.text import Tokenizer

Json = dict[str, Any]


class Dialect(ABC):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(
        self, request: GenerationRequest, prompts: list[list[Sequence]], tokenizer: Tokenizer
    ) -> None:
        self.request = request
        self.prompts = prompts  # each prompt's choices
        self.tokenizer = tokenizer

    @abstractmethod
    def whole(self, sequence: Sequence) -> Json:
        """A finished choice."""

    @abstractmethod
    def deltas(self, update: Update) -> Iterator[Json]:
        """The streamed pieces of a choice that one update gives."""

    def about_prompt(self) -> Json:
        """Fields that go beside the choices, in the whole reply or the first chunk."""
        return {}

    def token_name(self, token_id: int) -> str:
        return (
            f"token_id:{token_id}"
            if self.request.return_tokens_as_token_ids
            else self.tokenizer.token_text(token_id)
        )

    def ending(self, update: Update) -> Json:
        stop_reason = update.sequence.stop_reason if update.finish_reason else None
        ending: Json = {"finish_reason": update.finish_reason, "stop_reason": stop_reason}
        if self.request.return_token_ids:
            ending["token_ids"] = update.token_ids
        return ending

    def prompt_fields(self, sequence: Sequence) -> Json:
        fields: Json = {"prompt_token_ids": sequence.prompt_ids} if self.request.return_token_ids else {}
        if self.request.prompt_logprobs is not None:
            fields["prompt_logprobs"] = [
                position and {token: asdict(entry) for token, entry in position.items()}
                for position in prompt_logprobs(sequence, self.tokenizer) or ()
            ]
        return fields


class Reply(Response):
    def __init__(self, engine: EngineThread, model: str, dialect: Dialect) -> None:
        super().__init__()
        self._engine = engine
        self._dialect = dialect
        choices = [sequence for prompt in dialect.prompts for sequence in prompt]
        self._index_of = {sequence: index for index, sequence in enumerate(choices)}
        self._envelope = {
            "id": f"{dialect.id_prefix}-{uuid.uuid4().hex}",
            "object": dialect.chunk_object if dialect.request.stream else dialect.whole_object,
            "created": int(time.time()),
            "model": model,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._stream(send) if self._dialect.request.stream else self._whole(scope, receive, send)
        async with asyncio.TaskGroup() as tasks:
            answering = tasks.create_task(answer)
            watching = tasks.create_task(_cancel_on_disconnect(receive, answering))
            answering.add_done_callback(lambda _: watching.cancel())

    async def _batches(self, updates: asyncio.Queue[Update]) -> AsyncIterator[list[Update]]:
        """Everything that has arrived since the last batch, until each choice has finished."""
        unfinished = len(self._index_of)
        while unfinished:
            batch = [await updates.get(), *(updates.get_nowait() for _ in range(updates.qsize()))]
            for update in batch:
                if update.finish_reason == "error" and update.sequence.error:
                    raise update.sequence.error
                unfinished -= update.finish_reason is not None
            yield batch

    async def _whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._engine.generating(list(self._index_of)) as updates:
                async for _ in self._batches(updates):
                    pass
            choices = [
                {"index": index, **self._dialect.whole(sequence)}
                for sequence, index in self._index_of.items()
            ]
            body = {
                **self._envelope,
                "choices": choices,
                "usage": self._usage(),
                **self._dialect.about_prompt(),
            }
            response = json_response(body)
        except LivepathError as error:
            response = error_response(error)
        await response(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        closing: list[Json] = []
        try:
            with self._engine.generating(list(self._index_of)) as updates:
                is_first = True
                async for batch in self._batches(updates):
                    chunks = [chunk for update in batch for chunk in self._chunks(update)]
                    if is_first:
                        chunks[0] |= self._dialect.about_prompt()
                        is_first = False
                    await send({"type": "http.response.body", "body": _events(chunks), "more_body": True})
            options = self._dialect.request.stream_options
            if options and options.include_usage:
                closing = [{**self._envelope, "choices": [], "usage": self._usage()}]
        except LivepathError as error:
            closing = [error_body(error)]
        await send({"type": "http.response.body", "body": _events(closing) + b"data: [DONE]\n\n"})

    def _chunks(self, update: Update) -> Iterator[Json]:
        for delta in self._dialect.deltas(update):
            yield {**self._envelope, "choices": [{"index": self._index_of[update.sequence], **delta}]}

    def _usage(self) -> Json:
        prompts = [choices[0] for choices in self._dialect.prompts]
        prompt_tokens = sum(len(prompt.prompt_ids) for prompt in prompts)
        completion_tokens = sum(sequence.generated for sequence in self._index_of)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(prompt.cached_tokens or 0 for prompt in prompts)},
        }


async def _cancel_on_disconnect(receive: Receive, answering: asyncio.Task[None]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    answering.cancel()


def _events(chunks: list[Json]) -> bytes:
    return "".join(f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n" for chunk in chunks).encode()
