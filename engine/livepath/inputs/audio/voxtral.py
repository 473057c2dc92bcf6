"""Voxtral's prompts, token for token as mistral-common builds them."""

import base64
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from livepath.audio import HOP, SAMPLE_RATE, AudioSpec, Spectrogram
from livepath.config import EngineSettings
from livepath.errors import RequestError
from livepath.inputs.audio.base import (
    AudioProcessor,
    MakeRequest,
    Render,
    Transcription,
    TranscriptionRequest,
    added_id,
)
from livepath.inputs.messages import Message, text_of
from livepath.inputs.request import Prompt, Request
from livepath.multimodal import PLACEHOLDER, MultimodalItem
from livepath.text import Tokenizer

_AUDIO_PARTS = ("input_audio", "audio_url")


class _WholeTranscription(Transcription):
    def __init__(self, audio: Spectrogram, language: str | None, request: Request) -> None:
        super().__init__(audio, language)
        self._requests = iter([request])

    def next_request(self) -> Request | None:
        return next(self._requests, None)

    def _final_text(self, token_ids: list[int], text: str, is_last: bool) -> str:
        return text


class VoxtralProcessor(AudioProcessor):
    def __init__(self, audio_spec: AudioSpec, tokenizer: Tokenizer, settings: EngineSettings) -> None:
        super().__init__(audio_spec, tokenizer, settings)
        self._begin_audio = added_id(tokenizer, "[BEGIN_AUDIO]")

    def _transcription(self, request: TranscriptionRequest, make_request: MakeRequest) -> Transcription:
        for is_asked, what, param in (
            (request.prompt, "take a prompt here; give it one in a chat", "prompt"),
            (request.translates, "translate here; ask it to in a chat", None),
            (request.timestamps, "give timestamps; use json or text", "response_format"),
        ):
            if is_asked:
                raise RequestError(f"Voxtral cannot {what}.", param)
        if request.language and not re.fullmatch("[a-z]{2}", request.language):
            raise RequestError(
                f"language must be a code of two letters; got {request.language!r:.40}", "language"
            )
        audio, tokenizer = self._spectrogram(request.audio, 0, "file", whole_windows=True), self.tokenizer
        opening = [added_id(tokenizer, "<s>"), added_id(tokenizer, "[INST]"), PLACEHOLDER]
        language = tokenizer.encode(f"lang:{request.language}", False) if request.language else []
        closing = [added_id(tokenizer, "[/INST]"), *language, added_id(tokenizer, "[TRANSCRIBE]")]
        prompt = self._with_media(Prompt(opening + closing), [audio])
        return _WholeTranscription(audio, request.language, make_request(prompt, request.params, None))

    def chat_prompt(self, messages: Sequence[Message], render: Render) -> Prompt:
        """The template sees each clip as a marker in its message's text."""
        if not isinstance(messages, list | tuple):
            return render(messages, None)
        marker, turns = secrets.token_hex(16), []
        clips: list[Spectrogram] = []
        for is_user, run in groupby(enumerate(messages), lambda each: _is_from_user(each[1])):
            if not is_user:
                turns += [message for _, message in run]
                continue
            text = ""
            for where, part in (each for index, message in run for each in _parts(index, message)):
                if isinstance(part, Mapping) and part.get("type") in _AUDIO_PARTS:
                    earlier = sum(clip.padded_frames for clip in clips) * HOP / SAMPLE_RATE
                    data = _audio_bytes(part, where)
                    clips.append(self._spectrogram(data, earlier, "messages", whole_windows=True))
                    text += marker
                else:
                    text += "\n\n" * (bool(text) and not text.endswith(marker)) + text_of([part], where)
            turns.append({"role": "user", "content": text})
        prompt = render(turns, marker)
        if prompt.token_ids.count(PLACEHOLDER) != len(clips):
            raise RequestError(
                "The chat template leaves out or repeats a message that has audio.", "messages"
            )
        return self._with_media(replace(prompt, text=(prompt.text or "").replace(marker, "[AUDIO]")), clips)

    def _with_media(self, prompt: Prompt, clips: list[Spectrogram]) -> Prompt:
        audio_spec, remaining = self.audio_spec, iter(clips)
        token_ids: list[int] = []
        media = []
        for token in prompt.token_ids:
            token_ids.append(self._begin_audio if token == PLACEHOLDER else token)
            if token == PLACEHOLDER:
                clip = next(remaining)
                for frame in range(0, clip.padded_frames, audio_spec.frames):
                    media.append(
                        MultimodalItem(len(token_ids), len(token_ids) + audio_spec.tokens, clip.window(frame))
                    )
                    token_ids += [audio_spec.token_id] * audio_spec.tokens
        return replace(prompt, token_ids=token_ids, media=tuple(media))


def _is_from_user(message: object) -> bool:
    return (
        isinstance(message, Mapping)
        and message.get("role") == "user"
        and isinstance(message.get("content"), str | list)
    )


def _parts(index: int, message: Message) -> Iterator[tuple[str, Any]]:
    content = message["content"]
    return ((f"messages[{index}]", part) for part in ([content] if isinstance(content, str) else content))


def _audio_bytes(part: Mapping[str, Any], where: str) -> bytes:
    """From base64, bare or in a data URL. The format is told from the bytes."""
    given = part.get(part["type"])
    data = given.get("data", given.get("url")) if isinstance(given, Mapping) else given
    if not isinstance(data, str):
        raise RequestError(f"{where} has an {part['type']} part with no data.", "messages")
    if header := re.match(r"(?i)data:[^,]{0,200};base64,", data):
        data = data[header.end() :]
    elif re.match(r"[A-Za-z]{2,10}:", data):
        raise RequestError(
            f"{where}: audio must be base64 or a base64 data: URL. No URL is fetched.", "messages"
        )
    try:
        return base64.b64decode(data.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError as error:
        raise RequestError(f"{where} has audio that is not valid base64.", "messages") from error
