"""The diffusion transformer (DiT), which predicts the velocity of noisy latents for flow matching."""

import math
from typing import Self

import torch
from pydantic import BaseModel, Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from livepath.layers import EncoderAttention, LayerNorm, Loader, RopeParameters, RotaryEmbedding
from livepath.ops import Linear

_THETA = 10_000.0


class DitConfig(BaseModel):
    in_channels: PositiveInt = 128
    condition_dim: PositiveInt = 2048
    num_layers: PositiveInt = Field(36, le=10_000)
    num_attention_heads: PositiveInt = 32
    attention_head_dim: PositiveInt = 64
    ff_inner_dim: PositiveInt = 8192
    rotary_dim: PositiveInt = Field(32, multiple_of=2)
    fourier_embedding_dim: PositiveInt = Field(256, multiple_of=2)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.rotary_dim > self.attention_head_dim:
            raise ValueError("rotary_dim must be at most attention_head_dim")
        return self

    @property
    def width(self) -> int:
        return self.num_attention_heads * self.attention_head_dim


class _Block:
    def __init__(self, config: DitConfig, loader: Loader) -> None:
        width, inner = config.width, config.ff_inner_dim
        self._ops = loader.ops
        self._head_dim = config.attention_head_dim
        self._attention_norm = LayerNorm(loader.at("norm1"), width)
        self._projection = loader.at("attn").linear(dict.fromkeys(("to_q", "to_k", "to_v"), width), width)
        self._output = loader.at("attn").linear({"to_out.0": width}, width)
        self._mlp_norm = LayerNorm(loader.at("norm2"), width)
        up, gate = loader.floats("ff_in.weight", 2 * inner, width).chunk(2)
        self._widen = loader.ops.silu_gated(gate, up, loader.bias({"ff_in": 2 * inner}).roll(inner))
        self._narrow = loader.linear({"ff_out": width}, inner, bias=True)

    def update(self, residual: Tensor, attention: EncoderAttention, cos_sin: Tensor) -> None:
        projected = self._projection(self._attention_norm(residual))
        queries_and_keys = projected[:, : -residual.shape[1]].unflatten(1, (-1, self._head_dim))
        self._ops.apply_rope(queries_and_keys[..., : cos_sin.shape[1]], cos_sin)
        self._output.add_to(residual, attention(projected))
        self._narrow.add_to(residual, self._widen(self._mlp_norm(residual)))


class Dit:
    def __init__(self, config: DitConfig, loader: Loader) -> None:
        width, channels, features = config.width, config.in_channels, config.fourier_embedding_dim
        self.config = config
        self._ops = loader.ops
        self._frequencies = loader.floats("time_proj.weight", features // 2, 1).flatten()
        self._time_in = loader.linear({"time_embed.linear_1": width}, features, bias=True)
        self._time_out = loader.linear({"time_embed.linear_2": width}, width, bias=True)
        self._before = _pointwise(loader, "preprocess_conv", 2 * channels + config.condition_dim)
        self._entry = loader.linear({"proj_in": width}, 2 * channels + config.condition_dim)
        self._rotary = RotaryEmbedding(loader.ops, RopeParameters(), _THETA, config.rotary_dim, 1)
        self._blocks = [
            _Block(config, loader.at(f"transformer_blocks.{index}")) for index in range(config.num_layers)
        ]
        self._exit = loader.linear({"proj_out": channels}, width)
        self._after = _pointwise(loader, "postprocess_conv", channels)

    def __call__(self, latents: Tensor, time: float, condition: Tensor) -> Tensor:
        """The velocity. Tensors are `[latents, channels]` on the host, and time runs from noise at 0 to 1."""
        ops, config, rows = self._ops, self.config, len(latents) + 1
        x = ops.activations(torch.cat([latents, torch.zeros_like(latents), condition], 1))
        ops.add(x, self._before(x))
        residual = ops.activations(torch.zeros(rows, config.width))
        self._time_out.add_to(residual[:1], self._time_features(time))
        self._entry.add_to(residual[1:], x)
        attention = EncoderAttention(ops, config.num_attention_heads, config.attention_head_dim, rows)
        cos_sin = self._rotary(torch.arange(rows, dtype=torch.int32))
        for block in self._blocks:
            block.update(residual, attention, cos_sin)
        velocity = self._exit(residual[1:])
        ops.add(velocity, self._after(velocity))
        return velocity.float().cpu()

    def _time_features(self, time: float) -> Tensor:
        angles = math.tau * time * self._frequencies
        return functional.silu(
            self._time_in(self._ops.activations(torch.cat([angles.cos(), angles.sin()])[None]))
        )


def _pointwise(loader: Loader, name: str, channels: int) -> Linear:
    return loader.ops.linear([loader.floats(f"{name}.weight", channels, channels, 1)[..., 0]])
