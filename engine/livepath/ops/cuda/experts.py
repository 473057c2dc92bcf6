"""Slots for experts on the GPU. Tokens are grouped by expert there, so one graph serves every routing."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from livepath.checkpoint import Weight
from livepath.ops.base import ExpertSlots, ExpertSpecs
from livepath.ops.cuda.kernels import products
from livepath.ops.cuda.matrices import MatrixStore
from livepath.ops.cuda.tiles import ceil_div, with_stride


class CudaExpertSlots(ExpertSlots):
    def __init__(self, store: MatrixStore, specs: ExpertSpecs, count: int) -> None:
        self._store = store
        self._matrices = [store.reserve(spec, count) for spec in specs]

    def commit(self) -> None:
        """Does nothing, since GPU memory is resident as soon as it is allocated."""

    def fill(self, experts: Mapping[int, Sequence[Weight]]) -> None:
        for slot, weights in experts.items():
            for matrix, weight in zip(self._matrices, weights, strict=True):
                self._store.fill(matrix, slot * matrix.spec.outputs, [weight])

    def multiply(self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor) -> None:
        (gate, up, down), (tokens, chosen), count = self._matrices, experts.shape, slots.shape[0]
        ordered, order = experts.flatten().sort(stable=True)
        each = torch.arange(count + 1, dtype=ordered.dtype, device=ordered.device)
        bounds = torch.searchsorted(ordered, each, out_int32=True)
        hidden = x.new_empty(tokens * chosen, up.spec.outputs)
        for matrix, inputs, out in (
            (up, x, hidden),
            (gate, x, hidden),
            (down, hidden, outputs.view(tokens * chosen, -1)),
        ):
            tiling = self._store.tiling(matrix, 2 * tokens * chosen // count)  # for a popular expert
            self._store.device.launch(
                products.multiply_experts,
                (ceil_div(matrix.spec.outputs, tiling["ROWS"]), count),
                *with_stride(inputs),
                *matrix.arguments,
                out,
                order,
                bounds,
                slots,
                matrix.spec.outputs,
                CHOICES_PER_ROW=1 if matrix is down else chosen,
                IS_GATE=matrix is gate,
                **tiling,
            )

    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None:
        residual.add_(torch.bmm(weights[:, None], outputs.view(*weights.shape, -1))[:, 0], alpha=scale)
