"""Weight matrices packed for the native kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.ops.native.memory import WeightHeap
from livepath.ops.native.stream import Stream
from livepath.ops.vocabulary import Linear


class PackedMatrix:
    """The parts' rows as bf16, with their `i`th row at column `columns[i]` of the packed layout."""

    def __init__(
        self,
        stream: Stream,
        heap: WeightHeap,
        parts: Sequence[Tensor],
        bias: Tensor | None,
        columns: NDArray[np.int32],
    ) -> None:
        self._stream = stream
        self.inputs = parts[0].shape[1]
        strips = int(columns.max()) // _native.STRIP + 1
        self.packed = heap.zeros(strips, (self.inputs + -self.inputs % _native.CHUNK) // 2, _native.STRIP, 2)
        start = 0
        for part in parts:
            bits = part.to(torch.bfloat16).contiguous().view(torch.uint16).numpy()
            stream.launch(_native.pack_weight(bits, columns[start : start + len(part)], self.packed))
            start += len(part)
        self._bias: NDArray[np.float32] | None = None
        if bias is not None:
            self._bias = np.zeros(strips * _native.STRIP, np.float32)
            self._bias[columns] = bias.float().numpy()

    def multiply(self, x: Tensor, epilogue: _native.Epilogue, out: Tensor) -> Tensor:
        if x.shape[1] != self.inputs:
            raise ValueError(f"the matrix takes {self.inputs} inputs, not {x.shape[1]}")
        stream = self._stream
        stream.launch(_native.linear(stream.array(x), self.packed, self._bias, epilogue, stream.array(out)))
        return out


class NativeLinear(Linear):
    def __init__(
        self, stream: Stream, heap: WeightHeap, parts: Sequence[Tensor], bias: Tensor | None
    ) -> None:
        self._stream = stream
        self._outputs = sum(len(part) for part in parts)
        self._matrix = PackedMatrix(stream, heap, parts, bias, np.arange(self._outputs, dtype=np.int32))

    def __call__(self, x: Tensor) -> Tensor:
        return self._matrix.multiply(x, _native.Epilogue.STORE, self._stream.empty(x.shape[0], self._outputs))

    def add_to(self, residual: Tensor, x: Tensor) -> None:
        self._matrix.multiply(x, _native.Epilogue.ADD, residual)

    def embed(self, token_ids: Tensor) -> Tensor:
        stream = self._stream
        out = stream.empty(token_ids.shape[0], self._matrix.inputs)
        stream.launch(_native.embed(stream.array(token_ids), self._matrix.packed, stream.array(out)))
        return out


class NativeSiluGated:
    """Each strip holds a panel of gates beside the values they gate, so the activation is fused."""

    def __init__(
        self, stream: Stream, heap: WeightHeap, gate: Tensor, up: Tensor, bias: Tensor | None
    ) -> None:
        self._stream = stream
        self._outputs = len(gate)
        panel, lane = np.divmod(np.arange(self._outputs, dtype=np.int32), _native.PANEL)
        gate_columns = panel * _native.STRIP + lane
        columns = np.concatenate([gate_columns, gate_columns + _native.PANEL])
        self._matrix = PackedMatrix(stream, heap, [gate, up], bias, columns)

    def __call__(self, x: Tensor) -> Tensor:
        return self._matrix.multiply(
            x, _native.Epilogue.SILU_GATE, self._stream.empty(x.shape[0], self._outputs)
        )
