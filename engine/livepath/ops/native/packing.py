"""Lays weight matrices out for the native kernels, quantised ones still compressed."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.checkpoint import Blocks, Weight, as_floats
from livepath.ops.native.memory import WeightHeap
from livepath.ops.native.stream import Stream

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Packed:
    data: NDArray[np.uint8]
    format: _native.Format
    inputs: int
    bias: NDArray[np.float32] | None


# An activation's epilogues: for gates beside their values, and for gates whose values are there already.
Activation = tuple[_native.Epilogue, _native.Epilogue]
SILU = (_native.Epilogue.SILU_GATE, _native.Epilogue.SILU_OVER)
GELU = (_native.Epilogue.GELU_GATE, _native.Epilogue.GELU_OVER)


def format_of(weight: Weight) -> _native.Format:
    name = weight.type.name if isinstance(weight, Blocks) else ""
    return _native.Format.__members__.get(name, _native.Format.BF16)


class Packer:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._heap = WeightHeap()
        self._expanded: set[str] = set()
        self.bytes_by_format: Counter[str] = Counter()

    def side_by_side(self, parts: Sequence[Weight], bias: Tensor | None, count: int = 1) -> Packed:
        """The parts have one format, and each holds the rows of `count` matrices."""
        return self._pack(parts, bias, count, np.arange(sum(map(len, parts)) // count, dtype=np.int32))

    def gated(
        self, gate: Weight, up: Weight, bias: Tensor | None, activation: Activation, count: int = 1
    ) -> list[tuple[Packed, _native.Epilogue]]:
        """The products that leave `activation(gate(x)) * up(x)` in their output."""
        beside, over = activation
        if format_of(gate) != format_of(up):
            gate_bias, up_bias = (None, None) if bias is None else bias.chunk(2)
            return [
                (self.side_by_side([up], up_bias, count), _native.Epilogue.STORE),
                (self.side_by_side([gate], gate_bias, count), over),
            ]
        # Each strip holds a panel of gates beside the values they gate, so the activation is fused.
        panel, lane = np.divmod(np.arange(len(gate) // count, dtype=np.int32), _native.PANEL)
        gate_columns = panel * _native.STRIP + lane
        columns = np.concatenate([gate_columns, gate_columns + _native.PANEL])
        return [(self._pack([gate, up], bias, count, columns), beside)]

    def _pack(
        self, parts: Sequence[Weight], bias: Tensor | None, count: int, columns: NDArray[np.int32]
    ) -> Packed:
        """Each matrix's `i`th row goes to column `columns[i]`."""
        format, inputs = format_of(parts[0]), parts[0].shape[1]
        strips = int(columns.max()) // _native.STRIP + 1
        data = self._heap.zeros(count, strips, _native.strip_bytes(format, inputs))
        self.bytes_by_format["bfloat16" if format == _native.Format.BF16 else format.name] += data.nbytes
        start = 0
        for part in parts:
            own_columns = columns[start : start + len(part) // count]
            for index, rows in enumerate(np.split(self._bytes_of(part), count)):
                self._stream.launch(
                    _native.pack_weight(rows, format, inputs, own_columns, data[index : index + 1])
                )
            start += len(own_columns)
        if bias is None:
            return Packed(data, format, inputs, None)
        spread_bias = np.zeros(strips * _native.STRIP, np.float32)
        spread_bias[columns] = bias.float().numpy()
        return Packed(data, format, inputs, spread_bias)

    def _bytes_of(self, weight: Weight) -> NDArray[np.uint8]:
        if isinstance(weight, Blocks):
            if format_of(weight) != _native.Format.BF16:
                return weight.data
            if weight.type.name not in self._expanded:
                self._expanded.add(weight.type.name)
                _log.warning(
                    "%s has no kernel, so it is expanded to bfloat16, which takes more memory and time.",
                    weight.type.name,
                )
        return as_floats(weight, torch.bfloat16).contiguous().view(torch.uint8).numpy()
