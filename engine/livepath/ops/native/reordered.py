"""Runs matrices whose columns were sorted into their groups (GPTQ's act-order) by sorting the inputs too."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.checkpoint import ReorderedMatrix, Weight, as_floats
from livepath.ops.base import Linear
from livepath.ops.native.stream import Stream

Reorder = Callable[[Tensor], Tensor]


def sorted_parts(stream: Stream, parts: Sequence[Weight]) -> tuple[Sequence[Weight], Reorder | None]:
    """Returns what to pack for parts that share an input, and what to do to that input first, if anything.

    Such parts nearly always share their order too, since it comes from the input. If not, they are expanded.
    """
    found = [part for part in parts if isinstance(part, ReorderedMatrix)]
    if len(found) == len(parts) and all(np.array_equal(part.order, found[0].order) for part in found):
        return [part.blocks for part in found], partial(_reordered, stream, found[0].order)
    return [as_floats(p, torch.float32) if isinstance(p, ReorderedMatrix) else p for p in parts], None


def _reordered(stream: Stream, order: NDArray[np.intp], x: Tensor) -> Tensor:
    out = stream.empty(*x.shape)
    source, target = stream.array(x), stream.array(out)
    stream.call(lambda rows: source[:rows].take(order, axis=1, out=target[:rows], mode="clip"))
    return out


class ReorderedLinear(Linear):
    def __init__(self, matrix: Linear, reorder: Reorder) -> None:
        self._matrix = matrix
        self._reorder = reorder

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        return self._matrix(self._reorder(x), scale)

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        self._matrix.add_to(residual, self._reorder(x), scale)

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        raise TypeError("a matrix in act-order cannot be used as an embedding")
