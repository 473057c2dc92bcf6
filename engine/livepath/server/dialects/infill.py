"""llama-server's `/infill`, which editors call for the code at the cursor."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from pydantic import Field, PrivateAttr

from livepath.errors import LivepathError
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.outputs.choice import Delta
from livepath.server.dialects.base import FailFastList, RequestModel
from livepath.server.dialects.request import GenerationBody
from livepath.server.dialects.synonyms import Fields
from livepath.server.dialects.writer import Generation, ReplyWriter
from livepath.server.errors import openai_error
from livepath.server.wire import Json, data_frame


class ExtraFile(RequestModel):
    filename: str = "tmp"
    text: str


class InfillBody(GenerationBody):
    field_names: ClassVar[Mapping[str, str]] = {"max_tokens": "n_predict"}

    input_prefix: str = Field(description="The text before the gap.")
    input_suffix: str = Field(description="The text after the gap.")
    input_extra: FailFastList[ExtraFile] = Field([], description="Other files, as context.")
    prompt: str = Field("", description="The start of the middle.")
    n_predict: int | None = Field(None, description="Most tokens. 0 only fills the prefix cache.")
    n_indent: int = Field(0, description="Ends at a later line that is indented by fewer characters.")
    t_max_predict_ms: float = Field(0, description="After this long, ends with the current line.")
    response_fields: FailFastList[str] = Field([], description="Keeps only these, such as timings/prompt_n.")
    _is_cut: bool = PrivateAttr(False)

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        super().read_synonyms(fields)
        samplers = fields.data.get("samplers")
        if isinstance(samplers, list) and "infill" in samplers:  # llama.vim and llama.vscode always send it
            del fields.data["samplers"]

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        files = [(file.filename, file.text) for file in self.input_extra]
        most = processor.max_model_len if self.n_predict is None else max(1, self.n_predict)
        prompt, self._is_cut = processor.infill("input_suffix").fitted_prompt(
            self.input_prefix, self.input_suffix, self.prompt, files, most
        )
        return [prompt]

    def sampling_kwargs(self) -> Json:
        return self._sampling_with(max_tokens=1 if self.n_predict == 0 else self.n_predict)

    def writer(self, generation: Generation) -> "InfillWriter":
        return InfillWriter(self, generation, self._is_cut)


class _LineLimits:
    """Ends a middle where its indentation falls, or at a line's end once its time is up."""

    def __init__(self, body: InfillBody) -> None:
        self._body = body
        self._indent: int | None = None  # of the current line, while it has nothing else
        self._first_at: float | None = None
        self.is_reached = False

    def length_to_keep(self, text: str) -> int | None:
        """Takes each new piece of text, and returns None unless the middle ends within it."""
        self._first_at = self._first_at or time.monotonic()
        is_late = 0 < self._body.t_max_predict_ms < 1000 * (time.monotonic() - self._first_at)
        for index, letter in enumerate(text):
            is_outdented = self._indent is not None and self._indent < self._body.n_indent
            if (
                self._body.n_predict == 0
                or (is_outdented and not letter.isspace())
                or (is_late and letter == "\n")
            ):
                self.is_reached = True
                return index
            if letter == "\n":
                self._indent = 0
            elif self._indent is not None:
                self._indent = self._indent + 1 if letter.isspace() else None
        return None


class InfillWriter(ReplyWriter):
    def __init__(self, body: InfillBody, generation: Generation, is_cut: bool) -> None:
        super().__init__(generation, "infill-")
        self._body = body
        self._is_cut = is_cut
        self._limits = _LineLimits(body)
        self.choices[0].length_to_keep = self._limits.length_to_keep

    def response_json(self) -> Json:
        return self._last(self.choices[0].as_delta().text)

    def delta_events(self, delta: Delta) -> Iterator[str]:
        if delta.text:
            yield data_frame({"index": 0, "content": delta.text, "stop": False})

    def heartbeat(self) -> Iterator[str]:
        yield ": heartbeat\n\n"

    def end_events(self) -> Iterator[str]:
        yield data_frame(self._last(""))

    def failure(self, error: LivepathError) -> Iterable[str]:
        yield data_frame(openai_error(error))

    def _last(self, content: str) -> Json:
        (choice,), (prefill, decode) = self.choices, self.durations()
        word = choice.stop_reason if isinstance(choice.stop_reason, str) else ""
        is_limited = choice.finish_reason == "length" or self._limits.is_reached
        timings = {
            "cache_n": self.cached_tokens,
            **_timing("prompt", self.prompt_tokens - self.cached_tokens, prefill),
            **_timing("predicted", self.output_tokens, decode),
        }
        reply = {
            "index": 0,
            "content": content,
            "stop": True,
            "model": self.generation.model,
            "stop_type": "limit" if is_limited else "word" if word else "eos",
            "stopping_word": word,
            "tokens_evaluated": self.prompt_tokens,
            "tokens_predicted": self.output_tokens,
            "tokens_cached": self.prompt_tokens + self.output_tokens,
            "truncated": self._is_cut,
            "timings": timings,
        }
        if not self._body.response_fields:
            return reply
        reply |= {f"timings/{name}": value for name, value in timings.items()}
        return {name: reply[name] for name in self._body.response_fields if name in reply}


def _timing(phase: str, tokens: int, seconds: float) -> Json:
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": 1000 * seconds,
        f"{phase}_per_token_ms": 1000 * seconds / max(1, tokens),
        f"{phase}_per_second": tokens / seconds,
    }
