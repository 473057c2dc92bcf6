"""The states of recurrent layers on a device: the gated delta net, and the gated short convolution."""

import torch
from torch import Tensor

from livepath.ops.cache import (
    AttentionMetadata,
    ConvolutionShape,
    ConvolutionWeights,
    DeltaShape,
    DeltaWeights,
    LayerState,
    StateMetadata,
    StateShape,
)
from livepath.ops.cuda.device import Device
from livepath.ops.cuda.kernels import delta_net
from livepath.ops.cuda.tiles import ceil_div, next_power_of_two, with_stride

_CELLS = 4096  # of the state, that a program keeps in registers


class _Convolution:
    """A causal convolution of each channel, with its last inputs in each slot."""

    def __init__(self, device: Device, shape: StateShape, slots: int) -> None:
        self._device, self._shape = device, shape
        self._inputs = device.zeros(slots, max(1, shape.taps - 1), shape.channels, dtype=torch.float32)

    def __call__(
        self, x: Tensor, taps: Tensor, tokens: AttentionMetadata, slots: StateMetadata, has_silu: bool
    ) -> Tensor:
        device, shape, rows = self._device, self._shape, x.shape[0]
        convolved, columns = self._inputs.new_empty(rows, shape.channels), 128 * device.tile_growth
        device.launch(
            delta_net.convolve,
            (rows, ceil_div(shape.channels, columns)),
            *with_stride(x),
            taps,
            self._inputs,
            convolved,
            *_metadata(tokens, slots),
            rows,
            CHANNELS=shape.channels,
            TAPS=shape.taps,
            RING=next_power_of_two(shape.taps),
            COLUMNS=columns,
            HAS_SILU=has_silu,
        )
        return convolved


def _metadata(tokens: AttentionMetadata, slots: StateMetadata) -> tuple[Tensor, ...]:
    return tokens.sequences, slots.sources, slots.targets, slots.saves


class CudaConvolutionState(LayerState[ConvolutionWeights]):
    def __init__(self, device: Device, shape: ConvolutionShape, slots: int) -> None:
        self._convolve = _Convolution(device, shape, slots)

    def advance(
        self,
        x: Tensor,
        weights: ConvolutionWeights,
        tokens: AttentionMetadata,
        slots: StateMetadata,
        out: Tensor,
    ) -> None:
        input_gates, output_gates, inputs = x.chunk(3, 1)
        convolved = self._convolve(input_gates.float() * inputs, weights.taps, tokens, slots, has_silu=False)
        out.copy_(convolved.add_(weights.bias).mul_(output_gates))


class CudaDeltaState(LayerState[DeltaWeights]):
    def __init__(self, device: Device, shape: DeltaShape, slots: int) -> None:
        self._device = device
        self._shape = shape
        self._convolve = _Convolution(device, shape, slots)
        self._matrices = device.zeros(
            slots, shape.value_heads, shape.key_dim, shape.value_dim, dtype=torch.float32
        )

    def advance(
        self, x: Tensor, weights: DeltaWeights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        device, shape, rows = self._device, self._shape, x.shape[0]
        convolved = self._convolve(x, weights.taps, tokens, slots, has_silu=True)
        keys = next_power_of_two(shape.key_dim)
        columns = max(1, _CELLS * device.tile_growth // keys)
        values = min(next_power_of_two(shape.value_dim), columns)
        heads = min(next_power_of_two(shape.value_heads), columns // values)
        device.launch(
            delta_net.recur,
            (rows, ceil_div(shape.value_heads, heads), ceil_div(shape.value_dim, values)),
            *with_stride(x),
            convolved,
            weights.decay_rates,
            weights.decay_biases,
            self._matrices,
            *with_stride(out),
            *_metadata(tokens, slots),
            rows,
            shape.key_dim**-0.5,
            KEY_HEADS=shape.key_heads,
            VALUE_HEADS=shape.value_heads,
            KEY_DIM=shape.key_dim,
            VALUE_DIM=shape.value_dim,
            IS_TILED=shape.is_tiled,
            HEADS=heads,
            KEYS=keys,
            VALUES=values,
        )
