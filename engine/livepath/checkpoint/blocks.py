"""Compressed matrices: in GGUF's quantised blocks, or as scaled 8-bit floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from livepath import _native

# Conversions go a few rows at a time, so that a large matrix never exists as float32.
_VALUES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class QuantizedMatrix:
    type: GGMLQuantizationType
    data: NDArray[np.uint8]  # a row of blocks for each output
    row_scales: NDArray[np.float32] | None = None  # only NVFP4 has them
    # For each block, the factor that undoes its scale's rounding to float16. The kernels do without.
    corrections: NDArray[np.float32] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        values, size = GGML_QUANT_SIZES[self.type]
        return len(self.data), self.data.shape[1] // size * values

    def expanded(self) -> torch.Tensor:
        values = dequantize(self.data, self.type)
        if self.corrections is not None:
            values *= self.corrections.repeat(GGML_QUANT_SIZES[self.type][0], axis=1)
        return torch.from_numpy(values if self.row_scales is None else values * self.row_scales[:, None])

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "QuantizedMatrix":
        extras = (None if each is None else each[rows] for each in (self.row_scales, self.corrections))
        return QuantizedMatrix(self.type, self.data[rows], *extras)


@dataclass(frozen=True)
class ReorderedMatrix:
    """A matrix whose column `order[i]` is column `i` of `blocks`. A back end may convert it to floats."""

    blocks: QuantizedMatrix
    order: NDArray[np.intp]

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks.shape

    def expanded(self) -> torch.Tensor:
        return torch.from_numpy(self.blocks.expanded().numpy().take(np.argsort(self.order), axis=1))

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "ReorderedMatrix":
        return ReorderedMatrix(self.blocks[rows], self.order)


@cache
def is_readable(kind: GGMLQuantizationType) -> bool:
    if kind.name not in _native.Format.__members__:
        try:
            QuantizedMatrix(kind, np.zeros((1, GGML_QUANT_SIZES[kind][1]), np.uint8)).expanded()
        except NotImplementedError:
            return False
    return True


@dataclass(frozen=True)
class ScaledFp8:
    """An FP8 matrix with its scales. No kernel reads it, so it is converted when a back end loads it."""

    values: torch.Tensor
    scales: torch.Tensor  # for each row, one for every `columns` values
    columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1]

    def expanded(self) -> torch.Tensor:
        # Five times as fast as torch's own conversion.
        table = torch.arange(256, dtype=torch.uint8).view(self.values.dtype).float().numpy()
        floats = torch.from_numpy(table.take(self.values.view(torch.uint8).numpy(), mode="wrap"))
        return floats.mul_(self.scales.repeat_interleave(self.columns, 1)[:, : self.shape[1]])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "ScaledFp8":
        return ScaledFp8(self.values[rows], self.scales[rows], self.columns)


Weight: TypeAlias = torch.Tensor | QuantizedMatrix | ReorderedMatrix | ScaledFp8


def as_floats(weight: Weight, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(weight, torch.Tensor) and (weight.dtype == dtype or weight.is_meta):
        return weight.to(dtype)
    # From NumPy, because glibc fails to reuse the aligned blocks that torch asks for, and the heap grows.
    rows_of_bytes = np.empty((len(weight), weight.shape[1] * dtype.itemsize), np.uint8)
    floats = torch.from_numpy(rows_of_bytes).view(dtype)
    if isinstance(weight, torch.Tensor):
        return floats.copy_(weight)
    with np.errstate(all="ignore"):  # a scale that is not finite fails each request that it reaches
        for rows in _pieces(*weight.shape):
            floats[rows] = weight[rows].expanded()
    return floats


def stacked(parts: Sequence[Weight]) -> Weight:
    """Concatenates the rows of the parts."""
    scaled = [part for part in parts if isinstance(part, ScaledFp8)]
    if len(scaled) == len(parts) and len({(part.columns, part.values.dtype) for part in scaled}) == 1:
        values, scales = (
            torch.cat([part.values for part in scaled]),
            torch.cat([part.scales for part in scaled]),
        )
        return ScaledFp8(values, scales, scaled[0].columns)
    return torch.cat(
        [each if isinstance(each, torch.Tensor) else as_floats(each, torch.float32) for each in parts]
    )


def quantize(matrix: Weight, kind: GGMLQuantizationType) -> QuantizedMatrix | None:
    """Quantises a matrix. Returns None if a value is not finite, or is too large for the type."""
    values, size = GGML_QUANT_SIZES[kind]
    data = np.empty((len(matrix), matrix.shape[1] // values * size), np.uint8)
    fits = all(
        _native.quantize(
            as_floats(matrix[rows], torch.float32).numpy(), _native.Format.__members__[kind.name], data[rows]
        )
        for rows in _pieces(len(matrix), matrix.shape[1])
    )
    return QuantizedMatrix(kind, data) if fits else None


def _pieces(rows: int, width: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // width)
    return [slice(start, start + step) for start in range(0, rows, step)]
