"""Takes a layer's tensors from the checkpoint and hands them to the back end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from livepath.checkpoint import Weight, Weights
from livepath.ops import Experts, Linear, Ops


@dataclass(frozen=True)
class Loader:
    ops: Ops
    weights: Weights
    prefix: str = ""

    def at(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return f"{self.prefix}{name}.weight" in self.weights

    def gain(self, width: int) -> Tensor:
        return self.ops.constant(self.weights.vector(f"{self.prefix}weight", width))

    def linear(self, outputs: dict[str, int], inputs: int, bias: bool = False) -> Linear:
        """The named projections as one matrix, with their outputs side by side."""
        return self.ops.linear(self._matrices(outputs, inputs), self._bias(outputs) if bias else None)

    def silu_gated(
        self, gate: str, up: str, width: int, inputs: int, bias: bool
    ) -> Callable[[Tensor], Tensor]:
        outputs = {gate: width, up: width}
        gates, values = self._matrices(outputs, inputs)
        return self.ops.silu_gated(gates, values, self._bias(outputs) if bias else None)

    def experts(self, count: int, width: int, hidden: int) -> Experts:
        shapes = {"gate_proj": (width, hidden), "up_proj": (width, hidden), "down_proj": (hidden, width)}
        gate, up, down = (
            self.weights.matrix(f"{self.prefix}{name}.weight", count, *shape)
            for name, shape in shapes.items()
        )
        return self.ops.experts(gate, up, down, count)

    def _matrices(self, outputs: dict[str, int], inputs: int) -> list[Weight]:
        return [
            self.weights.matrix(f"{self.prefix}{name}.weight", rows, inputs) for name, rows in outputs.items()
        ]

    def _bias(self, outputs: dict[str, int]) -> Tensor:
        return torch.cat(
            [self.weights.vector(f"{self.prefix}{name}.bias", rows) for name, rows in outputs.items()]
        )
