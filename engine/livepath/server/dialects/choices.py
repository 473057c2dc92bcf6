"""What chat and completions share: a list of choices, streamed as chunks that end with `[DONE]`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from pydantic import Field

from livepath.errors import LivepathError
from livepath.outputs.choice import Choice, Delta
from livepath.outputs.results import prompt_logprobs
from livepath.server.dialects.base import RequestModel
from livepath.server.dialects.request import GenerationBody
from livepath.server.dialects.writer import Generation, ReplyWriter
from livepath.server.errors import openai_error
from livepath.server.wire import Json, data_frame

_DONE = "data: [DONE]\n\n"


class StreamOptions(RequestModel):
    include_usage: bool = Field(default=False, description="Adds a last chunk, with usage and no choices.")
    continuous_usage_stats: bool = Field(
        default=False, description="With include_usage: usage in every chunk."
    )


class ChoicesBody(GenerationBody):
    n: int = Field(1, description="Choices for each prompt.")
    max_tokens: int | None = Field(None, description="Cut to what the context has room for.")
    prompt_logprobs: int | None = Field(None, description="Scores the prompt, with this many alternatives.")
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False


class ChoicesWriter(ReplyWriter):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, body: ChoicesBody, generation: Generation) -> None:
        super().__init__(generation, self.id_prefix)
        self._body = body
        self._index_of = {choice: index for index, choice in enumerate(self.choices)}
        self._counts_always = body.stream_options.include_usage and body.stream_options.continuous_usage_stats
        # The choices run ahead of the stream, so it keeps its own count.
        self._streamed_tokens = 0
        self._has_begun = False

    @abstractmethod
    def whole_choice(self, choice: Choice) -> Json:
        """A finished choice."""

    @abstractmethod
    def chunks(self, delta: Delta) -> Iterable[Json]:
        """The streamed pieces of a choice that one delta gives."""

    def about_prompt(self) -> Json:
        """Fields that go beside the choices, in the whole reply or the first chunk."""
        return {}

    def response_json(self) -> Json:
        choices = [{"index": index, **self.whole_choice(choice)} for choice, index in self._index_of.items()]
        return self._envelope(self.whole_object, choices) | {"usage": self._usage()} | self.about_prompt()

    def delta_events(self, delta: Delta) -> Iterator[str]:
        self._streamed_tokens += len(delta.token_ids)
        for piece in self.chunks(delta):
            chunk = self._envelope(self.chunk_object, [{"index": self._index_of[delta.choice], **piece}])
            if not self._has_begun:
                chunk |= self.about_prompt()
                self._has_begun = True
            if self._counts_always:
                chunk["usage"] = self._counts(self._streamed_tokens)
            yield data_frame(chunk)

    def heartbeat(self) -> Iterator[str]:
        yield ": heartbeat\n\n"  # a chunk with no token would pass for the first one

    def end_events(self) -> Iterator[str]:
        if self._body.stream_options.include_usage:
            yield data_frame(self._envelope(self.chunk_object, []) | {"usage": self._usage()})
        yield _DONE

    def failure(self, error: LivepathError) -> Iterable[str]:
        return data_frame(openai_error(error)), _DONE

    def token_name(self, token_id: int) -> str:
        return (
            f"token_id:{token_id}" if self._body.return_tokens_as_token_ids else super().token_name(token_id)
        )

    def ending(self, delta: Delta) -> Json:
        ending: Json = {"finish_reason": None, "stop_reason": None}
        if delta.finish_reason:
            ending["finish_reason"] = "tool_calls" if delta.choice.called_tools else delta.finish_reason
            ending["stop_reason"] = delta.choice.stop_reason
        if self._body.return_token_ids:
            ending["token_ids"] = delta.token_ids
        return ending

    def prompt_fields(self, choice: Choice) -> Json:
        fields: Json = {"prompt_token_ids": choice.prompt.token_ids} if self._body.return_token_ids else {}
        if self._body.prompt_logprobs is not None:
            fields["prompt_logprobs"] = [
                position and {token: asdict(entry) for token, entry in position.items()}
                for position in prompt_logprobs(choice, self.generation.tokenizer) or ()
            ]
        return fields

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        model = self.generation.model
        return {"id": self.id, "object": kind, "created": self.created, "model": model, "choices": choices}

    def _counts(self, output_tokens: int) -> Json:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": self.prompt_tokens + output_tokens,
        }

    def _usage(self) -> Json:
        usage = self._counts(self.output_tokens)
        if self.generation.reports_cache:
            usage["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        if self.reasoning_tokens:
            usage["completion_tokens_details"] = {"reasoning_tokens": self.reasoning_tokens}
        return usage
