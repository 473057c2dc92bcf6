"""`/v1/completions`."""

from collections.abc import Iterator
from typing import Any

from livepath.errors import RequestError
from livepath.runtime.intake import Intake, Prompt
from livepath.runtime.sequence import Sequence, Update
from livepath.sampling.logprobs import TokenScore
from livepath.server.reply import Dialect, Json
from livepath.server.schema import GenerationRequest
from livepath.text import Detokenizer

_MOST_SEQUENCES = 1024


class CompletionRequest(GenerationRequest):
    prompt: Any
    echo: bool | None = None
    logprobs: int | None = None
    add_special_tokens: bool | None = None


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


class Completions(Dialect):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, request: CompletionRequest, intake: Intake) -> None:
        overrides: Json = {"logprobs": request.logprobs}
        if request.echo and (request.logprobs is not None or request.max_tokens == 0):
            overrides["prompt_logprobs"] = request.prompt_logprobs or request.logprobs or 0
        params = request.sampling_params(intake, **overrides)
        entries = request.prompt
        if not (isinstance(entries, list) and entries and isinstance(entries[0], str | list)):
            entries = [entries]
        if len(entries) * params.n > _MOST_SEQUENCES:
            raise RequestError(f"The number of prompts times n must be at most {_MOST_SEQUENCES}.", "prompt")
        prompts = [_read_prompt(entry, intake, request.add_special_tokens is not False) for entry in entries]
        super().__init__(request, [intake.sequences(prompt, params) for prompt in prompts], intake.tokenizer)
        self._echoes: dict[Sequence, str] = {}
        if request.echo:
            for prompt, choices in zip(prompts, self.prompts, strict=True):
                self._echoes |= dict.fromkeys(
                    choices, prompt.text or intake.tokenizer.decode(prompt.token_ids)
                )
        self._offsets: dict[Sequence, _Offsets] = {}

    def whole(self, sequence: Sequence) -> Json:
        return next(self.deltas(sequence.everything()))

    def deltas(self, update: Update) -> Iterator[Json]:
        sequence = update.sequence
        is_first = sequence not in self._offsets
        echo = self._echoes.pop(sequence, None)
        offsets = self._offsets.setdefault(sequence, _Offsets())
        logprobs: Json | None = None
        if sequence.params.logprobs is not None:
            logprobs = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
            if echo is not None:
                for token, score in zip(sequence.prompt_ids, [None, *sequence.prompt_scores], strict=True):
                    # A BOS that the tokenizer added is in the prompt, but not in its text.
                    spelling = self.tokenizer.token_bytes(token)
                    is_unwritten = score is None and not echo.encode().startswith(spelling)
                    self._list_token(
                        logprobs, token, score, offsets.advance(b"" if is_unwritten else spelling)
                    )
                offsets.restart_at(len(echo))
            for token, score in zip(update.token_ids, update.scores, strict=True):
                self._list_token(logprobs, token, score, offsets.advance(sequence.spelling(token)))
        choice = {"text": (echo or "") + update.text, "logprobs": logprobs, **self.ending(update)}
        yield choice | self.prompt_fields(sequence) if is_first else choice

    def _list_token(self, logprobs: Json, token: int, score: TokenScore | None, offset: int) -> None:
        top: Json | None = None
        if score is not None:
            top = {}
            for other, logprob in [*score.top, (token, score.logprob)]:
                top.setdefault(self.token_name(other), logprob)  # pieces of characters share a name
        logprobs["tokens"].append(self.token_name(token))
        logprobs["token_logprobs"].append(score and score.logprob)
        logprobs["top_logprobs"].append(top)
        logprobs["text_offset"].append(offset)


def _read_prompt(entry: object, intake: Intake, add_special_tokens: bool) -> Prompt:
    if isinstance(entry, str):
        return intake.text_prompt(entry, add_special_tokens)
    if isinstance(entry, list):
        return intake.token_prompt(entry)
    raise RequestError("prompt must be text, token ids, or a list of either.", "prompt")
