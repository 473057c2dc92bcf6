"""Takes a layer's tensors from the checkpoint and hands them to the back end."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from livepath.checkpoint import Axis, Share, Weight, Weights
from livepath.experts import Route, Streaming
from livepath.layers.shard import Shard, SharedTable, SummedExperts, SummedLinear, share_heads
from livepath.ops import Experts, Linear, Ops


@dataclass(frozen=True)
class Loader:
    ops: Ops
    weights: Weights
    streaming: Streaming | None = None
    prefix: str = ""
    shard: Shard | None = None  # with several ranks; an axis that is a `Share` is then read in part

    def at(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return f"{self.prefix}{name}.weight" in self.weights

    def floats(self, name: str, *shape: int) -> Tensor:
        return self.weights.floats(f"{self.prefix}{name}", *shape)

    def own_heads(self, heads: int, kv_heads: int) -> tuple[Share, Share]:
        rank, size = (self.shard.ranks.rank, self.shard.ranks.size) if self.shard else (0, 1)
        return share_heads(heads, kv_heads, rank, size)

    def own_width(self, width: int) -> Share:
        return self.shard.widths(width)[self.shard.ranks.rank] if self.shard else Share.of(width)

    def matrix(self, name: str, *shape: Axis) -> Weight:
        if self.shard:
            self.shard.ranks.check()
        return self.weights.matrix(f"{self.prefix}{name}.weight", *shape)

    def matrices(self, outputs: Mapping[str, Axis], inputs: int) -> list[Weight]:
        return [self.matrix(name, rows, inputs) for name, rows in outputs.items()]

    def bias(self, outputs: Mapping[str, Axis]) -> Tensor:
        shares = {name: Share.of(rows) for name, rows in outputs.items()}
        return torch.cat([self.floats(f"{name}.bias", rows.whole)[rows.run] for name, rows in shares.items()])

    def linear(self, outputs: Mapping[str, Axis], inputs: int, bias: bool = False) -> Linear:
        """The named projections as one matrix, with their outputs side by side."""
        return self.ops.linear(self.matrices(outputs, inputs), self.bias(outputs) if bias else None)

    def summed_linear(self, name: str, outputs: int, inputs: Share, bias: bool) -> Linear:
        """A projection of which each rank has some of the inputs, and gets all of the result."""
        if self.shard is None:
            return self.linear({name: outputs}, inputs.whole, bias)
        held = inputs.widened(self.weights.block(f"{self.prefix}{name}.weight"))
        offsets = self.bias({name: outputs}) if bias else None
        matrix = self.ops.linear(
            [self.matrix(name, outputs, held)], None if self.shard.ranks.rank else offsets
        )
        return SummedLinear(self.shard, matrix, inputs, held)

    def table(self, name: str, tokens: int, width: int) -> Linear:
        rows = self.linear({name: self.own_width(tokens)}, width)
        return SharedTable(self.shard, rows, self.shard.widths(tokens), width) if self.shard else rows

    def experts(self, count: int, width: int, hidden: int, chosen: int, route: Route) -> Experts:
        if self.shard is not None:
            return self._shared_experts(self.shard, count, width, hidden)
        shapes = _expert_shapes(width, hidden)
        if self.streaming is not None:
            stacks = [
                self.weights.stack(f"{self.prefix}{name}.weight", count, *shape)
                for name, shape in shapes.items()
            ]
            return self.streaming.layer(self.prefix, stacks, chosen, route)
        gate, up, down = (self.matrix(name, count, *shape) for name, shape in shapes.items())
        return self.ops.experts(gate, up, down, count)

    def _shared_experts(self, shard: Shard, count: int, width: int, hidden: int) -> Experts:
        own = shard.blocks(width, self.weights.block(f"{self.prefix}down_proj.weight"))
        if own.size == 0:
            for name, shape in _expert_shapes(width, hidden).items():
                self.weights.skip(f"{self.prefix}{name}.weight", count, *shape)
            return SummedExperts(shard, None)
        gate, up = (self.matrix(name, count, own, hidden) for name in ("gate_proj", "up_proj"))
        down = self.matrix("down_proj", count, hidden, own)
        return SummedExperts(shard, self.ops.experts(gate, up, down, count))


def _expert_shapes(width: int, hidden: int) -> dict[str, tuple[int, int]]:
    return {"gate_proj": (width, hidden), "up_proj": (width, hidden), "down_proj": (hidden, width)}
