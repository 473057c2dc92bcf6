"""Takes a layer's tensors from the checkpoint and hands them to the back end."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from livepath.checkpoint import Weight, Weights
from livepath.experts import Route, Streaming
from livepath.ops import Experts, Linear, Ops


@dataclass(frozen=True)
class Loader:
    ops: Ops
    weights: Weights
    streaming: Streaming | None = None
    prefix: str = ""

    def at(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return f"{self.prefix}{name}.weight" in self.weights

    def floats(self, name: str, *shape: int) -> Tensor:
        return self.weights.floats(f"{self.prefix}{name}", *shape)

    def matrix(self, name: str, *shape: int) -> Weight:
        return self.weights.matrix(f"{self.prefix}{name}.weight", *shape)

    def matrices(self, outputs: dict[str, int], inputs: int) -> list[Weight]:
        return [self.matrix(name, rows, inputs) for name, rows in outputs.items()]

    def bias(self, outputs: dict[str, int]) -> Tensor:
        return torch.cat([self.floats(f"{name}.bias", rows) for name, rows in outputs.items()])

    def linear(self, outputs: dict[str, int], inputs: int, bias: bool = False) -> Linear:
        """The named projections as one matrix, with their outputs side by side."""
        return self.ops.linear(self.matrices(outputs, inputs), self.bias(outputs) if bias else None)

    def experts(self, count: int, width: int, hidden: int, chosen: int, route: Route) -> Experts:
        shapes = {"gate_proj": (width, hidden), "up_proj": (width, hidden), "down_proj": (hidden, width)}
        if self.streaming is not None:
            stacks = [
                self.weights.stack(f"{self.prefix}{name}.weight", count, *shape)
                for name, shape in shapes.items()
            ]
            return self.streaming.layer(self.prefix, stacks, chosen, route)
        gate, up, down = (self.matrix(name, count, *shape) for name, shape in shapes.items())
        return self.ops.experts(gate, up, down, count)
