"""Whisper's sequential long-form transcription.

Each window of audio is one request. The next window starts where the last complete segment ended, as told by
the timestamps that the model generates.
"""

import codecs
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

from pydantic import ValidationError

from livepath.audio import HOP, SAMPLE_RATE, Spectrogram
from livepath.checkpoint import Checkpoint
from livepath.config import EngineSettings
from livepath.errors import ModelError, RequestError, SettingsError
from livepath.inputs.audio.base import (
    AudioProcessor,
    MakeRequest,
    Render,
    Segment,
    Transcription,
    TranscriptionRequest,
)
from livepath.inputs.audio.whisper_rules import Defaults, Vocabulary, WindowRules
from livepath.inputs.messages import Message
from livepath.inputs.request import Prompt, Request
from livepath.models.whisper import WhisperConfig
from livepath.multimodal import MultimodalItem
from livepath.text import Tokenizer

_FRAMES_PER_TIMESTAMP = 2
# OpenAI's test of a window in which nobody speaks: both must hold.
_NO_SPEECH_ABOVE, _UNSURE_BELOW = 0.6, -1.0
_LONGEST_PROMPT_TEXT = 20_000


class WhisperProcessor(AudioProcessor):
    def __init__(
        self, config: WhisperConfig, checkpoint: Checkpoint, tokenizer: Tokenizer, settings: EngineSettings
    ) -> None:
        super().__init__(config.audio_spec(), tokenizer, settings)
        if settings.speculation() is not None:
            raise SettingsError("--speculative-config does not apply to Whisper.")
        given = [*checkpoint.config.items(), *checkpoint.generation_config.items()]
        try:
            defaults = Defaults.model_validate({key: value for key, value in given if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise ModelError(
                f"Cannot use the {problem['loc'][0]} of {checkpoint.name}: {problem['msg']}"
            ) from error
        self.vocabulary = Vocabulary(tokenizer, defaults, config.vocab_size)
        self._longest_prompt = config.max_target_positions // 2 - 1
        trained_for = (defaults.language or "").strip("<|>")
        self._language = trained_for if trained_for in self.vocabulary.languages else None

    def chat_prompt(self, messages: Sequence[Message], render: Render) -> Prompt:
        _refuse_text()

    def check(self, prompt: Prompt) -> None:
        if not prompt.media:
            _refuse_text()

    def _transcription(self, request: TranscriptionRequest, make_request: MakeRequest) -> Transcription:
        languages = self.vocabulary.languages
        if request.language and request.language not in (languages or ["en"]):
            known = ", ".join(sorted(languages or ["en"]))
            raise RequestError(f"language must be one of {known}; got {request.language!r:.40}", "language")
        request = replace(request, language=request.language or self._language if languages else "en")
        before = []
        if text := (request.prompt or "").strip()[-_LONGEST_PROMPT_TEXT:]:
            escaper = self.tokenizer.escaper()
            token_ids = self.tokenizer.encode_template(escaper.escape(f" {text}"), escaper)
            before = [self.vocabulary.previous, *token_ids[-self._longest_prompt :]]
        audio = self._spectrogram(request.audio, 0, "file", whole_windows=False)
        return _Windows(self, audio, request, before, make_request)


def _refuse_text() -> NoReturn:
    raise RequestError("Whisper only transcribes. Use /v1/audio/transcriptions, or LLM.transcribe.")


class _Windows(Transcription):
    def __init__(
        self,
        audio_processor: WhisperProcessor,
        audio: Spectrogram,
        request: TranscriptionRequest,
        before: list[int],
        make_request: MakeRequest,
    ) -> None:
        super().__init__(audio, request.language)
        self._audio_spec, self._vocabulary, self._tokenizer = (
            audio_processor.audio_spec,
            audio_processor.vocabulary,
            audio_processor.tokenizer,
        )
        self._request = request
        self._before = before
        self._make_request = make_request
        self._audio, self._frames = audio, audio.frames
        self._timestamps = request.timestamps or self._frames > self._audio_spec.frames
        self._seek = 0  # the frame that the window starts at
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def next_request(self) -> Request | None:
        if self._seek >= self._frames:
            return None
        # Silence tells nothing of the language, so it is skipped unless there is nothing else.
        while self._audio.is_silent(self._seek) and self._seek + self._audio_spec.frames < self._frames:
            self._seek += self._audio_spec.frames
        audio_spec, vocabulary, params = self._audio_spec, self._vocabulary, self._request.params
        # A prompt would sway the guess at the language, so that is made first and without it.
        self._only_detects = bool(self._before) and self.transcript.language is None
        self._rules = WindowRules(vocabulary, self._preamble(), self._timestamps)
        self._tokens: list[int] = []
        self._emitted = 0
        if params.max_tokens is not None:
            params = replace(params, max_tokens=params.max_tokens + len(self._rules.preamble))
        item = MultimodalItem(0, audio_spec.tokens, self._audio.window(self._seek))
        token_ids = [
            *[audio_spec.token_id] * audio_spec.tokens,
            *([] if self._only_detects else self._before),
            vocabulary.start,
        ]
        params = replace(params, max_tokens=1) if self._only_detects else params
        return self._make_request(Prompt(token_ids, media=(item,)), params, self._rules)

    def _preamble(self) -> list[list[int]]:
        vocabulary, language = self._vocabulary, self.transcript.language
        spoken = [token for code, token in vocabulary.languages.items() if language in (None, code)]
        task = (
            [spoken, [vocabulary.translate if self._request.translates else vocabulary.transcribe]]
            if spoken
            else []
        )
        return task + ([] if self._timestamps else [[vocabulary.no_timestamps]])

    def _final_text(self, token_ids: list[int], text: str, is_last: bool) -> str:
        vocabulary, rules = self._vocabulary, self._rules
        self._tokens += token_ids
        if self.transcript.language is None:
            self.transcript.language = next(
                code for code, token in vocabulary.languages.items() if token == self._tokens[0]
            )
        is_silent = self._audio.is_silent(self._seek)
        may_be_silent = is_silent or rules.no_speech_prob > _NO_SPEECH_ABOVE
        if self._only_detects or (may_be_silent and not is_last):
            return ""
        spoken_ids = [token for token in self._tokens[len(rules.preamble) :] if token != vocabulary.end]
        if is_silent or (may_be_silent and rules.avg_logprob < _UNSURE_BELOW):
            spoken_ids = []
        segments = list(self._segments(spoken_ids))
        # Text after the last whole segment is transcribed again in the next window.
        settled = segments[-1].stop if segments else len(spoken_ids)
        text = self._decoder.decode(self._spelling(spoken_ids[self._emitted : settled]), is_last)
        self._emitted = settled
        if is_last:
            self._finish_window(spoken_ids, segments)
        return text

    def _segments(self, spoken_ids: list[int]) -> Iterator[slice]:
        """Those that a timestamp has closed."""
        start, zero = 0, self._vocabulary.time_zero
        for index in range(1, len(spoken_ids) if self._timestamps else 0):
            if spoken_ids[index] >= zero > spoken_ids[index - 1]:
                yield slice(start, start := index + 1)

    def _finish_window(self, spoken_ids: list[int], segments: list[slice]) -> None:
        def frame(token: int) -> int:
            return self._seek + max(token - self._vocabulary.time_zero, 0) * _FRAMES_PER_TIMESTAMP

        def seconds(frames: int) -> float:
            return min(frames * HOP / SAMPLE_RATE, self.transcript.duration)

        end, whole = self._seek + self._audio_spec.frames, self._spelling(spoken_ids)
        pieces = [(spoken_ids[each], frame(spoken_ids[each][-1])) for each in segments] or [(spoken_ids, end)]
        self.transcript.segments += [
            Segment(
                self._seek,
                seconds(frame(tokens[0])),
                seconds(until),
                self._spelling(tokens).decode(errors="replace"),
                tokens,
                self._request.params.temperature,
                self._rules.avg_logprob,
                len(whole) / len(zlib.compress(whole)),
                self._rules.no_speech_prob,
            )
            for tokens, until in pieces
            if self._spelling(tokens).strip()
        ]
        is_cut_off = segments and segments[-1].stop < len(spoken_ids)
        self._seek = pieces[-1][1] if is_cut_off else end

    def _spelling(self, tokens: list[int]) -> bytes:
        return b"".join(
            self._tokenizer.token_bytes(token) for token in tokens if token < self._vocabulary.end
        )
