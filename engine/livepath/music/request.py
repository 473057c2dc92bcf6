"""What to compose. It is checked without torch, so that a mistake is refused before a model loads."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from livepath.errors import RequestError

# Far more than the 5,000 tokens that a prompt may have.
_LONGEST_TEXT = 200_000
_MAX_STEPS = 1000
_STRONGEST_GUIDANCE = 100


@dataclass(frozen=True)
class MusicRequest:
    lyrics: str
    description: str
    audio_duration: float = 60.0
    num_inference_steps: int = 30
    guidance_scale: float = 1.7
    seed: int | None = None

    def __post_init__(self) -> None:
        _check_text("lyrics", self.lyrics)
        _check_text("description", self.description)
        if not (_is(Real, self.audio_duration) and 0 < self.audio_duration < math.inf):
            raise _refusal("audio_duration", "a positive number of seconds", self.audio_duration)
        if not (_is(Integral, self.num_inference_steps) and 1 <= self.num_inference_steps <= _MAX_STEPS):
            raise _refusal("num_inference_steps", f"from 1 to {_MAX_STEPS}", self.num_inference_steps)
        if not (_is(Real, self.guidance_scale) and 0 <= self.guidance_scale <= _STRONGEST_GUIDANCE):
            raise _refusal("guidance_scale", f"from 0 to {_STRONGEST_GUIDANCE}", self.guidance_scale)
        if self.seed is not None and not (_is(Integral, self.seed) and -(1 << 63) <= self.seed < 1 << 64):
            raise _refusal("seed", "an integer of 64 bits", self.seed)


def _check_text(name: str, text: object) -> None:
    if not isinstance(text, str) or not text.lstrip("\ufeff").strip():
        raise _refusal(name, "text that is not empty", text)
    if len(text) > _LONGEST_TEXT:
        raise _refusal(name, f"at most {_LONGEST_TEXT:,} characters", len(text))


def _is(kind: type, value: object) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _refusal(name: str, wanted: str, value: object) -> RequestError:
    return RequestError(f"{name} must be {wanted}; got {value!r:.40}", name)
