"""The native back end's slots for experts, and the grouped GEMMs that run them."""

import mmap
from collections.abc import Mapping, Sequence

from torch import Tensor

from livepath import _native
from livepath.checkpoint import Weight
from livepath.ops.base import ExpertSlots, ExpertSpecs
from livepath.ops.native.packing import SILU, Layout, Packer, gated_epilogues, gated_layouts
from livepath.ops.native.stream import Stream


def expert_layouts(specs: ExpertSpecs) -> list[Layout]:
    return [*gated_layouts(specs.gate, specs.up), Layout.of([specs.down])]


class NativeExpertSlots(ExpertSlots):
    def __init__(self, stream: Stream, packer: Packer, specs: ExpertSpecs, count: int) -> None:
        self._stream = stream
        self._packer = packer
        self._matrices = packer.reserve(expert_layouts(specs), None, count)
        *gated, self._down = self._matrices
        self._gated = list(zip(gated, gated_epilogues(len(gated), SILU), strict=True))

    def commit(self) -> None:
        for matrix in self._matrices:
            matrix.data.reshape(-1)[:: mmap.PAGESIZE] = 0

    def fill(self, experts: Mapping[int, Sequence[Weight]]) -> None:
        self._packer.fill(
            self._matrices, {slot: [up, gate, down] for slot, (gate, up, down) in experts.items()}
        )

    def multiply(self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor) -> None:
        stream, down, (tokens, chosen) = self._stream, self._down, experts.shape
        lease = stream.empty(tokens, chosen * down.inputs)
        inputs, choices, slot_ids = stream.array(x)[:, None], stream.array(experts), slots.numpy()
        hidden, out = (stream.array(each).reshape(tokens, chosen, -1) for each in (lease, outputs))
        gated = (
            _native.expert_linear(inputs, matrix.data, matrix.format, choices, slot_ids, epilogue, hidden)
            for matrix, epilogue in self._gated
        )
        store = _native.Epilogue.STORE
        stream.launch(
            *gated, _native.expert_linear(hidden, down.data, down.format, choices, slot_ids, store, out)
        )

    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None:
        array = self._stream.array
        parts = array(outputs).reshape(*weights.shape, -1)
        self._stream.launch(_native.add_weighted(parts, array(weights), scale, array(residual)))
