"""The native back end's LoRA updates, packed as `csrc/kernels/low_rank.h` reads them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from livepath import _native
from livepath.ops.base import LowRankUpdate
from livepath.ops.native.packing import Packer
from livepath.ops.native.stream import Stream

_RANK_STEP, _OUTPUT_STEP = 4, 64


class NativeLowRank:
    def __init__(self, stream: Stream, packer: Packer, updates: Sequence[LowRankUpdate]) -> None:
        self._stream = stream
        self._parts = []
        for adapter, first_output, a, b in updates:
            (a, a_scale), (b_rows, b_scale) = _halves(a, _native.PANEL), _halves(b.T, _OUTPUT_STEP)
            rank = len(a)
            packed = torch.cat(
                [
                    a.reshape(rank // _RANK_STEP, _RANK_STEP, -1, _native.PANEL).transpose(1, 2).flatten(),
                    b_rows.reshape(rank, -1, _OUTPUT_STEP).transpose(0, 1).flatten(),
                ]
            )
            weights = packer.heap.zeros(packed.nbytes)
            weights[:] = packed.view(torch.uint8).numpy()
            packer.bytes_by_format["LoRA"] += packed.nbytes
            self._parts.append((adapter, first_output, len(b), rank, a_scale * b_scale, weights))

    def __call__(self, out: Tensor, x: Tensor, adapters: Tensor, scale: float) -> None:
        stream = self._stream
        stream.launch(
            _native.low_rank(stream.array(x), adapters.numpy(), self._parts, scale, stream.array(out))
        )


def _halves(matrix: Tensor, column_step: int) -> tuple[Tensor, float]:
    """Pads a matrix with a row for each rank, and scales it, since float16 may not hold its values."""
    largest = float(matrix.abs().max()) or 1.0
    padding = (0, -matrix.shape[1] % column_step, 0, -len(matrix) % _RANK_STEP)
    return functional.pad(matrix / largest, padding).half(), largest
