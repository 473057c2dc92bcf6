"""OpenAI's `/v1/audio/transcriptions` and `/v1/audio/translations`."""

import html
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import ClassVar, Literal, Self

from pydantic import Field

from livepath.errors import LivepathError, RequestError
from livepath.inputs.audio import Transcript, TranscriptionRequest
from livepath.inputs.processor import InputProcessor
from livepath.outputs.choice import Choice, Delta, choices_for
from livepath.sampling.params import SamplingParams
from livepath.server.dialects.base import Body
from livepath.server.dialects.request import SamplingFields
from livepath.server.dialects.writer import Generation, ReplyWriter
from livepath.server.errors import openai_error
from livepath.server.form import parse_form
from livepath.server.wire import Json, data_frame

_SAMPLING = set(SamplingFields.model_fields)


class TranscriptionBody(Body):
    media_type = "multipart/form-data"
    translates: ClassVar[bool] = False
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "timestamp_granularities": ("segment", ["segment"]),
        "include": (),
        "known_speaker_names": (),
        "known_speaker_references": (),
        "to_language": (),
        "use_beam_search": ("false", "False"),
    }

    file: bytes = Field(description="An audio file, such as WAV, FLAC, MP3, Ogg, WebM or M4A.")
    language: str | None = Field(None, description="A code such as en. Unset means that it is detected.")
    prompt: str | None = Field(None, description="Text whose spelling and style Whisper should follow.")
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    stream: bool = False
    max_completion_tokens: int | None = None
    temperature: float = 0
    seed: int | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None

    @classmethod
    def parse(cls, data: bytes, content_type: str, max_depth: int) -> Self:
        fields, files = parse_form(data, content_type)
        if "file" not in files:
            raise RequestError("file must be an uploaded audio file.", "file")
        return cls.read(fields | {"file": ""}).model_copy(update={"file": files["file"]})


class TranslationBody(TranscriptionBody):
    translates = True


TRANSCRIBING: Mapping[str, type[TranscriptionBody]] = {
    "/v1/audio/transcriptions": TranscriptionBody,
    "/v1/audio/translations": TranslationBody,
}


class TranscriptWriter(ReplyWriter):
    """Each frame has OpenAI's fields, and vLLM's beside them."""

    def __init__(self, body: TranscriptionBody, model: str, processor: InputProcessor) -> None:
        super().__init__(Generation(model, [], processor.tokenizer, False), "transcribe-")
        timestamps = body.response_format not in ("json", "text")
        if body.stream and timestamps:
            raise RequestError(
                f"A stream is only text, and cannot be {body.response_format}.", "response_format"
            )
        self._body = body
        params = SamplingParams(
            **body.model_dump(include=_SAMPLING, exclude_none=True), max_tokens=body.max_completion_tokens
        )
        self._transcription = processor.transcription(
            TranscriptionRequest(body.file, params, body.language, body.prompt, body.translates, timestamps)
        )
        self.follow_ups()

    def follow_ups(self) -> list[Choice]:
        if self.choices and not self._body.stream:
            self._read(self.choices[-1].as_delta())
        if (request := self._transcription.next_request()) is None:
            return []
        choices = choices_for(request, self.generation.tokenizer)
        self.choices += choices
        self.prompt_tokens += len(request.prompt.token_ids)
        return choices

    def response_body(self) -> tuple[str, str]:
        transcript, format = self._transcription.transcript, self._body.response_format
        if format in ("srt", "vtt"):
            return "".join(_subtitles(transcript, is_vtt=format == "vtt")), "text/plain"
        return (transcript.text, "text/plain") if format == "text" else super().response_body()

    def response_json(self) -> Json:
        transcript, format = self._transcription.transcript, self._body.response_format
        usage = {"usage": {"type": "duration", "seconds": math.ceil(transcript.duration)}}
        if format == "json":
            return {"text": transcript.text} | usage
        segments = [{"id": index} | asdict(segment) for index, segment in enumerate(transcript.segments)]
        task = "translate" if self._body.translates else "transcribe"
        return {"task": task} | vars(transcript) | {"segments": segments} | usage

    def delta_events(self, delta: Delta) -> Iterable[str]:
        if text := self._read(delta):
            yield self._frame({"type": "transcript.text.delta", "delta": text}, text, None)

    def heartbeat(self) -> Iterable[str]:
        yield ": heartbeat\n\n"

    def end_events(self) -> Iterable[str]:
        read, written = self.prompt_tokens, self.output_tokens
        usage = {
            "type": "tokens",
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        done = {"type": "transcript.text.done", "text": self._transcription.transcript.text, "usage": usage}
        yield self._frame(done, "", self.choices[-1].finish_reason)
        yield "data: [DONE]\n\n"

    def failure(self, error: LivepathError) -> Iterable[str]:
        yield data_frame(openai_error(error))

    def _read(self, delta: Delta) -> str:
        return self._transcription.read(delta.token_ids, delta.text, delta.finish_reason is not None)

    def _frame(self, event: Json, text: str, finish_reason: str | None) -> str:
        kind = "translation.chunk" if self._body.translates else "transcription.chunk"
        chunk = {"id": self.id, "object": kind, "created": self.created, "model": self.generation.model}
        return data_frame(
            event | chunk | {"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]}
        )


def _subtitles(transcript: Transcript, is_vtt: bool) -> Iterator[str]:
    def clock(seconds: float) -> str:
        whole, thousandths = divmod(round(seconds * 1000), 1000)
        point = "." if is_vtt else ","
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"

    yield "WEBVTT\n\n" if is_vtt else ""
    for number, segment in enumerate(transcript.segments, 1):
        text = " ".join(segment.text.split()).replace("-->", "->")
        text = html.escape(text, quote=False) if is_vtt else text
        yield f"{number}\n" * (not is_vtt) + f"{clock(segment.start)} --> {clock(segment.end)}\n{text}\n\n"
