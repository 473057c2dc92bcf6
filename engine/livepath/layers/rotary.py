"""Rotary position embeddings (RoPE), with linear, Llama 3, YaRN and LongRoPE scaling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from torch import Tensor

from livepath.ops import Ops

_STOPPED = 1e30  # the divisor with which GGUF turns a frequency off
_USUAL_MROPE_SECTION = (24, 20, 20)


class RopeParameters(BaseModel):
    """The `rope_parameters` or `rope_scaling` object of a config.json."""

    model_config = ConfigDict(allow_inf_nan=False)

    # "dynamic" differs from "default" only past max_position_embeddings, where generation stops. "mrope"
    # is an older name for "default" with an `mrope_section`. "proportional" is "linear" with only the
    # highest frequencies kept.
    rope_type: Literal[
        "default", "dynamic", "mrope", "linear", "llama3", "yarn", "longrope", "proportional"
    ] = Field(default="default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: float | None = Field(default=None, gt=1)
    factor: PositiveFloat = 1.0
    original_max_position_embeddings: PositiveInt | None = None
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    attention_factor: PositiveFloat | None = (
        None  # replaces YaRN's or LongRoPE's scale of the cosines and sines
    )
    attn_factor: PositiveFloat = 1.0  # multiplies that scale, as in vLLM
    beta_fast: PositiveFloat | None = None
    beta_slow: PositiveFloat | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool = True
    partial_rotary_factor: float | None = Field(default=None, gt=0, le=1)
    # Any other value would change the answers in a way that is not supported.
    extrapolation_factor: float = Field(default=1.0, ge=1, le=1)
    apply_yarn_scaling: Literal[True] = True
    llama_4_scaling_beta: float = Field(default=0.0, ge=0, le=0)
    alpha: float = Field(default=1.0, ge=1, le=1)
    # What each frequency is divided by, which is how GGUF stores llama3's scaling.
    divisors: list[PositiveFloat] | None = None
    # LongRoPE's divisors, for a context within original_max_position_embeddings and for a longer one.
    short_factor: list[PositiveFloat] | None = None
    long_factor: list[PositiveFloat] | None = None
    short_mscale: None = None
    long_mscale: None = None
    # M-RoPE: how many frequencies turn with an image token's time, with its height and with its width.
    mrope_section: list[NonNegativeInt] | None = Field(default=None, exclude=True, min_length=3)
    uses_long_factor: bool = Field(default=True, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, keys: object) -> object:
        return (
            {key: value for key, value in keys.items() if value is not None}
            if isinstance(keys, dict)
            else keys
        )

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if self.factor != 1 and "rope_type" not in self.model_fields_set:
            raise ValueError('a factor needs a rope_type, such as "yarn" or "linear"')
        if self.rope_type == "longrope" and not (self.short_factor and self.long_factor):
            raise ValueError("longrope needs a short_factor and a long_factor")
        return self

    def frequencies(self, default_theta: float, head_dim: int, context: int) -> Tensor:
        theta = self.rope_theta or default_theta
        unscaled = 1.0 / theta ** (torch.arange(0, head_dim, 2).float() / head_dim)
        trained = self.original_max_position_embeddings or context
        # For each frequency, 1 divides it by the whole factor and 0 leaves it unchanged.
        interpolation: Tensor | float = 1.0 if self.rope_type in ("linear", "proportional") else 0.0
        if self.rope_type == "llama3":
            interpolation = 1 - _ramp(
                trained * unscaled / math.tau, self.low_freq_factor, self.high_freq_factor
            )
        if self.rope_type == "yarn":
            interpolation = _yarn_interpolation(self, theta, head_dim, trained)
        scaled: Tensor = unscaled / self.factor * interpolation + unscaled * (1 - interpolation)
        if self.rope_type == "proportional":
            scaled[int((self.partial_rotary_factor or 1) * head_dim // 2) :] = 0
        if self.rope_type == "longrope":
            return scaled / torch.tensor(self.long_factor if self.uses_long_factor else self.short_factor)
        return scaled / torch.tensor(self.divisors or 1.0)

    def yarn_mscale(self, strength: float) -> float:
        """Returns YaRN's attention scale, which makes up for the interpolation."""
        return 0.1 * strength * math.log(max(self.factor, 1.0)) + 1.0

    def scale(self) -> float:
        """Returns what the cosines and sines are multiplied by."""
        if self.rope_type not in ("yarn", "longrope"):
            return 1.0
        if self.attention_factor is not None:
            return self.attention_factor
        if self.rope_type == "longrope":
            trained = max(self.original_max_position_embeddings or 0, 2)
            return math.sqrt(1 + math.log(max(self.factor, 1.0)) / math.log(trained))
        if self.mscale and self.mscale_all_dim:
            return self.attn_factor * self.yarn_mscale(self.mscale) / self.yarn_mscale(self.mscale_all_dim)
        return self.attn_factor * self.yarn_mscale(1.0)

    def with_defaults(self, default_theta: float, head_dim: int, context: int) -> dict[str, Any]:
        """Returns the parameters with theta filled in, and only the kinds of scaling that GGUF has."""
        base = {"rope_theta": self.rope_theta or default_theta}
        if self.rope_type == "longrope":
            kept = {"rope_type", "original_max_position_embeddings", "short_factor", "long_factor"}
            return self.model_dump(include=kept) | base | {"attention_factor": self.scale()}
        if self.rope_type in ("linear", "yarn"):
            trained = {"original_max_position_embeddings": self.original_max_position_embeddings or context}
            return self.model_dump(exclude_defaults=True) | base | trained | {"factor": self.factor}
        unscaled = RopeParameters().frequencies(base["rope_theta"], head_dim, context)
        divisors = (unscaled / self.frequencies(default_theta, head_dim, context)).clamp(max=_STOPPED)
        return base | ({"divisors": divisors.tolist()} if (divisors != 1).any() else {})


class RotaryEmbedding:
    """Computes the cosines and sines of given positions, for `Ops.apply_rope`."""

    def __init__(
        self, ops: Ops, rope: RopeParameters, default_theta: float, head_dim: int, context: int
    ) -> None:
        self._ops = ops
        self._frequencies = ops.constant(rope.frequencies(default_theta, head_dim, context))
        self._scale = rope.scale()
        self._sections = rope.mrope_section or _USUAL_MROPE_SECTION

    def __call__(self, positions: Tensor, spatial_positions: Sequence[Tensor] = ()) -> Tensor:
        """With M-RoPE, heights take every third frequency from the second, and widths from the third."""
        cos_sin = self._ops.rope_cos_sin(positions, self._frequencies, self._scale)
        for axis, own_positions in enumerate(spatial_positions, start=1):
            columns = slice(axis, 3 * self._sections[axis], 3)
            for own, target in zip(self(own_positions).chunk(2, 1), cos_sin.chunk(2, 1), strict=True):
                if own[:, columns].numel():
                    self._ops.copy(own[:, :, None][:, columns], target[:, :, None][:, columns])
        return cos_sin


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start or 0.001)).clamp(0, 1)


def _yarn_interpolation(rope: RopeParameters, theta: float, head_dim: int, trained: int) -> Tensor:
    def correction_dim(rotations: float) -> float:
        return head_dim * math.log(trained / (rotations * math.tau)) / (2 * math.log(theta))

    start, end = correction_dim(rope.beta_fast or 32), correction_dim(rope.beta_slow or 1)
    if rope.truncate:
        start, end = math.floor(start), math.ceil(end)
    return _ramp(torch.arange(head_dim // 2).float(), max(start, 0), min(end, head_dim - 1))
