"""Rotary position embeddings (RoPE), with linear, Llama 3 and YaRN scaling."""

import math
from typing import Any, Literal, Self

import torch
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from livepath.ops import Ops


class RopeParameters(BaseModel):
    """The `rope_parameters` or `rope_scaling` object of a config.json."""

    model_config = ConfigDict(allow_inf_nan=False)

    # "dynamic" differs from "default" only past max_position_embeddings, where generation stops. "mrope"
    # differs only for images and audio.
    rope_type: Literal["default", "dynamic", "mrope", "linear", "llama3", "yarn"] = Field(
        default="default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: float | None = Field(default=None, gt=1)
    factor: PositiveFloat = 1.0
    original_max_position_embeddings: PositiveInt | None = None
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    attention_factor: PositiveFloat | None = None  # replaces YaRN's scale of the cosines and sines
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
        return self

    def frequencies(self, default_theta: float, head_dim: int, context: int) -> Tensor:
        theta = self.rope_theta or default_theta
        unscaled = 1.0 / theta ** (torch.arange(0, head_dim, 2).float() / head_dim)
        trained = self.original_max_position_embeddings or context
        # For each frequency, 1 divides it by the whole factor and 0 leaves it unchanged.
        interpolation: Tensor | float = 1.0 if self.rope_type == "linear" else 0.0
        if self.rope_type == "llama3":
            interpolation = 1 - _ramp(
                trained * unscaled / math.tau, self.low_freq_factor, self.high_freq_factor
            )
        if self.rope_type == "yarn":
            interpolation = _yarn_interpolation(self, theta, head_dim, trained)
        scaled: Tensor = unscaled / self.factor * interpolation + unscaled * (1 - interpolation)
        return scaled / torch.tensor(self.divisors or 1.0)

    def yarn_mscale(self, strength: float) -> float:
        """Returns YaRN's attention scale, which makes up for the interpolation."""
        return 0.1 * strength * math.log(max(self.factor, 1.0)) + 1.0

    def with_defaults(self, default_theta: float, head_dim: int, context: int) -> dict[str, Any]:
        """Returns the parameters with theta filled in, and only the kinds of scaling that GGUF has."""
        base = {"rope_theta": self.rope_theta or default_theta}
        if self.rope_type in ("linear", "yarn"):
            trained = {"original_max_position_embeddings": self.original_max_position_embeddings or context}
            return self.model_dump(exclude_defaults=True) | base | trained | {"factor": self.factor}
        unscaled = RopeParameters().frequencies(base["rope_theta"], head_dim, context)
        divisors = unscaled / self.frequencies(default_theta, head_dim, context)
        return base | ({"divisors": divisors.tolist()} if (divisors != 1).any() else {})


class RotaryEmbedding:
    """Computes the cosines and sines of given positions, for `Ops.apply_rope`."""

    def __init__(
        self, ops: Ops, rope: RopeParameters, default_theta: float, head_dim: int, context: int
    ) -> None:
        self._ops = ops
        self._frequencies = ops.constant(rope.frequencies(default_theta, head_dim, context))
        self._scale = _yarn_scale(rope) if rope.rope_type == "yarn" else 1.0

    def __call__(self, positions: Tensor) -> Tensor:
        return self._ops.rope_cos_sin(positions, self._frequencies, self._scale)


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start or 0.001)).clamp(0, 1)


def _yarn_interpolation(rope: RopeParameters, theta: float, head_dim: int, trained: int) -> Tensor:
    def correction_dim(rotations: float) -> float:
        return head_dim * math.log(trained / (rotations * math.tau)) / (2 * math.log(theta))

    start, end = correction_dim(rope.beta_fast or 32), correction_dim(rope.beta_slow or 1)
    if rope.truncate:
        start, end = math.floor(start), math.ceil(end)
    return _ramp(torch.arange(head_dim // 2).float(), max(start, 0), min(end, head_dim - 1))


def _yarn_scale(rope: RopeParameters) -> float:
    mscale = rope.yarn_mscale
    if rope.attention_factor is not None:
        return rope.attention_factor
    if rope.mscale and rope.mscale_all_dim:
        return rope.attn_factor * mscale(rope.mscale) / mscale(rope.mscale_all_dim)
    return rope.attn_factor * mscale(1.0)
