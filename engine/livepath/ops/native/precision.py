"""Chooses between the kernels' two 16-bit formats, so that a matrix loses as few bits as it can."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.checkpoint import Weight, as_floats
from livepath.ops.base import ExpertSpecs

_VALUES_AT_ONCE = 1 << 18
# float16 rounds a matrix more finely than bfloat16 does, if its largest magnitude is between these.
_FLOAT16_RANGE = (2**-10, 65504)


class Precision:
    def __init__(self, keeps_float16: bool) -> None:
        self.keeps_float16 = keeps_float16

    def of_matrix(self, weight: Weight) -> Weight:
        """Converts a float matrix to float16 or bfloat16.

        It chooses bfloat16 if that is exact, since some processors multiply it faster. Many float16 and
        float32 files were converted from bfloat16.
        """
        if not isinstance(weight, Tensor) or weight.dtype == torch.bfloat16:
            return weight
        if self.keeps_float16 and not _is_bfloat16(weight) and _suits_float16(weight):
            return as_floats(weight, torch.float16)
        return as_floats(weight, torch.bfloat16)

    def of_experts(self, specs: ExpertSpecs) -> ExpertSpecs:
        """Chooses by stored type alone, since streamed experts are not read until they are needed."""
        if self.keeps_float16:
            return specs
        return ExpertSpecs(*(spec._replace(is_float16=False) for spec in specs))


def rounded_to_int16(weight: Weight) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Returns each row's codes and its scale, within the bounds that `product_int16.h` relies on."""
    codes, scales = torch.empty(len(weight), weight.shape[1], dtype=torch.int16), torch.empty(len(weight))
    step = max(1, _VALUES_AT_ONCE // weight.shape[1])
    for rows in (slice(first, first + step) for first in range(0, len(weight), step)):
        piece = as_floats(weight[rows], torch.float32)
        scales[rows] = torch.maximum(piece.norm(dim=1) / 65_000, piece.abs().amax(1) / 32_767) + 1e-30
        codes[rows] = (piece / scales[rows, None]).round_()
    return codes.view(torch.uint8).numpy(), scales.numpy()


def _is_bfloat16(matrix: Tensor) -> bool:
    pieces = matrix.split(max(1, _VALUES_AT_ONCE // matrix.shape[1]))
    return all(torch.equal(piece.bfloat16().to(piece.dtype), piece) for piece in pieces)


def _suits_float16(matrix: Tensor) -> bool:
    if matrix.dtype == torch.float16:
        return True
    lowest, highest = matrix.aminmax()
    return _FLOAT16_RANGE[0] <= max(-float(lowest), float(highest)) <= _FLOAT16_RANGE[1]
