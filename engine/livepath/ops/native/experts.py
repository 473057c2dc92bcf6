"""The native back end's slots for experts, and the grouped GEMMs that run them."""

import mmap
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from livepath import _native
from livepath.checkpoint import Weight
from livepath.ops.base import ClampedSwiglu, ExpertOptions, ExpertSlots, ExpertSpecs
from livepath.ops.native.packing import CLAMPED, GELU, SILU, Layout, Packer, gated_epilogues, gated_layouts
from livepath.ops.native.stream import Stream


def expert_layouts(specs: ExpertSpecs) -> list[Layout]:
    return [*gated_layouts(specs.gate, specs.up), Layout.of([specs.down])]


def packed_biases(specs: ExpertSpecs, gate: Tensor, up: Tensor, down: Tensor) -> list[Tensor]:
    """Returns the biases of each of `expert_layouts`, for one expert after another."""
    packed, rest = [], torch.cat([up, gate, down], 1)
    for layout in expert_layouts(specs):
        own, rest = layout.take_bias(rest)
        packed.append(torch.from_numpy(own.ravel()))
    return packed


class NativeExpertSlots(ExpertSlots):
    def __init__(self, stream: Stream, packer: Packer, specs: ExpertSpecs, count: int) -> None:
        self._stream = stream
        self._packer = packer
        self._matrices = packer.reserve(expert_layouts(specs), None, count)

    def commit(self) -> None:
        for matrix in self._matrices:
            matrix.data.reshape(-1)[:: mmap.PAGESIZE] = 0

    def fill(self, experts: Mapping[int, Sequence[Weight]]) -> None:
        self._packer.fill(
            self._matrices, {slot: [up, gate, down] for slot, (gate, up, down) in experts.items()}
        )

    def multiply(
        self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor, options: ExpertOptions
    ) -> None:
        stream, (*gated, down), (tokens, chosen) = self._stream, self._matrices, experts.shape
        lease = stream.empty(tokens, chosen * down.inputs)
        inputs, choices, slot_ids = stream.array(x)[:, None], stream.array(experts), slots.numpy()
        hidden, out = (stream.array(each).reshape(tokens, chosen, -1) for each in (lease, outputs))
        if isinstance(options.activation, ClampedSwiglu):
            activation, clamp = CLAMPED, options.activation
        else:
            activation, clamp = SILU if options.activation == "silu" else GELU, ClampedSwiglu(0, 0)
        products = [(inputs, each, hidden) for each in gated_epilogues(len(gated), activation)]
        products.append((hidden, _native.Epilogue.STORE, out))
        launches = []
        for index, (source, epilogue, target) in enumerate(products):
            matrix, bias = self._matrices[index], options.biases[index].numpy() if options.biases else None
            launches.append(
                _native.expert_linear(
                    source, matrix.data, matrix.format, bias, choices, slot_ids, epilogue, *clamp, target
                )
            )
        stream.launch(*launches)

    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None:
        array = self._stream.array
        parts = array(outputs).reshape(*weights.shape, -1)
        self._stream.launch(_native.add_weighted(parts, array(weights), scale, array(residual)))
