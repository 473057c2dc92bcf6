"""Slots for experts on the GPU. Tokens are grouped by expert there, so one graph serves every routing."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from livepath.checkpoint import Weight
from livepath.ops.base import ExpertOptions, ExpertSlots, ExpertSpecs
from livepath.ops.cuda.kernels import products
from livepath.ops.cuda.matrices import MatrixStore
from livepath.ops.cuda.tiles import ceil_div, with_stride
from livepath.ops.torch_ops import activated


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

    def multiply(
        self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor, options: ExpertOptions
    ) -> None:
        (tokens, chosen), count = experts.shape, slots.shape[0]
        ordered, order = experts.flatten().sort(stable=True)
        each = torch.arange(count + 1, dtype=ordered.dtype, device=ordered.device)
        bounds = torch.searchsorted(ordered, each, out_int32=True)

        def product(index: int, inputs: Tensor, out: Tensor) -> None:
            matrix = self._matrices[index]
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
                options.biases[index] if options.biases else out,
                CHOICES_PER_ROW=chosen if inputs is x else 1,
                HAS_BIASES=bool(options.biases),
                **tiling,
            )

        gates, values = x.new_empty(2, tokens * chosen, self._matrices[0].spec.outputs)
        product(0, x, gates)
        product(1, x, values)
        product(2, activated(options.activation, gates, values), outputs.view(tokens * chosen, -1))

    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None:
        residual.add_(torch.bmm(weights[:, None], outputs.view(*weights.shape, -1))[:, 0], alpha=scale)
