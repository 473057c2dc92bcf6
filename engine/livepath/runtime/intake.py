"""Turns prompts and conversations into checked sequences. Any thread may call it."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from livepath.checkpoint import Checkpoint, read_text
from livepath.config import EngineSettings
from livepath.errors import ModelError, RequestError
from livepath.runtime.sequence import Sequence
from livepath.sampling.params import SamplingParams
from livepath.text import ChatTemplate, Message, Tokenizer

_MODEL_DEFAULTS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    text: str | None = None


@dataclass(frozen=True)
class TextSide:
    """The parts of a checkpoint that deal with text. They load, or fail, before the weights do."""

    tokenizer: Tokenizer
    template: ChatTemplate | None
    end_ids: frozenset[int]
    sampling_defaults: dict[str, Any]


def load_text_side(checkpoint: Checkpoint, settings: EngineSettings, vocab_size: int) -> TextSide:
    files = checkpoint.tokenizer_files()
    tokenizer = Tokenizer(files)
    source = files.chat_template
    if settings.chat_template is not None:
        given = str(settings.chat_template)
        source = given if "{{" in given or "{%" in given else read_text(Path(given))
    ends = {*checkpoint.end_token_ids(), tokenizer.eos_token_id}
    generation = checkpoint.generation_config
    defaults = {name: generation[name] for name in _MODEL_DEFAULTS if generation.get(name) is not None}
    try:
        SamplingParams(**defaults)
    except RequestError as error:
        where = f"{checkpoint.generation_config_name} of {checkpoint.name}"
        raise ModelError(f"Cannot use the {where}: {error}") from error
    return TextSide(
        tokenizer,
        None if source is None else ChatTemplate(source, files.special_tokens),
        frozenset(token for token in ends if token is not None and 0 <= token < vocab_size),
        defaults,
    )


class Intake:
    def __init__(self, text: TextSide, settings: EngineSettings, vocab_size: int, max_model_len: int) -> None:
        self._text = text
        self._max_logprobs = settings.max_logprobs
        self._seeds = random.Random(settings.seed)
        self.tokenizer = text.tokenizer
        self.vocab_size = vocab_size
        self.max_model_len = max_model_len

    def params(self, **given: Any) -> SamplingParams:
        """Sampling parameters, with the model's own defaults for any that are missing."""
        return SamplingParams(**self._text.sampling_defaults | given)

    def text_prompt(self, text: str, add_special_tokens: bool = True) -> Prompt:
        self._refuse_hopeless(text, "prompt")
        return Prompt(self.tokenizer.encode(text, add_special_tokens), text)

    def token_prompt(self, token_ids: Iterable[object]) -> Prompt:
        tokens = list(token_ids)
        if len(tokens) > self.max_model_len:
            raise self._overlong(f"{len(tokens)} tokens", "prompt")
        return Prompt(self._checked_ids(tokens, "prompt"))

    def chat_prompt(
        self,
        messages: list[Message],
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> Prompt:
        template = self._text.template
        if template is None:
            raise RequestError("This model has no chat template. Give one with --chat-template.", "messages")

        render = partial(template.render, messages, add_generation_prompt, variables or {})
        self._refuse_hopeless(render(str), "messages")
        text, token_ids = self.tokenizer.encode_template(render)
        return Prompt(token_ids, text)

    def sequences(self, prompt: Prompt, params: SamplingParams) -> list[Sequence]:
        """One sequence for each of the `n` choices."""
        params = replace(params)  # checks it again, and shields it from the caller's later changes
        length = len(prompt.token_ids)
        if length == 0:
            raise RequestError("The prompt is empty: it must have at least one token.", "prompt")
        if length + (params.max_tokens != 0) > self.max_model_len:
            raise self._overlong(f"{length} tokens", "prompt")
        self._checked_ids([max(prompt.token_ids)], "prompt")
        self._checked_ids(params.logit_bias or (), "logit_bias")
        self._checked_ids(params.stop_token_ids or (), "stop_token_ids")
        for name, count in (("logprobs", params.logprobs), ("prompt_logprobs", params.prompt_logprobs)):
            if count is not None and self._max_logprobs != -1 and not 0 <= count <= self._max_logprobs:
                raise RequestError(
                    f"{name} must be from 0 to {self._max_logprobs} (--max-logprobs); got {count}", name
                )
        seed = self._seeds.getrandbits(63) if params.seed is None else int(params.seed)
        return [
            Sequence(
                prompt.token_ids,
                params,
                seed + choice,
                self._text.end_ids,
                self.max_model_len,
                self.tokenizer,
            )
            for choice in range(params.n)
        ]

    def _checked_ids(self, tokens: Iterable[object], param: str) -> list[int]:
        token_ids = []
        for token in tokens:
            if (
                isinstance(token, bool)
                or not isinstance(token, Integral)
                or not 0 <= int(token) < self.vocab_size
            ):
                raise RequestError(
                    f"{param} has the token id {token!r:.40}, "
                    f"outside the vocabulary of 0 to {self.vocab_size - 1}.",
                    param,
                )
            token_ids.append(int(token))
        return token_ids

    def _refuse_hopeless(self, text: str, param: str) -> None:
        """Spares the seconds that tokenising megabytes would take."""
        if len(text) > self.max_model_len and len(text) > self.max_model_len * self.tokenizer.longest_token:
            raise self._overlong(f"{len(text)} characters", param)

    def _overlong(self, size: str, param: str) -> RequestError:
        return RequestError(
            f"This model's maximum context length is {self.max_model_len} tokens, but the prompt has {size}, "
            "which leaves no room for an answer. Shorten the prompt.",
            param,
            "context_length_exceeded",
        )
