"""Matrix products (GEMMs) of activations and packed weights."""

from collections.abc import Sequence
from itertools import groupby

from torch import Tensor

from livepath import _native
from livepath.checkpoint import Weight, matrix_spec
from livepath.ops.base import Linear
from livepath.ops.native.packing import Activation, Packed, Packer, format_of
from livepath.ops.native.stream import Stream


def _multiply(
    stream: Stream, x: Tensor, matrix: Packed, scale: float, epilogue: _native.Epilogue, out: Tensor
) -> None:
    if x.shape[1] != matrix.inputs:
        raise ValueError(f"the matrix takes {matrix.inputs} inputs, not {x.shape[1]}")
    stream.launch(
        _native.linear(
            stream.array(x), matrix.data, matrix.format, matrix.bias, scale, epilogue, stream.array(out)
        )
    )


class NativeLinear(Linear):
    """A fused projection. Adjacent parts that have the same format are packed into one matrix."""

    def __init__(self, stream: Stream, packer: Packer, parts: Sequence[Weight], bias: Tensor | None) -> None:
        self._stream = stream
        self._outputs = 0
        self._matrices: list[tuple[Packed, slice]] = []
        for alike in (list(run) for _, run in groupby(parts, lambda part: format_of(matrix_spec(part)))):
            outputs = slice(self._outputs, self._outputs + sum(map(len, alike)))
            self._matrices.append(
                (packer.side_by_side(alike, None if bias is None else bias[outputs]), outputs)
            )
            self._outputs = outputs.stop

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        out = self._stream.empty(x.shape[0], self._outputs)
        self._into(out, x, scale, _native.Epilogue.STORE)
        return out

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        self._into(residual, x, scale, _native.Epilogue.ADD)

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        stream, ((table, _),) = self._stream, self._matrices
        out = stream.empty(token_ids.shape[0], table.inputs)
        stream.launch(
            _native.embed(stream.array(token_ids), table.data, table.format, scale, stream.array(out))
        )
        return out

    def _into(self, out: Tensor, x: Tensor, scale: float, epilogue: _native.Epilogue) -> None:
        for matrix, outputs in self._matrices:
            _multiply(self._stream, x, matrix, scale, epilogue, out[:, outputs])


class NativeHeadLinear:
    def __init__(self, stream: Stream, packer: Packer, weight: Weight, heads: int) -> None:
        self._stream = stream
        self._matrices = packer.side_by_side([weight], None, heads)

    def __call__(self, x: Tensor, out: Tensor) -> None:
        stream, matrices = self._stream, self._matrices
        stream.launch(_native.head_linear(stream.array(x), matrices.data, matrices.format, stream.array(out)))


class NativeGated:
    def __init__(
        self,
        stream: Stream,
        packer: Packer,
        gate: Weight,
        up: Weight,
        bias: Tensor | None,
        activation: Activation,
    ) -> None:
        self._stream = stream
        self._outputs = len(gate)
        self._products = packer.gated(gate, up, bias, activation)

    def __call__(self, x: Tensor) -> Tensor:
        out = self._stream.empty(x.shape[0], self._outputs)
        for matrix, epilogue in self._products:
            _multiply(self._stream, x, matrix, 1.0, epilogue, out)
        return out
