"""Builds a model's layers from the checkpoint's tensors, in the back end's own layout."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.checkpoint import Axis, MatrixSpec, ShardRange, Weight, Weights, matrix_spec
from livepath.experts import ExpertStreaming, Route
from livepath.layers.disk_embedding import DiskEmbedding
from livepath.layers.lora import Adapters
from livepath.layers.tensor_parallel import (
    ParallelExperts,
    RowParallelLinear,
    TensorParallel,
    VocabParallelEmbedding,
    partition_heads,
)
from livepath.ops import ExpertActivation, ExpertOptions, Experts, ExpertSpecs, Linear, Ops, stays_on_disk


@dataclass(frozen=True)
class MoeSpec:
    """A mixture of experts, which sends each token to `top_k` of its gated MLPs."""

    hidden: int
    intermediate: int
    experts: int
    top_k: int
    activation: ExpertActivation = "silu"
    bias: bool = False  # of the router and of each expert


@dataclass(frozen=True)
class Loader:
    """A view of the checkpoint under a name prefix. `at` returns the view for a submodule."""

    ops: Ops
    weights: Weights
    streaming: ExpertStreaming | None = None
    prefix: str = ""
    parallel: TensorParallel | None = (
        None  # with several ranks, an axis given as a `ShardRange` is read only in part
    )
    adapters: Adapters | None = None

    def at(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return f"{self.prefix}{name}.weight" in self.weights

    def floats(self, name: str, *shape: int) -> Tensor:
        return self.weights.floats(f"{self.prefix}{name}", *shape)

    def local_heads(self, heads: int, kv_heads: int) -> tuple[ShardRange, ShardRange]:
        """Returns this rank's query heads and KV heads."""
        rank, size = (self.parallel.group.rank, self.parallel.group.size) if self.parallel else (0, 1)
        return partition_heads(heads, kv_heads, rank, size)

    def local_width(self, width: int) -> ShardRange:
        """Returns this rank's part of a dimension that is split between the ranks."""
        return (
            self.parallel.widths(width)[self.parallel.group.rank] if self.parallel else ShardRange.of(width)
        )

    def matrix(self, name: str, *shape: Axis) -> Weight:
        if self.parallel:
            self.parallel.group.check_alive()
        return self.weights.matrix(f"{self.prefix}{name}.weight", *shape)

    def matrices(self, outputs: Mapping[str, Axis], inputs: int) -> list[Weight]:
        return [self.matrix(name, rows, inputs) for name, rows in outputs.items()]

    def bias(self, outputs: Mapping[str, Axis]) -> Tensor:
        shares = {name: ShardRange.of(rows) for name, rows in outputs.items()}
        return torch.cat(
            [self.floats(f"{name}.bias", rows.whole)[rows.indices] for name, rows in shares.items()]
        )

    def linear(self, outputs: Mapping[str, Axis], inputs: int, bias: bool = False) -> Linear:
        """Fuses the named projections into one matrix. With `ShardRange` outputs it is column-parallel."""
        fused = self.ops.linear(self.matrices(outputs, inputs), self.bias(outputs) if bias else None)
        return self.adapted(fused, outputs, inputs)

    def is_adapted(self, outputs: Mapping[str, Axis]) -> bool:
        return self.adapters is not None and self.adapters.changes(self.prefix + name for name in outputs)

    def adapted(
        self, fused: Linear, outputs: Mapping[str, Axis], inputs: int, order: NDArray[np.intp] | None = None
    ) -> Linear:
        """Adds any LoRA adapters of the named projections. `order` is that of the first one's rows."""
        if self.adapters is None:
            return fused
        modules = {self.prefix + name: ShardRange.of(rows).whole for name, rows in outputs.items()}
        return self.adapters.applied_to(fused, modules, inputs, order)

    def row_parallel_linear(self, name: str, outputs: int, inputs: ShardRange, bias: bool) -> Linear:
        """Loads a projection whose inputs are split between the ranks, such as o_proj or down_proj."""
        if self.parallel is None:
            return self.linear({name: outputs}, inputs.whole, bias)
        held = inputs.aligned(self.weights.block(f"{self.prefix}{name}.weight"))
        offsets = self.bias({name: outputs}) if bias else None
        matrix = self.ops.linear(
            [self.matrix(name, outputs, held)], None if self.parallel.group.rank else offsets
        )
        return RowParallelLinear(self.parallel, matrix, inputs, held)

    def embedding(self, name: str, tokens: int, width: int) -> Linear:
        """Loads a token embedding or an output head, split between the ranks by token."""
        rows = self.ops.linear([self.matrix(name, self.local_width(tokens), width)])
        return (
            VocabParallelEmbedding(self.parallel, rows, self.parallel.widths(tokens), width)
            if self.parallel
            else rows
        )

    def lookup_table(self, name: str, tokens: int, width: int) -> Linear | DiskEmbedding:
        """Loads an embedding that is never multiplied by, and so may stay on disk."""
        if not stays_on_disk(self.ops, self.weights, label := f"{self.prefix}{name}.weight"):
            return self.embedding(name, tokens, width)
        return DiskEmbedding(self.ops, self.weights.rows_on_disk(label, tokens, width), width)

    def experts(self, spec: MoeSpec, route: Route) -> Experts:
        """Loads a layer's routed experts: split between the ranks, streamed from disk, or in memory."""
        count, local = spec.experts, ShardRange.of(spec.intermediate)
        shapes = _expert_shapes(spec.intermediate, spec.hidden)
        biases = [self.floats(f"{name}.bias", count, rows) for name, (rows, _) in shapes.items() if spec.bias]
        if self.streaming is not None:
            stacks = [
                self.weights.stack(f"{self.prefix}{name}.weight", count, *shape)
                for name, shape in shapes.items()
            ]
            options = self._expert_options(spec, [stack.spec for stack in stacks], biases, local)
            return self.streaming.layer(self.prefix, stacks, spec.top_k, route, options)
        if self.parallel is not None:
            local = self.parallel.blocks(local.whole, self.weights.block(f"{self.prefix}down_proj.weight"))
            if local.size == 0:
                for name, shape in shapes.items():
                    self.weights.skip(f"{self.prefix}{name}.weight", count, *shape)
                return ParallelExperts(self.parallel, None)
        gate, up = (self.matrix(name, count, local, spec.hidden) for name in ("gate_proj", "up_proj"))
        down = self.matrix("down_proj", count, spec.hidden, local)
        options = self._expert_options(
            spec, [matrix_spec(each, count) for each in (gate, up, down)], biases, local
        )
        own = self.ops.experts(gate, up, down, count, options)
        return own if self.parallel is None else ParallelExperts(self.parallel, own)

    def _expert_options(
        self, spec: MoeSpec, matrices: list[MatrixSpec], biases: list[Tensor], local: ShardRange
    ) -> ExpertOptions:
        if not biases:
            return ExpertOptions(spec.activation)
        gate, up, down = biases
        # The ranks' outputs are summed, so only one of them adds the last bias.
        own = gate[:, local.indices], up[:, local.indices], down * (local.start == 0)
        return ExpertOptions(spec.activation, self.ops.expert_biases(ExpertSpecs(*matrices), *own))


def _expert_shapes(width: int, hidden: int) -> dict[str, tuple[int, int]]:
    return {"gate_proj": (width, hidden), "up_proj": (width, hidden), "down_proj": (hidden, width)}
