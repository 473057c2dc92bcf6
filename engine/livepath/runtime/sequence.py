"""One continuation of one prompt, from the queue to its last token."""

import time
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Literal

from livepath.graph import DeviceToken
from livepath.multimodal import MultimodalItem
from livepath.outputs.answer import Answer, Event, answer_of, joined
from livepath.outputs.detokenizer import Detokenizer
from livepath.outputs.parser import AnswerParser
from livepath.sampling.constraint import TokenFilter
from livepath.sampling.logprobs import TokenScore
from livepath.sampling.params import SamplingParams
from livepath.sampling.sampler import SamplingState
from livepath.sampling.thinking import ThinkingBudget
from livepath.speculation import Drafting
from livepath.text import AnswerStyle, Tokenizer

FinishReason = Literal["stop", "length", "abort", "error"]


@dataclass(frozen=True)
class Update:
    """What a sequence has gained. Its last update has a finish reason."""

    sequence: "Sequence"
    token_ids: list[int]
    text: str
    scores: list[TokenScore]  # one for each token, if logprobs were asked for
    finish_reason: FinishReason | None
    events: list[Event]  # what the text turned out to say

    def then(self, later: "Update") -> "Update":
        return replace(
            later,
            token_ids=self.token_ids + later.token_ids,
            text=self.text + later.text,
            scores=self.scores + later.scores,
            events=self.events + later.events,
        )


class Sequence:
    def __init__(
        self,
        prompt_ids: list[int],
        params: SamplingParams,
        seed: int,
        end_ids: Set[int],
        max_model_len: int,
        tokenizer: Tokenizer,
        *,
        style: AnswerStyle,
        constraint: TokenFilter | None,
        priority: int,
        cache_salt: bytes,
        sounds: tuple[MultimodalItem, ...],
    ) -> None:
        self.prompt_ids = prompt_ids
        self.sounds = sounds
        self.params = params
        self._tokenizer = tokenizer
        ignores_end = params.ignore_eos and constraint is None  # nothing can follow the end of a grammar
        self._stop_ids = set(params.stop_token_ids or ()) | (set() if ignores_end else end_ids)
        self._marker_ids = {tokenizer.added_id(marker) for marker in style.markers}
        self._parser = AnswerParser(style, is_structured=params.structured_outputs is not None)
        self._detokenizer = Detokenizer(params.stop or (), params.include_stop_str_in_output)
        budget = _thinking_budget(params, style, tokenizer)
        self.sampling = SamplingState(params, seed, prompt_ids, self._stop_ids, constraint, budget)
        room = max_model_len - len(prompt_ids)
        self.max_tokens = room if params.max_tokens is None else min(params.max_tokens, room)

        self.token_ids = list(prompt_ids)
        self.awaited: DeviceToken | None = None  # the next one, drawn but not yet on the host
        self.prompt_scores: list[TokenScore] = []  # from the second token on
        self._scores: list[TokenScore] = []
        self._pieces: list[str] = []
        self._events: list[Event] = []
        self.reasoning_tokens = 0
        self.finish_reason: FinishReason | None = None
        self.stop_reason: str | int | None = None
        self.error: Exception | None = None

        # The scheduler's bookkeeping.
        self.priority = priority  # lower goes first
        self.ticket = -1  # its place in the order of arrival
        self.cache_salt = cache_salt
        self.computed = 0  # tokens whose keys and values are in the cache
        self.blocks: list[int] = []
        self.block_hashes: list[bytes] = []
        self.cached_tokens: int | None = None  # how much of the prompt was a prefix hit
        self.drafting = Drafting()

        self.arrived_at = self.last_token_at = time.monotonic()
        self.scheduled_at: float | None = None
        self.first_token_at: float | None = None
        self.finished_at: float | None = None

    @property
    def generated(self) -> int:
        return len(self.token_ids) - len(self.prompt_ids)

    @property
    def length(self) -> int:
        return len(self.token_ids) + (self.awaited is not None)

    def ids(self, start: int, end: int) -> list[int]:
        known = self.token_ids[start:end]
        return [*known, self.awaited] if self.awaited is not None and end == self.length else known

    @property
    def scores_prompt(self) -> bool:
        """Whether prompt positions still owe a log-probability, and so must really be computed."""
        return self.params.prompt_logprobs is not None and len(self.prompt_scores) < len(self.prompt_ids) - 1

    @property
    def called_tools(self) -> bool:
        """Whether it ended of its own accord, with calls that are all whole."""
        calls = self.answer().calls if self.finish_reason == "stop" else []
        return bool(calls) and all(call.complete for call in calls)

    def append(self, token_id: int, score: TokenScore | None) -> Update:
        params = self.params
        self.token_ids.append(token_id)
        is_stop = token_id in self._stop_ids
        is_last = is_stop or self.generated >= self.max_tokens
        text = self._detokenizer.feed(
            self.spelling(token_id), may_stop=self.generated > params.min_tokens, last=is_last
        )
        matched = self._detokenizer.matched
        events = self._parse(text, is_last or matched is not None)
        if matched is not None:
            self.finish_reason, self.stop_reason = "stop", matched
        elif is_stop:
            self.finish_reason = "stop"
            self.stop_reason = token_id if token_id in (params.stop_token_ids or ()) else None
        elif self._parser.has_enough_calls:
            self.finish_reason = "stop"
        elif is_last:
            self.finish_reason = "length"
        now = time.monotonic()
        self.first_token_at = self.first_token_at or now
        self.finished_at = now if self.finish_reason else None
        scores = [] if score is None else [score]
        self._scores += scores
        return Update(self, [token_id], text, scores, self.finish_reason, events)

    def _parse(self, text: str, last: bool) -> list[Event]:
        was_reasoning = self._parser.is_reasoning
        events = self._parser.feed(text, last)
        self.reasoning_tokens += was_reasoning or self._parser.is_reasoning
        self._pieces.append(text)
        self._events += events
        return events

    def spelling(self, token_id: int) -> bytes:
        """What a generated token adds to this sequence's text."""
        if token_id in self._stop_ids and not self.params.include_stop_str_in_output:
            return b""
        is_hidden = self.params.skip_special_tokens and token_id not in self._marker_ids
        if is_hidden and self._tokenizer.is_control(token_id):
            return b""
        return self._tokenizer.token_bytes(token_id)

    def everything(self) -> Update:
        """All the updates so far, as one."""
        output_ids = self.token_ids[len(self.prompt_ids) :]
        return Update(
            self, output_ids, "".join(self._pieces), self._scores, self.finish_reason, joined(self._events)
        )

    def answer(self) -> Answer:
        return answer_of(self._events)

    def end(self, reason: FinishReason, error: Exception | None = None) -> Update:
        self.finish_reason, self.error = reason, error
        self.finished_at = time.monotonic()
        return Update(self, [], "", [], reason, [])


def _thinking_budget(
    params: SamplingParams, style: AnswerStyle, tokenizer: Tokenizer
) -> ThinkingBudget | None:
    tokens, layout = params.thinking_token_budget, style.reasoning
    if tokens is None or tokens == -1 or layout is None:
        return None
    end_ids = tokenizer.encode(layout.end, add_special_tokens=False)
    markers = (layout.start, layout.end)
    return ThinkingBudget(tokens, markers, end_ids, tokenizer.token_bytes, style.starts_in_reasoning)
