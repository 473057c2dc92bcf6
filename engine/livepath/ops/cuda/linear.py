"""Matrix products on the GPU: torch's for float weights, and a Triton kernel for quantised ones."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from livepath.checkpoint import Weight, matrix_spec
from livepath.ops.base import Linear
from livepath.ops.cuda.kernels import products
from livepath.ops.cuda.matrices import Matrix, MatrixStore
from livepath.ops.cuda.tiles import ceil_div, with_stride


class CudaLinear(Linear):
    """A fused projection. Adjacent parts that have the same type are stored as one matrix."""

    def __init__(self, store: MatrixStore, parts: Sequence[Weight], bias: Tensor | None) -> None:
        self._store = store
        self._bias = None if bias is None else bias.to(store.device.torch_device, store.dtype)
        self._matrices = []
        for alike in (list(run) for _, run in groupby(parts, lambda part: matrix_spec(part).type)):
            self._matrices.append(store.reserve(matrix_spec(alike[0])._replace(outputs=sum(map(len, alike)))))
            store.fill(self._matrices[-1], 0, alike)

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        results = [self._product(x, matrix) for matrix in self._matrices]
        out = results[0] if len(results) == 1 else torch.cat(results, 1)
        if self._bias is not None:
            out += self._bias
        return out if scale == 1 else out.mul_(scale)

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        residual.add_(self(x), alpha=scale)

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        (matrix,), device, tokens = self._matrices, self._store.device, token_ids.shape[0]
        # A padding row may hold any id, and one read out of bounds would fail every later launch.
        token_ids = token_ids.clamp(0, matrix.spec.outputs - 1)
        if matrix.decode is None:
            out = matrix.data.index_select(0, token_ids)
        else:
            out = token_ids.new_empty((tokens, matrix.spec.inputs), dtype=self._store.dtype)
            rows, depth = 4 * device.tile_growth, 256
            device.launch(
                products.embed,
                (ceil_div(tokens, rows), ceil_div(matrix.spec.inputs, depth)),
                token_ids,
                *matrix.arguments,
                out,
                tokens,
                INPUTS=matrix.spec.inputs,
                DECODE=matrix.decode,
                ROWS=rows,
                DEPTH=depth,
            )
        return out if scale == 1 else out.mul_(scale)

    def _product(self, x: Tensor, matrix: Matrix) -> Tensor:
        if matrix.decode is None:
            return functional.linear(x, matrix.data)
        (tokens, inputs), outputs = x.shape, matrix.spec.outputs
        if inputs != matrix.spec.inputs:
            raise ValueError(f"the matrix takes {matrix.spec.inputs} inputs, not {inputs}")
        out, tiling = x.new_empty(tokens, outputs), self._store.tiling(matrix, tokens)
        self._store.device.launch(
            products.multiply,
            (ceil_div(outputs, tiling["ROWS"]), ceil_div(tokens, tiling["TOKENS"])),
            *with_stride(x),
            *matrix.arguments,
            *with_stride(out),
            tokens,
            outputs,
            **tiling,
        )
        return out
