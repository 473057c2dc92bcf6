"""Turns text, token ids and conversations into prompts, and prompts into checked requests."""

import copy
import hashlib
import random
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from livepath.checkpoint import PoolingSpec
from livepath.config import EngineSettings
from livepath.errors import ContextLengthError, RequestError
from livepath.inputs.audio import AudioProcessor, Transcription, TranscriptionRequest
from livepath.inputs.chat_template import Conversation
from livepath.inputs.images import (
    ImagePart,
    ImageProcessor,
    PromptImages,
    with_images_replaced,
    with_placeholders_at,
)
from livepath.inputs.infill import NO_INFILL, Infill, find_infill
from livepath.inputs.messages import Message, size_of
from livepath.inputs.pooling import InputOptions, PoolingPrompts
from livepath.inputs.request import Prompt, Request
from livepath.inputs.structured_output import GrammarCompiler
from livepath.inputs.text_config import TextConfig
from livepath.inputs.token_limit import TokenLimit
from livepath.sampling.constraint import GrammarFilter, TokenFilter
from livepath.sampling.params import SamplingParams
from livepath.sampling.sampler import SamplingState
from livepath.sampling.thinking import ThinkingBudget
from livepath.text import AnswerStyle

NO_AUDIO = "This model does not take audio. Whisper and Voxtral do."
# Rendering makes several copies of a conversation. One above this size is checked first, and waits its turn.
_LARGE_CONVERSATION = 1 << 19


class InputProcessor:
    """Tokenises prompts and validates requests. Any thread may call it, since it shares no engine state."""

    def __init__(
        self,
        text: TextConfig,
        settings: EngineSettings,
        vocab_size: int,
        max_model_len: int,
        audio_processor: AudioProcessor | None,
        images: ImageProcessor | str,
        pooling: PoolingSpec,
        embedding_size: int,
        adapter_digests: Mapping[str, bytes],
    ) -> None:
        self.pooling = pooling
        self.embedding_size = embedding_size
        self.adapter_names = tuple(adapter_digests)
        self._adapter_digests = adapter_digests
        self._adapter: str | None = None
        self.audio_processor = audio_processor
        self._images = images  # or why the model takes none
        self._text = text
        self._settings = settings
        self._grammars = GrammarCompiler(text.tokenizer, vocab_size, text.end_ids, settings, text.sandbox)
        self._infill = find_infill(text.tokenizer, max_model_len)
        self._seeds = random.Random(settings.seed)
        self._large_conversation = threading.Lock()
        self.tokenizer = text.tokenizer
        self.special_tokens = text.special_tokens
        self.chat_template = text.template
        self.vocab_size = vocab_size
        self.max_model_len = max_model_len
        self._key_salt = _hashed_key("")

    def for_caller(self, api_key: str) -> "InputProcessor":
        """A processor whose requests share no cached prefix or compiled grammar with another caller's."""
        own = copy.copy(self)
        own._key_salt = _hashed_key(api_key)
        return own

    def for_adapter(self, name: str | None) -> "InputProcessor":
        """A processor whose requests use that LoRA adapter, or with None the model itself."""
        if name is not None and name not in self.adapter_names:
            known = ", ".join(self.adapter_names) or "none"
            raise RequestError(
                f"There is no adapter {name!r:.80}. lora_modules names: {known}.", "lora_request"
            )
        own = copy.copy(self)
        own._adapter = name
        return own

    def params(self, **given: Any) -> SamplingParams:
        """Sampling parameters, with the model's own defaults for any that are missing."""
        defaults = self._text.sampling_defaults
        if "logit_bias" in defaults and given.get("logit_bias") is not None:
            # The default bias holds the model's suppressed tokens.
            given["logit_bias"] = {**defaults["logit_bias"], **given["logit_bias"]}
        most = given.get("max_tokens", SamplingParams.max_tokens)
        if "min_tokens" in defaults and isinstance(most, int):  # a default must not make a request invalid
            given.setdefault("min_tokens", max(0, min(defaults["min_tokens"], most)))
        return SamplingParams(**defaults | given)

    def text_prompt(self, text: str, add_special_tokens: bool = True, count_only: bool = False) -> Prompt:
        """With `count_only`, the prompt will not be run, and may be longer than the context."""
        limit = TokenLimit(self.tokenizer, self.max_model_len, "prompt", count_only)
        token_ids = limit.collect(self.tokenizer.encode_lazily(text, add_special_tokens), len(text))
        if len(token_ids) > self.max_model_len and not count_only:  # before the rest of a list is tokenised
            raise ContextLengthError(len(token_ids), self.max_model_len, "prompt")
        return Prompt(token_ids, text)

    def token_prompt(self, token_ids: Iterable[object]) -> Prompt:
        tokens = list(token_ids)
        if len(tokens) > self.max_model_len:
            raise ContextLengthError(len(tokens), self.max_model_len, "prompt")
        return Prompt(self.checked_ids(tokens, "prompt"))

    def image_prompt(
        self, prompt: str | Iterable[object], parts: Sequence[ImagePart], options: Mapping[str, Any] | None
    ) -> Prompt:
        """A text or token ids, which must have the model's marker for each image."""
        images = self._prompt_images(options, "prompt")
        for part in parts:
            images.check(part)
        for part in parts:
            images.add(part)
        if not isinstance(prompt, str):
            return images.filled(Prompt(images.among_tokens(self.token_prompt(prompt).token_ids)))
        pieces = images.tokenized(prompt, partial(self.tokenizer.encode_lazily, add_special_tokens=False))
        token_ids = TokenLimit(self.tokenizer, self.max_model_len, "prompt").collect(pieces, len(prompt))
        before, after = self.tokenizer.frame
        return images.filled(Prompt([*before, *token_ids, *after], prompt))

    def _prompt_images(
        self, options: Mapping[str, Any] | None, param: str, count_only: bool = False
    ) -> PromptImages:
        context = None if count_only else self.max_model_len
        return PromptImages(self._images, self.tokenizer, self._settings, options, context, param)

    def infill(self, param: str) -> Infill:
        """The maker of fill-in-the-middle prompts. `param` is the field that asks for one."""
        if self._infill is None:
            raise RequestError(NO_INFILL, param)
        return self._infill

    def chat_prompt(self, conversation: Conversation, count_only: bool = False) -> Prompt:
        self.check_generates()
        images = self._prompt_images(conversation.image_options, "messages", count_only)
        messages = with_images_replaced(
            conversation.messages, images.check, not isinstance(self._images, str)
        )
        if images:  # all are within the limits, so they are worth decoding
            messages = with_images_replaced(conversation.messages, images.add, takes_images=True)
        limit = TokenLimit(self.tokenizer, self.max_model_len, "messages", count_only)
        render = partial(self._rendered, conversation, limit, images)
        if self.audio_processor:
            return self.audio_processor.chat_prompt(messages, render)
        return images.filled(render(messages, None)) if images else render(messages, None)

    def _rendered(
        self,
        conversation: Conversation,
        limit: TokenLimit,
        images: PromptImages,
        messages: Sequence[Message],
        audio_marker: str | None,
    ) -> Prompt:
        template, conversation = self._text.template, replace(conversation, messages=messages)
        if template is None:
            raise RequestError("This model has no chat template. Give one with --chat-template.", "messages")
        is_large = size_of([messages, conversation.tools, conversation.variables]) > _LARGE_CONVERSATION
        with self._large_conversation if is_large else nullcontext():
            if is_large:
                limit.check(template.minimal_text(conversation))
            escaper = self.tokenizer.escaper()
            escaped, style = template.render(conversation, escaper.escape, images.marks if images else None)
            text = escaper.restore(escaped)
            encode = partial(self.tokenizer.encode_template_lazily, escaper=escaper)
            if audio_marker:
                pieces = with_placeholders_at(escaped, audio_marker, encode)
            else:
                pieces = images.tokenized(escaped, encode) if images else encode(escaped)
            token_ids = limit.collect(pieces, len(text))
        before, after = self.tokenizer.frame if conversation.add_special_tokens else ([], [])
        return Prompt([*before, *token_ids, *after], text, style)

    def transcription(self, request: TranscriptionRequest) -> Transcription:
        if self.audio_processor is None:
            raise RequestError(NO_AUDIO)
        return self.audio_processor.transcribe(
            request, lambda prompt, params, rules: self.request(prompt, params, token_filter=rules)
        )

    def request(
        self,
        prompt: Prompt,
        params: SamplingParams,
        priority: int = 0,
        cache_salt: str | None = None,
        token_filter: TokenFilter | None = None,
    ) -> Request:
        """Checks a request to generate, compiles any grammar, and sets up a sampler for each choice."""
        self.check_generates()
        params = replace(params)  # checks it again, and shields it from the caller's later changes
        self._check_prompt(prompt, needs_room=params.max_tokens != 0)
        if isinstance(priority, bool) or not isinstance(priority, Integral):
            raise RequestError(f"priority must be an integer; got {priority!r:.40}", "priority")
        self._check_limits(params)
        self.checked_ids(params.logit_bias or (), "logit_bias")
        self.checked_ids(params.stop_token_ids or (), "stop_token_ids")
        salt = self._salt(cache_salt)
        matcher = self._grammars.matcher(prompt.style, params.structured_outputs, salt)
        ignores_end = params.ignore_eos and matcher is None  # nothing can follow the end of a grammar
        end_ids = self._text.end_ids | prompt.stop_ids
        stop_ids = frozenset(params.stop_token_ids or ()).union(() if ignores_end else end_ids)
        seed = self._seeds.getrandbits(63) if params.seed is None else int(params.seed)

        def sampler(choice: int) -> SamplingState:
            seconds = self._settings.max_grammar_seconds
            allowed = token_filter if matcher is None else GrammarFilter(matcher.deep_copy(), seconds)
            budget = self._thinking_budget(params, prompt.style)
            return SamplingState(params, seed + choice, prompt.token_ids, stop_ids, allowed, budget)

        if prompt.media and isinstance(self._images, ImageProcessor):
            self._images.tower.load()
            prompt = replace(prompt, media=tuple(item.shared_within(salt) for item in prompt.media))
        room = self.max_model_len - len(prompt.token_ids)
        limits = (room, params.max_tokens, self._text.output_limit(params.max_tokens))
        return Request(
            prompt=prompt,
            params=params,
            sampling_states=[sampler(choice) for choice in range(params.n)],
            stop_ids=stop_ids,
            max_tokens=min(limit for limit in limits if limit is not None),
            priority=int(priority),
            cache_salt=salt + self._adapter_digests.get(self._adapter or "", b""),
            adapter=self._adapter_index,
        )

    def pooling_prompts(self, options: InputOptions, param: str) -> PoolingPrompts:
        return PoolingPrompts(self.tokenizer, self.pooling, self.max_model_len, options, param)

    def pooling_request(self, prompt: Prompt, cache_salt: str | None = None, priority: int = 0) -> Request:
        """Checks a request for the prompt's embedding or score. Its one sampler is never used."""
        self._check_prompt(prompt, needs_room=False)
        params = SamplingParams()
        return Request(
            prompt=prompt,
            params=params,
            sampling_states=[SamplingState(params, 0, prompt.token_ids, set(), None)],
            stop_ids=frozenset(),
            max_tokens=0,
            priority=priority,
            cache_salt=self._salt(cache_salt) + self._adapter_digests.get(self._adapter or "", b""),
            is_pooling=True,
            adapter=self._adapter_index,
        )

    @property
    def _adapter_index(self) -> int | None:
        return None if self._adapter is None else self.adapter_names.index(self._adapter)

    def check_generates(self) -> None:
        if task := self.pooling.task:
            use = "/v1/embeddings or LLM.embed" if task == "embedding" else "/v1/rerank, /score or LLM.score"
            raise RequestError(f"This model does not generate text. Use it through {use}.", "model")

    def _check_prompt(self, prompt: Prompt, needs_room: bool) -> None:
        if self.audio_processor:
            self.audio_processor.check(prompt)
        length = len(prompt.token_ids)
        if length == 0:
            raise RequestError("The prompt is empty: it must have at least one token.", "prompt")
        if length + needs_room > self.max_model_len:
            raise ContextLengthError(length, self.max_model_len, "prompt")
        self.checked_ids([max(prompt.token_ids)], "prompt")

    def _salt(self, cache_salt: str | None) -> bytes:
        return self._key_salt + _hashed_salt(cache_salt)

    def _thinking_budget(self, params: SamplingParams, style: AnswerStyle) -> ThinkingBudget | None:
        tokens, layout, tokenizer = params.thinking_token_budget, style.reasoning, self.tokenizer
        tokens = self._settings.reasoning_budget if tokens is None else tokens
        if tokens == -1 or layout is None:
            return None
        end_ids = tokenizer.encode(style.end_of_reasoning, add_special_tokens=False)
        markers = (layout.start, layout.end)
        return ThinkingBudget(tokens, markers, end_ids, tokenizer.token_bytes, style.starts_in_reasoning)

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

    def checked_ids(self, tokens: Iterable[object], param: str) -> list[int]:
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


def _hashed_key(api_key: str) -> bytes:
    """The key itself names a caller, since after a restart its place among the keys may be another's."""
    return hashlib.blake2b(api_key.encode(), digest_size=32, person=b"api key").digest()


def _hashed_salt(salt: object) -> bytes:
    if salt is None:
        return b""
    if not isinstance(salt, str) or not salt:
        raise RequestError("cache_salt must be a string of at least one character.", "cache_salt")
    # Blocks use SHA-256, so with BLAKE2b no crafted salt can equal the hash of someone's prefix.
    return hashlib.blake2b(salt.encode(errors="surrogatepass"), digest_size=32).digest()
