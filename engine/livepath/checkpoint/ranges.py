"""The shapes of matrices and their byte ranges in a file, for weights that are read on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from livepath.checkpoint.blocks import QuantizedMatrix, Weight
from livepath.checkpoint.identity import FileIdentity


class FileRange(NamedTuple):
    """Some rows of a matrix in a file, and a function that decodes their bytes, perhaps without a copy."""

    path: Path
    identity: FileIdentity  # when the file's header was read
    offset: int
    size: int
    decode: Callable[[NDArray[np.uint8]], Weight]

    def then(self, change: Callable[[Weight], Weight]) -> "FileRange":
        return self._replace(decode=lambda data: change(self.decode(data)))


# Takes a first row and a number of rows, which must lie within one matrix of a stack.
RangeFinder: TypeAlias = Callable[[int, int], FileRange]


class MatrixSpec(NamedTuple):
    """A matrix's type and shape, which decide how a back end lays it out."""

    type: GGMLQuantizationType | None  # None for floats
    outputs: int
    inputs: int
    is_float16: bool = False
    reordered_type: GGMLQuantizationType | None = None  # of its blocks, if it is a `ReorderedMatrix`


def matrix_spec(weight: Weight, count: int = 1) -> MatrixSpec:
    """Describes each of the `count` matrices whose rows `weight` holds."""
    kind = weight.type if isinstance(weight, QuantizedMatrix) else None
    is_float16 = isinstance(weight, torch.Tensor) and weight.dtype == torch.float16
    return MatrixSpec(kind, len(weight) // count, weight.shape[1], is_float16)


def nth_matrix(weight: Weight, index: int, count: int) -> Weight:
    rows = len(weight) // count
    return weight[index * rows : (index + 1) * rows]


@dataclass(frozen=True)
class ExpertStack:
    """One projection (gate, up or down) of all of a layer's experts, left on disk."""

    spec: MatrixSpec
    ranges: list[FileRange]


def floats_of(data: NDArray[np.uint8], dtype: torch.dtype, rows: int) -> torch.Tensor:
    aligned = data if data.ctypes.data % dtype.itemsize == 0 else data.copy()
    return torch.from_numpy(aligned.reshape(rows, -1)).view(dtype)
