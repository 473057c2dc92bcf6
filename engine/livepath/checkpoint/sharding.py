"""Reads one tensor-parallel rank's shard of a matrix, without reading the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES

from livepath.checkpoint.blocks import QuantizedMatrix, ScaledFp8, Weight, stacked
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
        run = slice(columns.start // values * size, columns.stop // values * size)
        return QuantizedMatrix(weight.type, np.ascontiguousarray(weight.data[:, run]), weight.row_scales)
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
    if not blocks:
        return stacked(parts)
    scales = [each.row_scales for each in blocks if each.row_scales is not None]
    data = np.concatenate([each.data for each in blocks])
    return QuantizedMatrix(blocks[0].type, data, np.concatenate(scales) if scales else None)
