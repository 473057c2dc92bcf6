"""One rank's share of a matrix, read without the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES

from livepath.checkpoint.blocks import Blocks, Scaled, Weight, stacked
from livepath.checkpoint.places import Place
from livepath.errors import ModelError


class Share(NamedTuple):
    """The run from `start` to `stop` of an axis that is `whole` long."""

    whole: int
    start: int
    stop: int

    @classmethod
    def of(cls, axis: "Axis") -> "Share":
        return axis if isinstance(axis, Share) else cls(axis, 0, axis)

    @classmethod
    def nth(cls, whole: int, index: int, parts: int, unit: int = 1) -> "Share":
        """As even as whole units allow, with the larger shares first."""
        each, spare = divmod(-(-whole // unit), parts)
        start, stop = (min(whole, unit * (each * at + min(at, spare))) for at in (index, index + 1))
        return cls(whole, start, stop)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def run(self) -> slice:
        return slice(self.start, self.stop)

    def times(self, width: int) -> "Share":
        return Share(self.whole * width, self.start * width, self.stop * width)

    def widened(self, unit: int) -> "Share":
        """The fewest whole units that cover it."""
        return Share(self.whole, self.start // unit * unit, min(self.whole, -(-self.stop // unit) * unit))


Axis: TypeAlias = int | Share


def mapped(place: Place) -> Weight:
    """Only the pages that are then touched are read."""
    try:
        return place.decode(np.asarray(np.memmap(place.path, np.uint8, "c", place.offset, place.size)))
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {place.path}: {error}") from error


def columns_of(weight: Weight, columns: Share) -> Weight:
    """Of a quantised matrix they must be whole blocks."""
    if columns.size == columns.whole:
        return weight
    if isinstance(weight, Blocks):
        values, size = GGML_QUANT_SIZES[weight.type]
        run = slice(columns.start // values * size, columns.stop // values * size)
        return Blocks(weight.type, np.ascontiguousarray(weight.data[:, run]))
    if isinstance(weight, Scaled):
        step = math.gcd(weight.columns, columns.start)
        scales = weight.scales.repeat_interleave(weight.columns // step, 1)
        scales = scales[:, columns.start // step : -(-columns.stop // step)]
        return Scaled(weight.values[:, columns.run].contiguous(), scales.contiguous(), step)
    return weight[:, columns.run].clone(memory_format=torch.contiguous_format)


def joined(parts: Sequence[Weight]) -> Weight:
    blocks = [part for part in parts if isinstance(part, Blocks)]
    if len(parts) == 1:
        return parts[0]
    return (
        Blocks(blocks[0].type, np.concatenate([each.data for each in blocks])) if blocks else stacked(parts)
    )
