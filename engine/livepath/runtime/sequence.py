"""One continuation of one prompt, from the queue to its last token."""

import time
from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from livepath.sampling.logprobs import TokenScore
from livepath.sampling.params import SamplingParams
from livepath.sampling.sampler import SamplingState
from livepath.text import Detokenizer, Tokenizer

FinishReason = Literal["stop", "length", "abort", "error"]


@dataclass(frozen=True)
class Update:
    """What a sequence has gained. Its last update has a finish reason."""

    sequence: "Sequence"
    token_ids: list[int]
    text: str
    scores: list[TokenScore]  # one for each token, if logprobs were asked for
    finish_reason: FinishReason | None


class Sequence:
    def __init__(
        self,
        prompt_ids: list[int],
        params: SamplingParams,
        seed: int,
        end_ids: Set[int],
        max_model_len: int,
        tokenizer: Tokenizer,
    ) -> None:
        self.prompt_ids = prompt_ids
        self.params = params
        self._tokenizer = tokenizer
        self._stop_ids = set(params.stop_token_ids or ()) | (set() if params.ignore_eos else end_ids)
        self._detokenizer = Detokenizer(params.stop or (), params.include_stop_str_in_output)
        self.sampling = SamplingState(params, seed, prompt_ids, self._stop_ids)
        room = max_model_len - len(prompt_ids)
        self.max_tokens = room if params.max_tokens is None else min(params.max_tokens, room)

        self.token_ids = list(prompt_ids)
        self.prompt_scores: list[TokenScore] = []  # from the second token on
        self._scores: list[TokenScore] = []
        self._pieces: list[str] = []
        self.finish_reason: FinishReason | None = None
        self.stop_reason: str | int | None = None
        self.error: Exception | None = None

        # The scheduler's bookkeeping.
        self.computed = 0  # tokens whose keys and values are in the cache
        self.blocks: list[int] = []
        self.block_hashes: list[bytes] = []
        self.cached_tokens: int | None = None  # how much of the prompt was a prefix hit

        self.arrived_at = self.last_token_at = time.monotonic()

    @property
    def generated(self) -> int:
        return len(self.token_ids) - len(self.prompt_ids)

    @property
    def scores_prompt(self) -> bool:
        """Whether prompt positions still owe a log-probability, and so must really be computed."""
        return self.params.prompt_logprobs is not None and len(self.prompt_scores) < len(self.prompt_ids) - 1

    def append(self, token_id: int, score: TokenScore | None) -> Update:
        params = self.params
        self.token_ids.append(token_id)
        self.sampling.accept(token_id)
        is_stop = token_id in self._stop_ids
        is_last = is_stop or self.generated >= self.max_tokens
        text = self._detokenizer.feed(
            self.spelling(token_id), may_stop=self.generated > params.min_tokens, last=is_last
        )
        if self._detokenizer.matched is not None:
            self.finish_reason, self.stop_reason = "stop", self._detokenizer.matched
        elif is_stop:
            self.finish_reason = "stop"
            self.stop_reason = token_id if token_id in (params.stop_token_ids or ()) else None
        elif is_last:
            self.finish_reason = "length"
        self._pieces.append(text)
        scores = [] if score is None else [score]
        self._scores += scores
        return Update(self, [token_id], text, scores, self.finish_reason)

    def spelling(self, token_id: int) -> bytes:
        """What a generated token adds to this sequence's text."""
        if token_id in self._stop_ids and not self.params.include_stop_str_in_output:
            return b""
        if self.params.skip_special_tokens and self._tokenizer.is_control(token_id):
            return b""
        return self._tokenizer.token_bytes(token_id)

    def everything(self) -> Update:
        """All the updates so far, as one."""
        output_ids = self.token_ids[len(self.prompt_ids) :]
        return Update(self, output_ids, "".join(self._pieces), self._scores, self.finish_reason)

    def end(self, reason: FinishReason, error: Exception | None = None) -> Update:
        self.finish_reason, self.error = reason, error
        return Update(self, [], "", [], reason)
