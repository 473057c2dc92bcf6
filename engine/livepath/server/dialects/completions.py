"""OpenAI's `/v1/completions`."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, cast

from pydantic import Field, StrictInt

from livepath.errors import RequestError
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.outputs.choice import Choice, Delta
from livepath.outputs.detokenizer import Detokenizer
from livepath.sampling.logprobs import TokenScore
from livepath.server.dialects.base import FailFastList
from livepath.server.dialects.choices import ChoicesBody, ChoicesWriter
from livepath.server.dialects.unsupported import SEPARATE_REASONING_FIELDS, UNSUPPORTED, Unsupported
from livepath.server.dialects.writer import Generation
from livepath.server.wire import Json


class CompletionBody(ChoicesBody):
    # A completion's text is never taken apart.
    unsupported: ClassVar[Unsupported] = {
        name: UNSUPPORTED[name] for name in UNSUPPORTED if name not in SEPARATE_REASONING_FIELDS
    }

    prompt: str | FailFastList[StrictInt] | FailFastList[str | FailFastList[StrictInt]] = Field(
        description="Text, token ids, or a list of either."
    )
    echo: bool = Field(False, description="Repeats the prompt, and scores it if logprobs is set.")
    logprobs: int | None = Field(None, description="The number of alternatives beside each token.")
    add_special_tokens: bool = True
    suffix: str = Field("", description="The text after the gap, for a model that fills in the middle.")

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        """The longest is tokenised first, so that little work is wasted if it does not fit."""
        made = {
            index: self._prompt(given, processor)
            for index, given in sorted(enumerate(self._listed()), key=lambda each: -len(each[1]))
        }
        return [made[index] for index in range(len(made))]

    def _prompt(self, given: str | list[int], processor: InputProcessor) -> Prompt:
        if self.suffix:
            if self.echo or not isinstance(given, str):
                raise RequestError("suffix needs a prompt of text, and cannot go with echo.", "suffix")
            return processor.infill("suffix").prompt(given, self.suffix)
        if isinstance(given, str):
            return processor.text_prompt(given, self.add_special_tokens)
        return processor.token_prompt(given)

    def prompt_count(self) -> int:
        return len(self._listed())

    def sampling_kwargs(self) -> Json:
        if self.thinking_token_budget not in (None, -1):
            raise RequestError(
                "thinking_token_budget needs a chat, whose reasoning is known.", "thinking_token_budget"
            )
        sampling = self._sampling_with(n=self.n, logprobs=self.logprobs, prompt_logprobs=self.prompt_logprobs)
        if self.max_tokens is not None:
            sampling["max_tokens"] = self.max_tokens
        if self.echo and (self.logprobs is not None or self.max_tokens == 0):
            sampling["prompt_logprobs"] = self.prompt_logprobs or self.logprobs or 0
        return sampling

    def _listed(self) -> list[str | list[int]]:
        is_several = isinstance(self.prompt, list) and self.prompt and not isinstance(self.prompt[0], int)
        return cast(list[str | list[int]], self.prompt if is_several else [self.prompt])

    def writer(self, generation: Generation) -> "CompletionWriter":
        return CompletionWriter(self, generation)


class _Offsets:
    """Where each token starts in its choice's text, in characters."""

    def __init__(self) -> None:
        self._detokenizer = Detokenizer()
        self._length = 0

    def advance(self, spelling: bytes) -> int:
        start = self._length
        self._length += len(self._detokenizer.feed(spelling))
        return start

    def restart_at(self, length: int) -> None:
        self._detokenizer, self._length = Detokenizer(), length


def _as_written(spellings: Iterable[bytes], text: bytes) -> Iterator[bytes]:
    """A tokenizer may add a BOS, and a space before a word, that are not in the prompt's text."""
    at = 0
    for index, spelling in enumerate(spellings):
        if not text.startswith(spelling, at):
            is_spaced = spelling.startswith(b" ") and text.startswith(spelling[1:], at)
            spelling = spelling[1:] if is_spaced else spelling if index else b""
        at += len(spelling)
        yield spelling


class CompletionWriter(ChoicesWriter):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody, generation: Generation) -> None:
        super().__init__(body, generation)
        self._echoes: dict[Choice, str] = {}
        if body.echo:
            for choices in generation.choices:
                prompt = choices[0].prompt
                text = prompt.text or generation.tokenizer.decode(prompt.token_ids)
                self._echoes |= dict.fromkeys(choices, text)
        self._offsets: dict[Choice, _Offsets] = {}

    def whole_choice(self, choice: Choice) -> Json:
        return next(self.chunks(choice.as_delta()))

    def chunks(self, delta: Delta) -> Iterator[Json]:
        choice = delta.choice
        is_first = choice not in self._offsets
        echo = self._echoes.pop(choice, None)
        offsets = self._offsets.setdefault(choice, _Offsets())
        logprobs: Json | None = None
        if choice.params.logprobs is not None:
            logprobs = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
            if echo is not None:
                tokens, scores = choice.prompt.token_ids, [None, *choice.prompt_scores]
                spellings = _as_written(map(self.generation.tokenizer.token_bytes, tokens), echo.encode())
                for token, score, spelling in zip(tokens, scores, spellings, strict=True):
                    self._list_token(logprobs, token, score, offsets.advance(spelling))
                offsets.restart_at(len(echo))
            for token, score in zip(delta.token_ids, delta.scores, strict=True):
                self._list_token(logprobs, token, score, offsets.advance(choice.token_bytes(token)))
        piece = {"text": (echo or "") + delta.text, "logprobs": logprobs, **self.ending(delta)}
        yield piece | self.prompt_fields(choice) if is_first else piece

    def _list_token(self, logprobs: Json, token: int, score: TokenScore | None, offset: int) -> None:
        top: Json | None = None
        if score is not None:
            top, own_name = {}, self.token_name(token)
            for other, logprob in (dict(score.top) | {token: score.logprob}).items():
                name = self.token_name(other)
                if other != token and (name == own_name or name in top):  # as pieces of characters do
                    name = f"token_id:{other}"
                top[name] = logprob
        logprobs["tokens"].append(self.token_name(token))
        logprobs["token_logprobs"].append(score and score.logprob)
        logprobs["top_logprobs"].append(top)
        logprobs["text_offset"].append(offset)
