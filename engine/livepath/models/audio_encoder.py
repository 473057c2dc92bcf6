"""Whisper's audio encoder, which Voxtral uses too."""

from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt, model_validator
from torch import Tensor

from livepath.layers import EncoderAttention, LayerNorm, Loader
from livepath.ops import Linear


class EncoderConfig(BaseModel):
    """The encoder's sizes, under the names and with the defaults of Voxtral's `audio_config`."""

    hidden_size: PositiveInt = 1280
    intermediate_size: PositiveInt = 5120
    num_hidden_layers: PositiveInt = Field(default=32, le=10_000)
    num_attention_heads: PositiveInt = 20
    num_mel_bins: PositiveInt = 128
    max_source_positions: PositiveInt = 1500
    activation_function: Literal["gelu"] = "gelu"

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("the encoder's width must be a multiple of its attention heads")
        return self


def projections(loader: Loader, names: str, width: int) -> Linear:
    """Fuses some of the projections q, k and v into one matrix. The key projection has no bias."""
    biases = [
        torch.zeros(width) if name == "k" else loader.floats(f"{name}_proj.bias", width) for name in names
    ]
    matrices = loader.matrices({f"{name}_proj": width for name in names}, width)
    return loader.ops.linear(matrices, torch.cat(biases))


class GeluMlp:
    def __init__(self, loader: Loader, width: int, inner: int) -> None:
        self._ops = loader.ops
        self._norm = LayerNorm(loader.at("final_layer_norm"), width)
        self._fc1 = loader.linear({"fc1": inner}, width, bias=True)
        self._fc2 = loader.linear({"fc2": width}, inner, bias=True)

    def forward(self, residual: Tensor) -> None:
        activated = self._fc1(self._norm(residual))
        self._ops.gelu(activated)
        self._fc2.add_to(residual, activated)


class _Conv1d:
    """A convolution of width 3 followed by GELU, computed as one GEMM over unfolded rows (im2col)."""

    def __init__(self, loader: Loader, inputs: int, outputs: int, stride: int) -> None:
        self._ops = loader.ops
        self._stride = stride
        taps = loader.floats("weight", outputs, inputs, 3).transpose(1, 2).flatten(1)
        self._product = loader.ops.linear([taps], loader.floats("bias", outputs))
        self._zeros = loader.ops.activations(torch.zeros(1, inputs))

    def __call__(self, x: Tensor) -> Tensor:
        ops, (rows, width) = self._ops, x.shape
        padded = ops.empty(rows + 2, width)
        for part, place in zip((self._zeros, x, self._zeros), padded.split([1, rows, 1]), strict=True):
            ops.copy(part[:, None], place[:, None])
        neighbours = padded.unfold(0, 3, self._stride).transpose(1, 2)
        gathered = ops.empty(len(neighbours), 3 * width)
        for tap, place in enumerate(gathered.chunk(3, 1)):
            ops.copy(neighbours[:, tap, None], place[:, None])
        out = self._product(gathered)
        ops.gelu(out)
        return out


class _EncoderLayer:
    def __init__(self, config: EncoderConfig, loader: Loader) -> None:
        width = config.hidden_size
        self._norm = LayerNorm(loader.at("self_attn_layer_norm"), width)
        self._qkv_proj = projections(loader.at("self_attn"), "qkv", width)
        self._out_proj = loader.linear({"self_attn.out_proj": width}, width, bias=True)
        self._mlp = GeluMlp(loader, width, config.intermediate_size)

    def forward(self, residual: Tensor, attention: EncoderAttention) -> None:
        self._out_proj.add_to(residual, attention(self._qkv_proj(self._norm(residual))))
        self._mlp.forward(residual)


class AudioEncoder:
    def __init__(self, config: EncoderConfig, loader: Loader) -> None:
        width, heads, rows = config.hidden_size, config.num_attention_heads, config.max_source_positions
        self._ops = ops = loader.ops
        self._conv1 = _Conv1d(loader.at("conv1"), config.num_mel_bins, width, stride=1)
        self._conv2 = _Conv1d(loader.at("conv2"), width, width, stride=2)
        self._positions = ops.activations(loader.floats("embed_positions.weight", rows, width))
        self._layers = [
            _EncoderLayer(config, loader.at(f"layers.{index}")) for index in range(config.num_hidden_layers)
        ]
        self._norm = LayerNorm(loader.at("layer_norm"), width)
        self._attention = EncoderAttention(ops, heads, width // heads, rows)

    def __call__(self, mel: NDArray[np.float32]) -> Tensor:
        """Returns a row for every two frames of the log-mel spectrogram."""
        residual = self._conv2(self._conv1(self._ops.activations(torch.from_numpy(mel))))
        self._ops.add(residual, self._positions)
        for layer in self._layers:
            layer.forward(residual, self._attention)
        return self._norm(residual)
