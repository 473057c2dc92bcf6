"""Where a matrix lies in its file, for those that are read when they are needed."""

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
    """A run of rows in a file, and what turns their bytes into a matrix. That may be a view of them."""

    path: Path
    identity: FileIdentity  # when the file's header was read
    offset: int
    size: int
    decode: Callable[[NDArray[np.uint8]], Weight]

    def then(self, change: Callable[[Weight], Weight]) -> "FileRange":
        return self._replace(decode=lambda data: change(self.decode(data)))


# From a first row and a number of rows, which stay within one matrix of a stack.
RangeFinder: TypeAlias = Callable[[int, int], FileRange]


class MatrixSpec(NamedTuple):
    """All that decides how a back end lays a matrix out."""

    type: GGMLQuantizationType | None  # None for floats
    outputs: int
    inputs: int
    is_float16: bool = False


def matrix_spec(weight: Weight, count: int = 1) -> MatrixSpec:
    """Of each of the `count` matrices whose rows it holds."""
    kind = weight.type if isinstance(weight, QuantizedMatrix) else None
    is_float16 = isinstance(weight, torch.Tensor) and weight.dtype == torch.float16
    return MatrixSpec(kind, len(weight) // count, weight.shape[1], is_float16)


def nth_matrix(weight: Weight, index: int, count: int) -> Weight:
    rows = len(weight) // count
    return weight[index * rows : (index + 1) * rows]


@dataclass(frozen=True)
class ExpertStack:
    """One matrix of each of a layer's experts, left on disk."""

    spec: MatrixSpec
    ranges: list[FileRange]


def floats_of(data: NDArray[np.uint8], dtype: torch.dtype, rows: int) -> torch.Tensor:
    aligned = data if data.ctypes.data % dtype.itemsize == 0 else data.copy()
    return torch.from_numpy(aligned.reshape(rows, -1)).view(dtype)
