"""Turns prompts and conversations into checked sequences. Any thread may call it."""

import copy
import hashlib
import random
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from livepath.config import EngineSettings
from livepath.errors import ContextLengthError, RequestError
from livepath.inputs.audio import AUDIO_PLACEHOLDER, AudioProcessor, Transcription, TranscriptionRequest
from livepath.inputs.chat_template import Conversation
from livepath.inputs.messages import Message, size_of
from livepath.inputs.request import Prompt
from livepath.inputs.structured_output import GrammarCompiler
from livepath.inputs.text_config import TextConfig
from livepath.inputs.token_limit import TokenLimit
from livepath.runtime.sequence import Sequence
from livepath.sampling.constraint import GrammarFilter, TokenFilter
from livepath.sampling.params import SamplingParams
from livepath.text.tokenizer import Escaper

NO_AUDIO = "This model does not take audio. Whisper and Voxtral do."
# Rendering makes several copies of a conversation. One above this size is checked first, and waits its turn.
_LARGE_CONVERSATION = 1 << 19


class InputProcessor:
    def __init__(
        self,
        text: TextConfig,
        settings: EngineSettings,
        vocab_size: int,
        max_model_len: int,
        audio_processor: AudioProcessor | None,
    ) -> None:
        self.audio_processor = audio_processor
        self._text = text
        self._settings = settings
        self._grammars = GrammarCompiler(text.tokenizer, vocab_size, text.end_ids, settings, text.sandbox)
        self._seeds = random.Random(settings.seed)
        self._large_conversation = threading.Lock()
        self.tokenizer = text.tokenizer
        self.special_tokens = text.special_tokens
        self.chat_template = text.template.source if text.template else None
        self.vocab_size = vocab_size
        self.max_model_len = max_model_len
        self._caller = 0

    def for_caller(self, caller: int) -> "InputProcessor":
        """An processor whose requests share no cached prefix or compiled grammar with another caller's."""
        own = copy.copy(self)
        own._caller = caller
        return own

    def params(self, **given: Any) -> SamplingParams:
        """Sampling parameters, with the model's own defaults for any that are missing."""
        defaults = self._text.sampling_defaults
        if "logit_bias" in defaults and given.get("logit_bias") is not None:
            # The default bias holds the model's suppressed tokens.
            given["logit_bias"] = {**defaults["logit_bias"], **given["logit_bias"]}
        return SamplingParams(**defaults | given)

    def text_prompt(self, text: str, add_special_tokens: bool = True, only_counts: bool = False) -> Prompt:
        """With `only_counts`, the prompt will not be run, and may be longer than the context."""
        limit = TokenLimit(self.tokenizer, self.max_model_len, "prompt", only_counts)
        token_ids = limit.collect(self.tokenizer.encode_lazily(text, add_special_tokens), len(text))
        if len(token_ids) > self.max_model_len and not only_counts:  # before the rest of a list is tokenised
            raise ContextLengthError(len(token_ids), self.max_model_len, "prompt")
        return Prompt(token_ids, text)

    def token_prompt(self, token_ids: Iterable[object]) -> Prompt:
        tokens = list(token_ids)
        if len(tokens) > self.max_model_len:
            raise ContextLengthError(len(tokens), self.max_model_len, "prompt")
        return Prompt(self._checked_ids(tokens, "prompt"))

    def chat_prompt(
        self,
        messages: list[Message],
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
        *,
        tools: list[Any] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        reasoning_effort: str | None = None,
        continue_final_message: bool = False,
        add_special_tokens: bool = False,
        only_counts: bool = False,
    ) -> Prompt:
        """Messages and tools are in the shape of OpenAI's chat API."""
        conversation = Conversation(
            messages,
            add_generation_prompt,
            continue_final_message,
            variables,
            tools,
            tool_choice,
            parallel_tool_calls,
            reasoning_effort,
            add_special_tokens,
        )
        limit = TokenLimit(self.tokenizer, self.max_model_len, "messages", only_counts)
        render = partial(self._rendered, conversation, limit)
        return (
            self.audio_processor.chat_prompt(messages, render)
            if self.audio_processor
            else render(messages, None)
        )

    def _rendered(
        self, conversation: Conversation, limit: TokenLimit, messages: list[Message], audio_marker: str | None
    ) -> Prompt:
        template, conversation = self._text.template, replace(conversation, messages=messages)
        if template is None:
            raise RequestError("This model has no chat template. Give one with --chat-template.", "messages")
        is_large = size_of([messages, conversation.tools, conversation.variables]) > _LARGE_CONVERSATION
        with self._large_conversation if is_large else nullcontext():
            if is_large:
                limit.check(template.surely_shown(conversation))
            escaper = self.tokenizer.escaper()
            escaped, style = template.render(conversation, escaper.escape)
            text = escaper.restore(escaped)
            token_ids = limit.collect(self._chat_tokens(escaped, escaper, audio_marker), len(text))
        before, after = self.tokenizer.frame if conversation.add_special_tokens else ([], [])
        return Prompt([*before, *token_ids, *after], text, style)

    def _chat_tokens(self, text: str, escaper: Escaper, audio_marker: str | None) -> Iterator[list[int]]:
        for index, piece in enumerate(text.split(audio_marker) if audio_marker else [text]):
            if index:
                yield [AUDIO_PLACEHOLDER]
            yield from self.tokenizer.encode_template_lazily(piece, escaper)

    def transcription(self, request: TranscriptionRequest) -> Transcription:
        if self.audio_processor is None:
            raise RequestError(NO_AUDIO)
        return self.audio_processor.transcribe(
            request, lambda prompt, params, rules: self.sequences(prompt, params, rules=rules)[0]
        )

    def sequences(
        self,
        prompt: Prompt,
        params: SamplingParams,
        priority: int = 0,
        cache_salt: str | None = None,
        rules: TokenFilter | None = None,
    ) -> list[Sequence]:
        """One sequence for each of the `n` choices."""
        params = replace(params)  # checks it again, and shields it from the caller's later changes
        if self.audio_processor:
            self.audio_processor.check(prompt)
        length = len(prompt.token_ids)
        if length == 0:
            raise RequestError("The prompt is empty: it must have at least one token.", "prompt")
        if length + (params.max_tokens != 0) > self.max_model_len:
            raise ContextLengthError(length, self.max_model_len, "prompt")
        if isinstance(priority, bool) or not isinstance(priority, Integral):
            raise RequestError(f"priority must be an integer; got {priority!r:.40}", "priority")
        self._check_limits(params)
        self._checked_ids([max(prompt.token_ids)], "prompt")
        self._checked_ids(params.logit_bias or (), "logit_bias")
        self._checked_ids(params.stop_token_ids or (), "stop_token_ids")
        salt = self._caller.to_bytes(8) + _hashed_salt(cache_salt)
        matcher = self._grammars.matcher(prompt.style, params.structured_outputs, salt)
        seconds = self._settings.max_grammar_seconds
        longest_output = self._text.output_limit(params.max_tokens) or self.max_model_len
        seed = self._seeds.getrandbits(63) if params.seed is None else int(params.seed)
        return [
            Sequence(
                prompt.token_ids,
                params,
                seed + choice,
                self._text.end_ids,
                min(self.max_model_len, length + longest_output),
                self.tokenizer,
                style=prompt.style,
                constraint=rules if matcher is None else GrammarFilter(matcher.deep_copy(), seconds),
                priority=int(priority),
                cache_salt=salt,
                sounds=prompt.sounds,
            )
            for choice in range(params.n)
        ]

    def _check_limits(self, params: SamplingParams) -> None:
        settings, stops = self._settings, params.stop or ()
        for name, what, count, most, flag in (
            ("n", "n", params.n, settings.max_choices, "choices"),
            ("stop", "The number of stop strings", len(stops), settings.max_stop_strings, "stop-strings"),
            (
                "stop",
                "A stop string's length",
                max(map(len, stops), default=0),
                settings.max_stop_length,
                "stop-length",
            ),
            (
                "stop_token_ids",
                "The number of stop_token_ids",
                len(params.stop_token_ids or ()),
                settings.max_stop_token_ids,
                "stop-token-ids",
            ),
        ):
            if count > most:
                raise RequestError(f"{what} must be at most {most} (--max-{flag}); got {count}", name)
        for name, asked in (("logprobs", params.logprobs), ("prompt_logprobs", params.prompt_logprobs)):
            if asked is not None and settings.max_logprobs != -1 and not 0 <= asked <= settings.max_logprobs:
                raise RequestError(
                    f"{name} must be from 0 to {settings.max_logprobs} (--max-logprobs); got {asked}", name
                )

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


def _hashed_salt(salt: object) -> bytes:
    if salt is None:
        return b""
    if not isinstance(salt, str) or not salt:
        raise RequestError("cache_salt must be a string of at least one character.", "cache_salt")
    # Not the hash that blocks use, so that no salt can stand in for the start of someone's prompt.
    return hashlib.blake2b(salt.encode(errors="surrogatepass"), digest_size=32).digest()
