"""The base of each dialect's reply writer, which turns choices into JSON or server-sent events."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from livepath.errors import LivepathError
from livepath.outputs.choice import Choice, Delta
from livepath.sampling.logprobs import TokenScore
from livepath.server.wire import Json, to_json
from livepath.text import Tokenizer


@dataclass(frozen=True)
class Generation:
    """The choices of one HTTP request, and what a writer needs to describe them."""

    model: str
    choices: list[list[Choice]]  # for each prompt
    tokenizer: Tokenizer
    reports_cache: bool


class Writer(ABC):
    """Writes one reply, whole, once its choices have finished."""

    def __init__(self, by_prompt: list[list[Choice]], id_prefix: str) -> None:
        self.choices = [choice for choices in by_prompt for choice in choices]
        self.id = new_id(id_prefix)
        self.created = int(time.time())
        self.prompt_tokens = sum(len(choices[0].prompt.token_ids) for choices in by_prompt)

    @abstractmethod
    def response_json(self) -> Json: ...

    def response_body(self) -> tuple[str, str]:
        """The finished answer as it is sent, and its media type."""
        return to_json(self.response_json()), "application/json"

    def follow_ups(self) -> list[Choice]:
        """More choices to run, now that all the earlier ones have finished. They join `choices`."""
        return []

    @property
    def output_tokens(self) -> int:
        return sum(len(choice.token_ids) for choice in self.choices)


class ReplyWriter(Writer):
    """Writes generated text: whole with `response_json`, or as a stream with the `*_events` methods."""

    stream_type = "text/event-stream; charset=utf-8"

    def __init__(self, generation: Generation, id_prefix: str) -> None:
        super().__init__(generation.choices, id_prefix)
        self.generation = generation

    def start_events(self) -> Iterable[str]:
        return ()

    @abstractmethod
    def delta_events(self, delta: Delta) -> Iterable[str]: ...

    @abstractmethod
    def heartbeat(self) -> Iterable[str]: ...

    @abstractmethod
    def end_events(self) -> Iterable[str]: ...

    @abstractmethod
    def failure(self, error: LivepathError) -> Iterable[str]:
        """Ends the stream in place of `end_events`."""

    @property
    def cached_tokens(self) -> int:
        cached = sum(choices[0].sequence.cached_tokens or 0 for choices in self.generation.choices)
        return cached if self.generation.reports_cache else 0

    @property
    def reasoning_tokens(self) -> int:
        return sum(choice.reasoning_tokens for choice in self.choices)

    def durations(self) -> tuple[float, float]:
        """The seconds of the first choice's prefill, and of its decoding. Clients divide by them."""
        choice = self.choices[0]
        began = choice.sequence.scheduled_at or choice.stats.arrived_at
        first = choice.stats.first_token_at or began
        return max(1e-6, first - began), max(1e-6, (choice.stats.last_token_at or first) - first)

    def token_name(self, token_id: int) -> str:
        return self.generation.tokenizer.token_text(token_id)

    def scored_tokens(self, token_ids: list[int], scores: list[TokenScore]) -> list[Json]:
        return [
            self._scored(token, score.logprob) | {"top_logprobs": [self._scored(*top) for top in score.top]}
            for token, score in zip(token_ids, scores, strict=True)
        ]

    def _scored(self, token_id: int, logprob: float) -> Json:
        token_bytes = list(self.generation.tokenizer.token_bytes(token_id))
        return {"token": self.token_name(token_id), "logprob": logprob, "bytes": token_bytes}


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex
