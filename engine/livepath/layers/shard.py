"""What one rank of several holds of each layer, and where it meets the others."""

from abc import ABC, abstractmethod
from itertools import count
from typing import Any

import torch
from torch import Tensor

from livepath.checkpoint import Share
from livepath.graph import Seam
from livepath.ops import Experts, Linear, Ops, Routing

# Activations are rounded to bytes in runs of this many, so a cut between runs changes none of them.
_RUN = 32


class Collectives(ABC):
    """Every rank makes the same calls, in the same order."""

    rank: int
    size: int

    @abstractmethod
    def sum(self, part: Tensor) -> None:
        """Replaces it with the sum of all the ranks' parts."""

    @abstractmethod
    def gather(self, part: Tensor, shares: list[Share]) -> Tensor:
        """On rank 0, all the ranks' columns side by side. The others get their own back."""

    @abstractmethod
    def check(self) -> None:
        """Raises if a rank has been lost."""


def share_heads(heads: int, kv_heads: int, rank: int, size: int) -> tuple[Share, Share]:
    """Whole KV heads with their query heads. If there are too few, each one's ranks divide its queries."""
    if size <= kv_heads:
        keys = Share.nth(kv_heads, rank, size)
        return keys.times(heads // kv_heads), keys
    return Share.nth(heads, rank, size), Share.nth(kv_heads, rank // (size // kv_heads), kv_heads)


def divides_heads(heads: int, kv_heads: int, size: int) -> bool:
    return size <= kv_heads or (size % kv_heads == 0 and heads % size == 0)


def plainly(tensor: Tensor) -> Any:
    """To index and add in place. On a CPU, torch would wake OpenMP threads to spin beside ours."""
    return tensor.numpy() if tensor.is_cpu and tensor.dtype != torch.bfloat16 else tensor


class Shard:
    def __init__(self, ranks: Collectives, ops: Ops, seam: Seam) -> None:
        self.ranks = ranks
        self.ops = ops
        self.seam = seam
        self._turns = count()

    def widths(self, whole: int) -> list[Share]:
        size = self.ranks.size
        return [Share.nth(whole, rank, size, _RUN if whole >= _RUN * size else 1) for rank in range(size)]

    def blocks(self, whole: int, block: int) -> Share:
        """It may be empty. The ranks take turns at the larger shares, so their memory stays even."""
        turn = (self.ranks.rank + next(self._turns)) % self.ranks.size
        return self.widths(whole)[turn] if block == 1 else Share.nth(whole, turn, self.ranks.size, block)

    def zeros(self, rows: int, width: int) -> Tensor:
        def clear(live_rows: int, out: Tensor) -> None:
            plainly(out)[:live_rows] = 0

        self.seam.host_break(clear, zeros := self.ops.empty(rows, width))
        return zeros

    def summed(self, part: Tensor) -> Tensor:
        self.seam.host_break(lambda live_rows, kept: self.ranks.sum(kept[:live_rows]), part)
        return part


class SummedLinear(Linear):
    """Each rank multiplies its `own` inputs. It holds more where they end inside a quantised block."""

    def __init__(self, shard: Shard, matrix: Linear, own: Share, held: Share) -> None:
        self._shard = shard
        self._matrix = matrix
        self._width = held.size
        self._own = slice(own.start - held.start, own.stop - held.start)

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        if x.shape[1] < self._width:
            own, x = x, self._shard.zeros(x.shape[0], self._width)
            self._shard.ops.copy(own[:, None], x[:, None, self._own])
        return self._shard.summed(self._matrix(x, scale))

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        self._shard.ops.add(residual, self(x, scale))

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        raise TypeError("a table of tokens is shared by its rows, not its inputs")


class SummedExperts(Experts):
    """Each rank has a part of every expert's width, or none if there are fewer blocks than ranks."""

    def __init__(self, shard: Shard, own: Experts | None) -> None:
        self._shard = shard
        self._own = own

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        part = self._shard.zeros(*residual.shape)
        if self._own is not None:
            self._own.add_to(part, x, routing, scale)
        self._shard.ops.add(residual, self._shard.summed(part))


class SharedTable(Linear):
    """An embedding or a head, of which each rank holds some tokens' rows."""

    def __init__(self, shard: Shard, rows: Linear, shares: list[Share], width: int) -> None:
        self._shard = shard
        self._rows = rows
        self._shares = shares
        self._width = width

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        return self._shard.ranks.gather(self._rows(x, scale), self._shares)

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        raise TypeError("only rank 0 gets all of a head's outputs")

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        shard, own = self._shard, self._shares[self._shard.ranks.rank]

        def look_up(live_rows: int, ids: Tensor, out: Tensor) -> None:
            places, out = ids[:live_rows] - own.start, out[:live_rows]
            nearest = places.clamp(0, own.size - 1)
            plainly(out)[:] = plainly(self._rows.embed(nearest, scale))
            plainly(out)[plainly(nearest != places)] = 0
            shard.ranks.sum(out)

        shard.seam.host_break(look_up, token_ids, rows := shard.ops.empty(token_ids.shape[0], self._width))
        return rows
