"""Matrices in GGUF's quantised blocks."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from livepath import _native

# Conversions go a few rows at a time, so that a large matrix never exists as float32.
_VALUES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Blocks:
    type: GGMLQuantizationType
    data: NDArray[np.uint8]  # a row of blocks for each output

    @property
    def shape(self) -> tuple[int, int]:
        values, size = GGML_QUANT_SIZES[self.type]
        return len(self.data), self.data.shape[1] // size * values

    def is_readable(self) -> bool:
        try:
            return self.type.name in _native.Format.__members__ or len(as_floats(self[:1], torch.float32)) > 0
        except NotImplementedError:
            return False

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "Blocks":
        return Blocks(self.type, self.data[rows])


Weight: TypeAlias = torch.Tensor | Blocks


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
            floats[rows] = torch.from_numpy(dequantize(weight.data[rows], weight.type))
    return floats


def quantize(matrix: torch.Tensor, kind: GGMLQuantizationType) -> Blocks | None:
    """None if a value is not finite, or is too large for the type."""
    values, size = GGML_QUANT_SIZES[kind]
    data = np.empty((len(matrix), matrix.shape[1] // values * size), np.uint8)
    fits = all(
        _native.quantize(
            as_floats(matrix[rows], torch.float32).numpy(), _native.Format.__members__[kind.name], data[rows]
        )
        for rows in _pieces(len(matrix), matrix.shape[1])
    )
    return Blocks(kind, data) if fits else None


def _pieces(rows: int, width: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // width)
    return [slice(start, start + step) for start in range(0, rows, step)]
