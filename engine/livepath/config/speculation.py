"""The settings of speculative decoding."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from livepath.config.fields import Settings, setting
from livepath.errors import SettingsError

METHODS = ("ngram", "draft_model", "mtp", "dspark", "none")
MOST_DRAFT_TOKENS = 64
_ALIASES = {"qwen3_5_mtp": "mtp", "qwen3_next_mtp": "mtp", "ngram_gpu": "ngram"}


def speculation_error(problem: str) -> SettingsError:
    return SettingsError(f"speculative_config (--speculative-config): {problem}")


@dataclass(frozen=True, kw_only=True)
class SpeculationSettings:
    """The keys of `--speculative-config`, which are vLLM's."""

    method: str | None = None  # None leaves it to the draft's own config
    model: str | None = None
    num_speculative_tokens: int | None = None
    revision: str | None = None
    quantization: str | None = None
    max_model_len: int | None = None
    prompt_lookup_min: int | None = None
    prompt_lookup_max: int | None = None
    dspark_draft_topk: int | None = None
    draft_tensor_parallel_size: int | None = None

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(given) - set(known)):
            raise speculation_error(f"unknown key {unknown[0]!r}. The keys are: {', '.join(known)}.")
        keys = {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in given.items()
        }
        if keys.get("model") in ("ngram", "[ngram]"):
            keys |= {"method": "ngram", "model": None}
        for key in ("method", "quantization"):
            if isinstance(keys.get(key), str):
                keys[key] = _ALIASES.get(keys[key].lower(), keys[key].lower())
        return cls(**keys)

    def __post_init__(self) -> None:
        if self.method not in METHODS and (self.method is not None or self.model is None):
            raise speculation_error(f"method must be one of {', '.join(METHODS)}; got {self.method!r:.80}")
        if self.method in ("draft_model", "dspark") and not self.model:
            raise speculation_error(f"the method {self.method} needs a model")
        if self.method in ("ngram", "none") and self.model is not None:
            raise speculation_error(f"the method {self.method} takes no model")
        if self.quantization not in (None, "q8_0", "q4_0"):
            raise speculation_error(f"quantization must be q8_0 or q4_0; got {self.quantization!r:.80}")
        for key, text in (("model", self.model), ("revision", self.revision)):
            if not isinstance(text, str | None):
                raise speculation_error(f"{key} must be text; got {text!r:.80}")
        for key, count, most in (
            ("num_speculative_tokens", self.num_speculative_tokens, MOST_DRAFT_TOKENS),
            ("max_model_len", self.max_model_len, 1 << 30),
            ("prompt_lookup_max", self.prompt_lookup_max, 1024),
            ("prompt_lookup_min", self.prompt_lookup_min, self.prompt_lookup_max or 1024),
            ("dspark_draft_topk", self.dspark_draft_topk, 1 << 30),
            ("draft_tensor_parallel_size", self.draft_tensor_parallel_size, 1),
        ):
            if count is not None and (type(count) is not int or not 1 <= count <= most):
                raise speculation_error(f"{key} must be an integer from 1 to {most}; got {count!r:.80}")


@dataclass(frozen=True, kw_only=True)
class SpeculationFlags(Settings):
    heading = "Speculative decoding"

    speculative_config: Mapping[str, Any] | None = setting(
        None, 'How to draft tokens, as in {"method": "ngram"}.', aliases=("-sc",)
    )
    spec_method: str | None = setting(
        None, f"Drafting method: {', '.join(METHODS)}.", shown_default="ngram, where it is nearly free"
    )
    spec_model: str | Path | None = setting(None, "Hub name or folder of the draft model.")
    spec_tokens: int | None = setting(None, "Number of tokens to draft in each step.")

    @property
    def chooses_speculation(self) -> bool:
        """If not, the engine drafts with n-grams where they are nearly free."""
        return bool(self.speculative_config or self.spec_method or self.speculation())

    def speculation(self) -> SpeculationSettings | None:
        """What was asked for: `--speculative-config`, with the three flags that each set one of its keys."""
        if not (self.speculative_config or self.spec_method or self.spec_model or self.spec_tokens):
            return None
        keys = dict(self.speculative_config or {})
        flags = {
            "method": self.spec_method,
            "model": self.spec_model,
            "num_speculative_tokens": self.spec_tokens,
        }
        for key, value in flags.items():
            if value is not None and keys.setdefault(key, value) != value:
                raise speculation_error(f"{key} is {keys[key]!r}, but a --spec flag says {value!r}")
        speculation = SpeculationSettings.from_json(keys)
        return None if speculation.method == "none" else speculation
