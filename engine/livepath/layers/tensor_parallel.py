"""Tensor-parallel layers, as in Megatron-LM.

The first projections of a block (q, k and v, or gate and up) are column-parallel: each rank computes some of
their outputs, with no communication. The last (o_proj or down_proj) is row-parallel: each rank multiplies its
own inputs, and an all-reduce adds the partial results. Embeddings and the head are split by token.
"""

from abc import ABC, abstractmethod
from itertools import count
from typing import Any

import torch
from torch import Tensor

from livepath.checkpoint import ShardRange
from livepath.graph import GraphCapturer
from livepath.ops import Experts, Linear, Ops, Routing

# Activations are quantised in groups of this many, so a split between groups changes no value.
_QUANTIZATION_GROUP = 32


class Collectives(ABC):
    """Communication between the ranks. Every rank must make the same calls in the same order."""

    rank: int
    size: int

    @abstractmethod
    def all_reduce(self, part: Tensor) -> None:
        """Replaces `part` with its sum over all the ranks."""

    @abstractmethod
    def gather(self, part: Tensor, shares: list[ShardRange]) -> Tensor:
        """Returns all the ranks' columns side by side on rank 0, and `part` itself on the others."""

    @abstractmethod
    def check_alive(self) -> None:
        """Raises if a rank has been lost."""


def partition_heads(heads: int, kv_heads: int, rank: int, size: int) -> tuple[ShardRange, ShardRange]:
    """Returns a rank's query heads and KV heads.

    A rank gets whole KV heads with their query heads. With more ranks than KV heads, each KV head is
    replicated, and its query heads are divided.
    """
    if size <= kv_heads:
        keys = ShardRange.nth(kv_heads, rank, size)
        return keys.scaled(heads // kv_heads), keys
    return ShardRange.nth(heads, rank, size), ShardRange.nth(kv_heads, rank // (size // kv_heads), kv_heads)


def divides_heads(heads: int, kv_heads: int, size: int) -> bool:
    return size <= kv_heads or (size % kv_heads == 0 and heads % size == 0)


def array_view(tensor: Tensor) -> Any:
    """Returns a NumPy view of a CPU tensor, since torch's own ops would wake OpenMP threads beside ours."""
    return tensor.numpy() if tensor.is_cpu and tensor.dtype != torch.bfloat16 else tensor


class TensorParallel:
    """One rank's view of the group: how dimensions are split, and all-reduces that a graph can replay."""

    def __init__(self, group: Collectives, ops: Ops, capturer: GraphCapturer) -> None:
        self.group = group
        self.ops = ops
        self.capturer = capturer
        self._turns = count()

    def widths(self, whole: int) -> list[ShardRange]:
        size = self.group.size
        return [
            ShardRange.nth(
                whole, rank, size, _QUANTIZATION_GROUP if whole >= _QUANTIZATION_GROUP * size else 1
            )
            for rank in range(size)
        ]

    def blocks(self, whole: int, block: int) -> ShardRange:
        """Returns this rank's whole quantisation blocks of a dimension, which may be none.

        The ranks take turns at the larger parts, so that their memory stays even.
        """
        turn = (self.group.rank + next(self._turns)) % self.group.size
        return self.widths(whole)[turn] if block == 1 else ShardRange.nth(whole, turn, self.group.size, block)

    def all_reduce(self, part: Tensor) -> Tensor:
        self.capturer.host_break(lambda live_rows, kept: self.group.all_reduce(kept[:live_rows]), part)
        return part


class RowParallelLinear(Linear):
    """Multiplies this rank's `own` inputs, and all-reduces the result.

    If `own` ends inside a quantisation block, the matrix holds the wider range `held`, and the input is
    padded with zeros.
    """

    def __init__(self, parallel: TensorParallel, matrix: Linear, own: ShardRange, held: ShardRange) -> None:
        self._parallel = parallel
        self._matrix = matrix
        self._width = held.size
        self._own = slice(own.start - held.start, own.stop - held.start)

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        if x.shape[1] < self._width:
            own, x = x, self._parallel.ops.zeros(x.shape[0], self._width)
            self._parallel.ops.copy(own[:, None], x[:, None, self._own])
        return self._parallel.all_reduce(self._matrix(x, scale))

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        self._parallel.ops.add(residual, self(x, scale))

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        raise TypeError("a row-parallel matrix cannot be used as an embedding")


class ParallelExperts(Experts):
    """Experts whose intermediate dimension is split. A rank has none if there are fewer blocks than ranks."""

    def __init__(self, parallel: TensorParallel, own: Experts | None) -> None:
        self._parallel = parallel
        self._own = own

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        part = self._parallel.ops.zeros(*residual.shape)
        if self._own is not None:
            self._own.add_to(part, x, routing, scale)
        self._parallel.ops.add(residual, self._parallel.all_reduce(part))


class VocabParallelEmbedding(Linear):
    """A token embedding or an output head, of which each rank holds the rows of some tokens."""

    def __init__(self, parallel: TensorParallel, rows: Linear, shares: list[ShardRange], width: int) -> None:
        self._parallel = parallel
        self._rows = rows
        self._shares = shares
        self._width = width

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        return self._parallel.group.gather(self._rows(x, scale), self._shares)

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        raise TypeError("only rank 0 gets all of a head's outputs")

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        parallel, own = self._parallel, self._shares[self._parallel.group.rank]

        def look_up(live_rows: int, ids: Tensor, out: Tensor) -> None:
            local_ids, out = ids[:live_rows] - own.start, out[:live_rows]
            nearest = local_ids.clamp(0, own.size - 1)
            array_view(out)[:] = array_view(self._rows.embed(nearest, scale))
            array_view(out)[array_view(nearest != local_ids)] = 0
            parallel.group.all_reduce(out)

        parallel.capturer.host_break(
            look_up, token_ids, rows := parallel.ops.empty(token_ids.shape[0], self._width)
        )
        return rows
