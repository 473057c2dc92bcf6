"""Turns latents into samples. It is all convolutions, so it is plain torch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from pydantic import BaseModel, Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from livepath.layers import Loader

Layer = Callable[[Tensor], Tensor]


class VocoderConfig(BaseModel):
    latent_channels: PositiveInt = Field(128, multiple_of=2)
    decoder_input_dim: PositiveInt = 1024
    decoder_hidden_dim: PositiveInt = 1536
    upsampling_ratios: tuple[PositiveInt, ...] = (8, 8, 4, 2)
    sampling_rate: PositiveInt = 44100

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if not self.decoder_hidden_dim >> len(self.upsampling_ratios):
            raise ValueError("decoder_hidden_dim is too small to halve for each of the upsampling_ratios")
        return self


class Vocoder:
    def __init__(self, config: VocoderConfig, loader: Loader) -> None:
        self.config = config
        self._ops = loader.ops
        width = config.decoder_hidden_dim
        self._layers = [
            _convolution(loader.at("dec_in_proj"), config.latent_channels // 2, config.decoder_input_dim, 1),
            _convolution(loader.at("conv_in"), config.decoder_input_dim, width, 7),
        ]
        for index, stride in enumerate(config.upsampling_ratios):
            block = loader.at(f"blocks.{index}")
            self._layers += [
                _snake(block.at("snake1"), width),
                _upsampling(block.at("conv_t1"), width, stride),
            ]
            width //= 2
            self._layers += [_residual(block.at(f"res_unit{unit + 1}"), width, 3**unit) for unit in range(3)]
        self._layers += [
            _snake(loader.at("snake_out"), width),
            _convolution(loader.at("conv_out"), width, 1, 7),
        ]

    def __call__(self, latents: Tensor) -> Tensor:
        """From `[latents, channels]` to `[2, samples]`. Each side has half of the channels."""
        halves = self._ops.constant(latents.T).chunk(2)
        return torch.cat([_through(self._layers, half[None])[0].tanh().cpu() for half in halves])


def _through(layers: list[Layer], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x


def _weight(loader: Loader, *shape: int) -> Tensor:
    """A normalised weight is stored as a length and a direction for each slice of its first axis."""
    if f"{loader.prefix}weight" in loader.weights:
        return loader.ops.constant(loader.floats("weight", *shape))
    lengths, directions = loader.floats("weight_g", shape[0], 1, 1), loader.floats("weight_v", *shape)
    return loader.ops.constant(directions * (lengths / directions.norm(dim=(1, 2), keepdim=True)))


def _convolution(loader: Loader, inputs: int, outputs: int, taps: int, dilation: int = 1) -> Layer:
    weight, bias = _weight(loader, outputs, inputs, taps), loader.ops.constant(loader.floats("bias", outputs))
    return partial(
        functional.conv1d, weight=weight, bias=bias, dilation=dilation, padding=taps // 2 * dilation
    )


def _upsampling(loader: Loader, width: int, stride: int) -> Layer:
    weight = _weight(loader, width, width // 2, 2 * stride)
    bias = loader.ops.constant(loader.floats("bias", width // 2))
    return partial(
        functional.conv_transpose1d, weight=weight, bias=bias, stride=stride, padding=math.ceil(stride / 2)
    )


def _snake(loader: Loader, width: int) -> Layer:
    alpha = loader.ops.constant(loader.floats("alpha", 1, width, 1))
    return lambda x: (x * alpha).sin_().square_().div_(alpha + 1e-9).add_(x)


def _residual(loader: Loader, width: int, dilation: int) -> Layer:
    layers = [
        _snake(loader.at("snake1"), width),
        _convolution(loader.at("conv1"), width, width, 7, dilation),
        _snake(loader.at("snake2"), width),
        _convolution(loader.at("conv2"), width, width, 1),
    ]
    return lambda x: _through(layers, x).add_(x)
