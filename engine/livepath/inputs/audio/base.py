"""What the audio models have in common: decoding a file, and transcribing it."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from livepath.audio import AudioSpec, Spectrogram
from livepath.config import EngineSettings
from livepath.errors import ModelError, RequestError
from livepath.inputs.messages import Message
from livepath.inputs.request import Prompt, Request
from livepath.sampling.constraint import TokenFilter
from livepath.sampling.params import SamplingParams
from livepath.text import Tokenizer

MakeRequest = Callable[[Prompt, SamplingParams, TokenFilter | None], Request]
# Renders and tokenises a conversation, with PLACEHOLDER wherever the given marker is.
Render = Callable[[Sequence[Message], str | None], Prompt]


@dataclass(frozen=True)
class TranscriptionRequest:
    audio: bytes
    params: SamplingParams
    language: str | None
    prompt: str | None
    translates: bool
    timestamps: bool


@dataclass(frozen=True)
class Segment:
    """A timed piece of a transcript, with OpenAI's field names. The last three describe its whole window."""

    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


@dataclass
class Transcript:
    duration: float
    language: str | None
    text: str = ""
    segments: list[Segment] = field(default_factory=list)


class Transcription(ABC):
    """Transcribes one file as a series of requests. Each one's output is read before the next is made."""

    def __init__(self, audio: Spectrogram, language: str | None) -> None:
        self.transcript = Transcript(audio.seconds, language)

    @abstractmethod
    def next_request(self) -> Request | None: ...

    def read(self, token_ids: list[int], text: str, is_last: bool) -> str:
        """Takes in output of the current request, and returns the text that it adds to the transcript."""
        text = self._final_text(token_ids, text, is_last)
        text = text if self.transcript.text else text.lstrip()
        self.transcript.text += text
        return text

    @abstractmethod
    def _final_text(self, token_ids: list[int], text: str, is_last: bool) -> str: ...


class AudioProcessor(ABC):
    """Builds the prompts of one family of audio models. Any thread may call it."""

    def __init__(self, audio_spec: AudioSpec, tokenizer: Tokenizer, settings: EngineSettings) -> None:
        try:
            for library in ("av", "soxr", "python_multipart"):
                importlib.import_module(library)
        except (ImportError, OSError) as error:
            raise ModelError(
                f"This model takes audio, which needs a library that is missing ({error}). "
                "Install it with: pip install 'livepath[audio]'"
            ) from error
        self.audio_spec = audio_spec
        self.tokenizer = tokenizer
        self._settings = settings

    def transcribe(self, request: TranscriptionRequest, make_request: MakeRequest) -> Transcription:
        for name, value in (("language", request.language), ("prompt", request.prompt)):
            if not isinstance(value, str | None):
                raise RequestError(f"{name} must be text; got {value!r:.40}", name)
        # As in en-US or pt_BR.
        language = (request.language or "").strip().lower().replace("_", "-").partition("-")[0]
        return self._transcription(
            replace(request, language=None if language in ("", "auto") else language), make_request
        )

    @abstractmethod
    def _transcription(self, request: TranscriptionRequest, make_request: MakeRequest) -> Transcription: ...

    @abstractmethod
    def chat_prompt(self, messages: Sequence[Message], render: Render) -> Prompt: ...

    def check(self, prompt: Prompt) -> None:  # noqa: B027
        """Refuses a prompt that the model cannot continue."""

    def _spectrogram(
        self, data: bytes, earlier_seconds: float, param: str, *, whole_windows: bool
    ) -> Spectrogram:
        from livepath.audio.decoding import AudioFile

        if len(data) > (most := self._settings.max_audio_bytes):
            raise RequestError(
                f"The audio file is over the limit of {most} bytes (--max-audio-bytes).", param
            )
        blocks = AudioFile(data, self._settings.max_audio_seconds, earlier_seconds, param)
        return Spectrogram(blocks, self.audio_spec.bins, self.audio_spec.frames, whole_windows=whole_windows)


def added_id(tokenizer: Tokenizer, *names: str) -> int:
    """The id of the first of these added tokens that the tokenizer has."""
    for name in names:
        if (found := tokenizer.added_id(name)) is not None:
            return found
    raise ModelError(f"The model's tokenizer lacks {names[0]}, which audio needs.")
