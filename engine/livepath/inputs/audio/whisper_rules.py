"""Whisper's special tokens, and which tokens may come next in a window."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt

from livepath.inputs.audio.base import added_id
from livepath.sampling.constraint import TokenFilter
from livepath.text import Tokenizer


class Defaults(BaseModel):
    """The keys of `generation_config.json`, or of `config.json` in older checkpoints."""

    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    max_initial_timestamp_index: NonNegativeInt = 50
    is_multilingual: bool | None = None
    language: str | None = None


class Vocabulary:
    """Text comes first, then the end and the other special tokens, then a timestamp for every 20 ms."""

    def __init__(self, tokenizer: Tokenizer, defaults: Defaults, size: int) -> None:
        self.end = added_id(tokenizer, "<|endoftext|>")
        self.start = added_id(tokenizer, "<|startoftranscript|>")
        self.translate = added_id(tokenizer, "<|translate|>")
        self.transcribe = added_id(tokenizer, "<|transcribe|>")
        self.previous = added_id(tokenizer, "<|startofprev|>")
        self.no_speech = added_id(tokenizer, "<|nospeech|>", "<|nocaptions|>")
        self.no_timestamps = added_id(tokenizer, "<|notimestamps|>")
        self.time_zero = self.no_timestamps + 1
        self.latest_start = self.time_zero + defaults.max_initial_timestamp_index
        is_multilingual = size >= 51865 if defaults.is_multilingual is None else defaults.is_multilingual
        languages = range(self.start + 1, self.translate) if is_multilingual else ()
        self.languages = {tokenizer.token_text(token).strip("<|>"): token for token in languages}
        self.suppressed = [token for token in defaults.suppress_tokens if 0 <= token < size]
        self.suppressed_first = [token for token in defaults.begin_suppress_tokens if 0 <= token < size]


@dataclass(eq=False)
class WindowRules(TokenFilter):
    """The prompt ends at the start token, whose logits tell the language and whether anyone speaks.

    So the tokens that set the task are generated: each is the likeliest of its `preamble` entry.
    """

    vocabulary: Vocabulary
    preamble: list[list[int]]
    timestamps: bool

    def __post_init__(self) -> None:
        self._tokens: list[int] = []
        self._logprobs = np.zeros(0, np.float32)
        self._total_logprob = 0.0
        self.no_speech_prob = 0.0

    @property
    def avg_logprob(self) -> float:
        return self._total_logprob / max(1, len(self._tokens) - len(self.preamble))

    def accept(self, token: int) -> None:
        if len(self._tokens) >= len(self.preamble):
            self._total_logprob += float(self._logprobs[token])
        self._tokens.append(token)

    def allowed(self, logits: NDArray[np.float32]) -> NDArray[np.bool_]:
        vocabulary, step = self.vocabulary, len(self._tokens)
        if step == 0:
            self.no_speech_prob = math.exp(logits[vocabulary.no_speech] - _log_sum(logits))
        allowed = np.full(len(logits), step >= len(self.preamble))
        if step < len(self.preamble):
            allowed[self.preamble[step][logits[self.preamble[step]].argmax()]] = True
            return allowed
        spoken_ids = self._tokens[len(self.preamble) :]
        allowed[
            vocabulary.suppressed if spoken_ids else vocabulary.suppressed + vocabulary.suppressed_first
        ] = False
        if self.timestamps:
            self._keep_time(allowed, logits, spoken_ids)
        self._logprobs = logits - _log_sum(logits[allowed])
        return allowed

    def _keep_time(
        self, allowed: NDArray[np.bool_], logits: NDArray[np.float32], spoken_ids: list[int]
    ) -> None:
        """Text lies between two timestamps, and time never runs backwards."""
        vocabulary, zero = self.vocabulary, self.vocabulary.time_zero
        allowed[vocabulary.no_timestamps] = False
        latest = max(spoken_ids, default=zero)
        if not spoken_ids:
            allowed[:zero] = allowed[vocabulary.latest_start + 1 :] = False
        elif spoken_ids[-1] < zero:
            allowed[zero : latest + 1] = False
        elif len(spoken_ids) == 1 or spoken_ids[-2] >= zero:  # a segment has just opened
            allowed[zero:] = False
        else:
            allowed[: vocabulary.end] = allowed[zero:latest] = False
        # Timestamps split their likelihood many ways, so they compete with text as one.
        if _log_sum(logits[zero:][allowed[zero:]]) > logits[:zero][allowed[:zero]].max(initial=-math.inf):
            allowed[:zero] = False


def _log_sum(logits: NDArray[np.float32]) -> float:
    if not math.isfinite(top := float(logits.max(initial=-math.inf))):
        return top
    return top + math.log(np.exp(logits - top).sum())
