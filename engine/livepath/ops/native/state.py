"""The states of recurrent layers: the gated delta net, and the gated short convolution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.errors import ModelError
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
from livepath.ops.native.memory import reserve
from livepath.ops.native.stream import Stream


@dataclass
class NativeSlots:
    """One layer's row of floats in each slot."""

    stream: Stream
    memory: NDArray[np.float32]

    def slot_memory(self, slot: int) -> NDArray[np.uint8]:
        return self.memory[slot, :].view(np.uint8)


@dataclass
class NativeDeltaState(NativeSlots, LayerState[DeltaWeights]):
    shape: _native.DeltaShape

    def advance(
        self, x: Tensor, weights: DeltaWeights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        self.stream.launch(
            _native.delta_net(
                self.shape,
                self.stream.array(x),
                weights.taps.numpy(),
                weights.decay_rates.numpy(),
                weights.decay_biases.numpy(),
                self.memory,
                *_arrays(tokens, slots),
                self.stream.array(out),
            )
        )


class NativeConvolutionState(NativeSlots, LayerState[ConvolutionWeights]):
    def advance(
        self,
        x: Tensor,
        weights: ConvolutionWeights,
        tokens: AttentionMetadata,
        slots: StateMetadata,
        out: Tensor,
    ) -> None:
        stream, taps, bias = self.stream, weights.taps.numpy(), weights.bias.numpy()
        stream.launch(
            _native.short_convolution(
                stream.array(x), taps, bias, self.memory, *_arrays(tokens, slots), stream.array(out)
            )
        )


def _arrays(
    tokens: AttentionMetadata, slots: StateMetadata
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    return tokens.sequences.numpy(), slots.sources.numpy(), slots.targets.numpy(), slots.saves.numpy()


def _kernel_shape(shape: DeltaShape) -> _native.DeltaShape:
    try:
        return _native.DeltaShape(
            shape.key_heads, shape.value_heads, shape.key_dim, shape.value_dim, shape.taps, shape.is_tiled
        )
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else "a size is out of range"
        raise ModelError(
            f"The native kernels cannot run this model's delta net: {cause}. Use --dtype float32."
        ) from error


def slot_bytes(shape: StateShape) -> int:
    if isinstance(shape, ConvolutionShape):
        floats = max(1, shape.taps - 1) * shape.channels
    else:
        floats = _kernel_shape(shape).slot_floats()
    return shape.layers * floats * np.float32().itemsize


def reserve_states(stream: Stream, shape: StateShape, slots: int) -> list[LayerState[Any]]:
    memory = reserve(slots * slot_bytes(shape)).view(np.float32).reshape(slots, shape.layers, -1)
    if isinstance(shape, ConvolutionShape):
        return [NativeConvolutionState(stream, layer) for layer in memory.swapaxes(0, 1)]
    return [NativeDeltaState(stream, layer, _kernel_shape(shape)) for layer in memory.swapaxes(0, 1)]
