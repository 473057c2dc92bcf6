"""The gated delta net's recurrent state."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.errors import ModelError
from livepath.ops.cache import AttentionMetadata, DeltaWeights, LayerState, StateMetadata, StateShape
from livepath.ops.native.memory import reserve
from livepath.ops.native.stream import Stream


class NativeLayerState(LayerState):
    def __init__(self, stream: Stream, shape: _native.DeltaShape, slots: NDArray[np.float32]) -> None:
        self._stream = stream
        self._shape = shape
        self._slots = slots

    def slot_memory(self, slot: int) -> NDArray[np.uint8]:
        return self._slots[slot, :].view(np.uint8)

    def advance(
        self, x: Tensor, weights: DeltaWeights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        self._stream.launch(
            _native.delta_net(
                self._shape,
                self._stream.array(x),
                weights.taps.numpy(),
                weights.decay_rates.numpy(),
                weights.decay_biases.numpy(),
                self._slots,
                tokens.sequences.numpy(),
                slots.sources.numpy(),
                slots.targets.numpy(),
                slots.saves.numpy(),
                self._stream.array(out),
            )
        )


def _kernel_shape(shape: StateShape) -> _native.DeltaShape:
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
    return shape.layers * _kernel_shape(shape).slot_floats() * np.float32().itemsize


def reserve_states(stream: Stream, shape: StateShape, slots: int) -> list[LayerState]:
    memory = reserve(slots * slot_bytes(shape)).view(np.float32).reshape(slots, shape.layers, -1)
    return [NativeLayerState(stream, _kernel_shape(shape), memory[:, layer]) for layer in range(shape.layers)]
