"""Reads one tensor-parallel rank's shard of a matrix, without reading the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES
from numpy.typing import NDArray

from livepath.checkpoint.blocks import QuantizedMatrix, ReorderedMatrix, ScaledFp8, Weight, as_floats, stacked
from livepath.checkpoint.ranges import FileRange
from livepath.errors import ModelError


class ShardRange(NamedTuple):
    """The range from `start` to `stop` of an axis whose length is `whole`."""

    whole: int
    start: int
    stop: int

    @classmethod
    def of(cls, axis: "Axis") -> "ShardRange":
        return axis if isinstance(axis, ShardRange) else cls(axis, 0, axis)

    @classmethod
    def nth(cls, whole: int, index: int, parts: int, unit: int = 1) -> "ShardRange":
        """Returns one of `parts` ranges, as equal as whole units allow, with the larger ones first."""
        each, spare = divmod(-(-whole // unit), parts)
        start, stop = (min(whole, unit * (each * at + min(at, spare))) for at in (index, index + 1))
        return cls(whole, start, stop)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def indices(self) -> slice:
        return slice(self.start, self.stop)

    def scaled(self, width: int) -> "ShardRange":
        return ShardRange(self.whole * width, self.start * width, self.stop * width)

    def aligned(self, unit: int) -> "ShardRange":
        """Returns the smallest range of whole units that covers this one."""
        return ShardRange(
            self.whole, self.start // unit * unit, min(self.whole, -(-self.stop // unit) * unit)
        )


Axis: TypeAlias = int | ShardRange


def mapped(source: FileRange) -> Weight:
    """Memory-maps the range, so that only the pages that are used are read."""
    try:
        return source.decode(np.asarray(np.memmap(source.path, np.uint8, "c", source.offset, source.size)))
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {source.path}: {error}") from error


def columns_of(weight: Weight, columns: ShardRange) -> Weight:
    """Selects columns of a matrix. For a quantised matrix they must be whole blocks."""
    if columns.size == columns.whole:
        return weight
    if isinstance(weight, QuantizedMatrix):
        values, size = GGML_QUANT_SIZES[weight.type]
        first, last = columns.start // values, columns.stop // values
        data = np.ascontiguousarray(weight.data[:, first * size : last * size])
        corrections = None if weight.corrections is None else weight.corrections[:, first:last]
        return QuantizedMatrix(weight.type, data, weight.row_scales, corrections)
    if isinstance(weight, ReorderedMatrix):  # a range of its columns has a part of every block
        weight = as_floats(weight, torch.float32)
    if isinstance(weight, ScaledFp8):
        step = math.gcd(weight.columns, columns.start)
        scales = weight.scales.repeat_interleave(weight.columns // step, 1)
        scales = scales[:, columns.start // step : -(-columns.stop // step)]
        return ScaledFp8(weight.values[:, columns.indices].contiguous(), scales.contiguous(), step)
    return weight[:, columns.indices].clone(memory_format=torch.contiguous_format)


def joined(parts: Sequence[Weight]) -> Weight:
    blocks = [part for part in parts if isinstance(part, QuantizedMatrix)]
    if len(parts) == 1:
        return parts[0]
    if len(blocks) < len(parts) or len({each.type for each in blocks}) > 1:
        return stacked(parts)
    scales = [each.row_scales for each in blocks if each.row_scales is not None]
    data = np.concatenate([each.data for each in blocks])
    return QuantizedMatrix(
        blocks[0].type, data, np.concatenate(scales) if scales else None, _corrections(blocks)
    )


def _corrections(parts: Sequence[QuantizedMatrix]) -> NDArray[np.float32] | None:
    if all(part.corrections is None for part in parts):
        return None
    width = parts[0].shape[1] // GGML_QUANT_SIZES[parts[0].type][0]
    return np.concatenate(
        [np.ones((len(p), width), np.float32) if p.corrections is None else p.corrections for p in parts]
    )
