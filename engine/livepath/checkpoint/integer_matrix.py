"""Decodes one matrix of integer codes, whole or some rows at a time, into blocks if they can hold it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from livepath.checkpoint.blocks import QuantizedMatrix, ReorderedMatrix, Weight, as_floats
from livepath.checkpoint.ranges import FileRange
from livepath.checkpoint.repacking import BLOCK, Bytes, as_blocks, block_type, unpacked
from livepath.checkpoint.sharding import mapped
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

# Where each of eight outputs is among the nibbles of AWQ's word.
_AWQ_NIBBLES = np.array([0, 4, 1, 5, 2, 6, 3, 7])
_CODES_AT_ONCE = 1 << 18  # so that each pass stays in the processor's cache
WORD_BITS = 32
_FLOAT16_MAX = float(np.finfo(np.float16).max)


def words_for(codes: int, bits: int) -> int:
    return -(-codes * bits // WORD_BITS)


def as_array(tensor: Weight) -> NDArray[Any]:
    """Integers keep their type, and floats become float32."""
    if isinstance(tensor, torch.Tensor) and not tensor.is_floating_point():
        return tensor.numpy()
    return as_floats(tensor, torch.float32).numpy()


@dataclass(frozen=True)
class IntegerMatrix:
    packing: str
    outputs: int
    bits: int
    is_symmetric: bool
    groups: NDArray[np.intp]  # of each column
    codes: StoredTensor
    scales: StoredTensor
    zeros: StoredTensor | None

    @property
    def _is_transposed(self) -> bool:
        return self.packing != "compressed-tensors"

    def symmetric_if_so(self) -> "IntegerMatrix":
        """Reads the zeros, to see if they are all in the middle. That saves a bit for each weight."""
        if self.zeros is None:
            return self
        zeros = self._zeros_of(self.zeros.read())
        return replace(self, is_symmetric=bool((zeros == 1 << self.bits - 1).all()))

    def stored(self) -> StoredTensor:
        is_sorted = bool((self.groups[1:] >= self.groups[:-1]).all())
        order = None if is_sorted else np.argsort(self.groups, kind="stable")
        kind = block_type(self.bits, self.is_symmetric, self.groups if is_sorted else self.groups[order])
        decode = partial(self._decoded, kind, order if kind else None)

        def locate(first: int, rows: int) -> FileRange:
            """Transposed codes have no range for some outputs, so theirs is the whole tensor."""
            start, count = (0, self.codes.shape[0]) if self._is_transposed else (first, rows)
            sides = {each.label: _whole_range(each) for each in (self.scales, self.zeros) if each}
            return self.codes.file_range(start, count).then(
                lambda codes: decode(
                    range(first, first + rows), start, codes, lambda s: mapped(sides[s.label])
                )
            )

        return StoredTensor(
            self.codes.label,
            (self.outputs, len(self.groups)),
            lambda: decode(range(self.outputs), 0, self.codes.read(), lambda side: side.read()),
            kind if is_sorted else None,
            locate,
            reordered_type=None if is_sorted else kind,
        )

    def _zeros_of(self, stored: Weight) -> Bytes:
        """Returns each output's zeros, which like its codes count from the lowest value."""
        zeros = as_array(stored)
        if zeros.dtype == np.int8:
            return zeros.view(np.uint8) + np.uint8(1 << self.bits - 1)
        if not self._is_transposed:
            return unpacked(zeros.T, self.bits).T[: self.outputs]
        values = unpacked(zeros, self.bits).T
        if self.packing == "awq":
            return values[_awq_order(range(self.outputs))]
        return (values[: self.outputs] + np.uint8(self.packing == "gptq")) & np.uint8((1 << self.bits) - 1)

    def _codes_of(self, stored: NDArray[Any], rows: range) -> Bytes:
        if self.packing == "awq":
            first = rows.start // len(_AWQ_NIBBLES)
            nibbles = unpacked(stored[:, first : words_for(rows.stop, self.bits)], self.bits)
            return np.ascontiguousarray(nibbles.T)[_awq_order(rows) - first * len(_AWQ_NIBBLES)]
        own = stored[:, rows.start : rows.stop].T if self._is_transposed else stored[rows.start : rows.stop]
        if own.dtype == np.int8:
            return own.view(np.uint8) + np.uint8(128)
        return unpacked(own, self.bits)[:, : len(self.groups)]

    def _decoded(
        self,
        kind: GGMLQuantizationType | None,
        order: NDArray[np.intp] | None,
        rows: range,
        first_stored: int,
        codes: Weight,
        read: Callable[[StoredTensor], Weight],
    ) -> Weight:
        """Returns some rows, as blocks or else as floats. `codes` starts at the row `first_stored`."""
        scales = as_array(read(self.scales))
        scales = scales.T if self._is_transposed else scales
        middle = np.full((1, 1), 1 << self.bits - 1, np.uint8)
        zeros = self._zeros_of(read(self.zeros)) if self.zeros and not self.is_symmetric else middle
        groups = self.groups if order is None else self.groups[order]
        shape, wanted = (self.outputs, scales.shape[1]), slice(rows.start, rows.stop)
        scales, zeros = np.broadcast_to(scales, shape)[wanted], np.broadcast_to(zeros, shape)[wanted]

        def pieces() -> Iterator[tuple[slice, Bytes]]:
            stored, step = as_array(codes), max(64, _CODES_AT_ONCE // len(groups))
            for at in range(0, len(rows), step):
                own = rows[at : at + step]
                piece = self._codes_of(stored, range(own.start - first_stored, own.stop - first_stored))
                yield slice(at, at + step), piece if order is None else piece.take(order, axis=1)

        if kind is None:
            floats = np.empty((len(rows), len(groups)), np.float32)
            for at, piece in pieces():
                floats[at] = (piece.astype(np.int16) - zeros[at][:, groups]) * scales[at][:, groups]
            return torch.from_numpy(floats)
        rounded, corrections = self._float16_scales(scales)
        groups = groups[::BLOCK]
        data = np.empty((len(rows), len(groups) * GGML_QUANT_SIZES[kind][1]), np.uint8)
        for at, piece in pieces():
            data[at] = as_blocks(
                kind, piece, zeros[at].take(groups, axis=1), rounded[at].take(groups, axis=1)
            )
        blocks = QuantizedMatrix(
            kind, data, corrections=None if corrections is None else corrections[:, groups]
        )
        return blocks if order is None else ReorderedMatrix(blocks, order)

    def _float16_scales(
        self, scales: NDArray[np.float32]
    ) -> tuple[NDArray[np.float16], NDArray[np.float32] | None]:
        """Also returns the factors that undo their rounding, if any was rounded."""
        if not (np.abs(scales) <= _FLOAT16_MAX).all():
            raise ModelError(f"Tensor {self.scales.label} has a scale that is not finite, or beyond float16.")
        rounded = scales.astype(np.float16, order="C")
        if self.scales.dtype == torch.float16 or np.array_equal(rounded, scales):
            return rounded, None
        return rounded, np.divide(scales, rounded, out=np.ones_like(scales), where=rounded != 0)


def _awq_order(rows: range) -> NDArray[np.intp]:
    """Returns each output's place among the nibbles."""
    words, lanes = np.divmod(np.arange(rows.start, rows.stop), len(_AWQ_NIBBLES))
    return np.asarray(words * len(_AWQ_NIBBLES) + _AWQ_NIBBLES[lanes])


def _whole_range(stored: StoredTensor) -> FileRange:
    return stored.file_range(0, math.prod(stored.shape[:-1]))
