"""Repacks weight matrices into the layout of the native kernels. Quantised ones stay quantised.

Output rows are interleaved in strips of `_native.STRIP`, so that each vector lane accumulates a different
output.
"""

import logging
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from gguf import quants
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.checkpoint import MatrixSpec, QuantizedMatrix, Weight, as_floats, matrix_spec, nth_matrix
from livepath.ops.native.memory import WeightHeap
from livepath.ops.native.precision import rounded_to_int16
from livepath.ops.native.stream import Stream

_log = logging.getLogger(__name__)
_FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16}
_NAMES = {"BF16": "bfloat16", "F16": "float16", "I16": "int16"}


@dataclass(frozen=True)
class Packed:
    data: NDArray[np.uint8]
    format: _native.Format
    inputs: int
    columns: list[NDArray[np.int32]]
    bias: NDArray[np.float32] | None


# An activation's two GEMM epilogues: one for a matrix that interleaves gate and up, and one for a gate whose
# up projection is already in the output.
Activation = tuple[_native.Epilogue, _native.Epilogue]
SILU = (_native.Epilogue.SILU_GATE, _native.Epilogue.SILU_OVER)
GELU = (_native.Epilogue.GELU_GATE, _native.Epilogue.GELU_OVER)
CLAMPED = (_native.Epilogue.CLAMPED_GATE, _native.Epilogue.CLAMPED_OVER)


def format_of(spec: MatrixSpec) -> _native.Format:
    if spec.is_float16:
        return _native.Format.F16
    return _native.Format.__members__.get("" if spec.type is None else spec.type.name, _native.Format.BF16)


@cache
def _load_codebook(format: _native.Format) -> None:
    """Gives the kernels the codebook of an IQ1, IQ2 or IQ3 type, which the `gguf` package supplies."""
    if format.name.startswith(("IQ1", "IQ2", "IQ3")):
        kind = getattr(quants, format.name)
        kind.init_grid()
        values = kind.grid.reshape(-1)
        if format.name.startswith(
            "IQ1"
        ):  # The kernels count in eighths, and these weights are shifted by one.
            values = 8 * values + 1
        _native.set_codebook(format, values.astype(np.int8))


def _write_row_scales(
    scales: NDArray[np.float32] | None, columns: NDArray[np.int32], strips: NDArray[np.uint8]
) -> None:
    """An NVFP4 or int16 strip ends with a float for each output, which multiplies it."""
    ends = strips.view(np.float32)[:, -_native.STRIP :]
    ends[np.divmod(columns, _native.STRIP)] = 1 if scales is None else scales


def packed_bytes(spec: MatrixSpec) -> int:
    return -(-spec.outputs // _native.STRIP) * _native.strip_bytes(format_of(spec), spec.inputs)


@dataclass(frozen=True)
class Layout:
    """A packed matrix whose parts have one format. Row `i` of part `p` goes to column `columns[p][i]`."""

    format: _native.Format
    inputs: int
    columns: list[NDArray[np.int32]]

    @classmethod
    def of(cls, parts: Sequence[MatrixSpec]) -> "Layout":
        """Lays the parts out side by side."""
        ends = np.cumsum([part.outputs for part in parts])
        return cls(
            format_of(parts[0]), parts[0].inputs, np.split(np.arange(ends[-1], dtype=np.int32), ends[:-1])
        )

    @property
    def strips(self) -> int:
        return int(self.columns[-1][-1]) // _native.STRIP + 1

    @property
    def bytes(self) -> int:
        return self.strips * _native.strip_bytes(self.format, self.inputs)

    def take_bias(self, biases: Tensor) -> tuple[NDArray[np.float32], Tensor]:
        """Puts the first biases of the last axis in the order of its columns. Also returns the others."""
        columns = np.concatenate(self.columns)
        spread = np.zeros((*biases.shape[:-1], self.strips * _native.STRIP), np.float32)
        spread[..., columns] = biases[..., : len(columns)].float().numpy()
        return spread, biases[..., len(columns) :]


def gated_layouts(gate: MatrixSpec, up: MatrixSpec) -> list[Layout]:
    """Returns one interleaved layout if gate and up have the same format, or else up's and the gate's."""
    if format_of(gate) != format_of(up):
        return [Layout.of([up]), Layout.of([gate])]
    # Each strip holds a panel of gates beside the values they gate, so the activation is fused.
    panel, lane = np.divmod(np.arange(gate.outputs, dtype=np.int32), _native.PANEL)
    columns = panel * _native.STRIP + lane
    return [Layout(format_of(gate), gate.inputs, [columns + _native.PANEL, columns])]


def gated_epilogues(products: int, activation: Activation) -> list[_native.Epilogue]:
    """Returns the epilogues with which `gated_layouts` compute `activation(gate(x)) * up(x)`."""
    beside, over = activation
    return [beside] if products == 1 else [_native.Epilogue.STORE, over]


class Packer:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.heap = WeightHeap()
        self.as_int16: Container[_native.Format] = ()  # the float formats that are rounded to int16
        self._expanded: set[str] = set()
        self.bytes_by_format: Counter[str] = Counter()

    def side_by_side(self, parts: Sequence[Weight], bias: Tensor | None, count: int = 1) -> Packed:
        """Packs parts that have one format. Each part holds the rows of `count` matrices."""
        (packed,) = self.reserve(
            self._rounded([Layout.of([matrix_spec(part, count) for part in parts])]), bias, count
        )
        for index in range(count):
            self.fill([packed], {index: [nth_matrix(part, index, count) for part in parts]})
        return packed

    def gated(
        self, gate: Weight, up: Weight, bias: Tensor | None, activation: Activation
    ) -> list[tuple[Packed, _native.Epilogue]]:
        ups_first = None if bias is None else bias.roll(len(up))
        products = self.reserve(
            self._rounded(gated_layouts(matrix_spec(gate), matrix_spec(up))), ups_first, 1
        )
        self.fill(products, {0: [up, gate]})
        return list(zip(products, gated_epilogues(len(products), activation), strict=True))

    def reserve(self, layouts: Sequence[Layout], bias: Tensor | None, count: int) -> list[Packed]:
        """Allocates `count` matrices of each layout. `bias` holds the biases of all their parts, in order."""
        reserved = []
        for layout in layouts:
            _load_codebook(layout.format)
            data = self.heap.zeros(count, layout.strips, layout.bytes // layout.strips)
            name = _NAMES.get(layout.format.name, layout.format.name)
            self.bytes_by_format[name] += data.nbytes
            spread_bias = None
            if bias is not None:
                spread_bias, bias = layout.take_bias(bias)
            reserved.append(Packed(data, layout.format, layout.inputs, layout.columns, spread_bias))
        return reserved

    def fill(self, matrices: Sequence[Packed], contents: Mapping[int, Sequence[Weight]]) -> None:
        """For each index, packs the parts of all the layouts, in order, into their matrices of that index."""
        targets = [(matrix, columns) for matrix in matrices for columns in matrix.columns]
        launches = []
        for index, parts in contents.items():
            for (matrix, columns), part in zip(targets, parts, strict=True):
                target = matrix.data[index : index + 1]
                if matrix.format == _native.Format.I16:
                    rows, scales = rounded_to_int16(part)
                    _write_row_scales(scales, columns, target[0])
                else:
                    rows = self._bytes_of(part, matrix.format)
                if isinstance(part, QuantizedMatrix) and matrix.format == _native.Format.NVFP4:
                    _write_row_scales(part.row_scales, columns, target[0])
                launches.append(_native.pack_weight(rows, matrix.format, matrix.inputs, columns, target))
        self._stream.launch(*launches)

    def _rounded(self, layouts: Sequence[Layout]) -> list[Layout]:
        return [
            replace(each, format=_native.Format.I16) if each.format in self.as_int16 else each
            for each in layouts
        ]

    def _bytes_of(self, weight: Weight, format: _native.Format) -> NDArray[np.uint8]:
        if isinstance(weight, QuantizedMatrix):
            if format.name not in _FLOATS:
                return weight.data
            if weight.type.name not in self._expanded:
                self._expanded.add(weight.type.name)
                _log.warning(
                    "%s has no kernel, so it is expanded to bfloat16, which takes more memory and time.",
                    weight.type.name,
                )
        return as_floats(weight, _FLOATS[format.name]).contiguous().view(torch.uint8).numpy()
