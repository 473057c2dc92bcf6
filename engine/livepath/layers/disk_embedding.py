"""A table of tokens that stays in its file. Each step reads the rows of its own tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from livepath.checkpoint import QuantizedMatrix, RangeFinder, Weight, as_floats
from livepath.checkpoint.sharding import joined
from livepath.experts import WeightFile
from livepath.graph import GraphCapturer
from livepath.ops import Ops


class DiskEmbedding:
    def __init__(self, ops: Ops, locate: RangeFinder, width: int) -> None:
        self._ops, self._locate, self._width = ops, locate, width
        first_row = locate(0, 1)
        self._file = WeightFile(first_row.path, first_row.identity, direct=False)
        self._file.read(first_row)  # refuses a type that cannot be read

    def embed(self, capturer: GraphCapturer, token_ids: Tensor, scale: float) -> Tensor:
        def read_rows(rows: int, token_ids: Tensor, out: Tensor) -> None:
            # One row at a time is too little for torch to wake its threads, which would spin beside ours.
            for row, values in enumerate(self._rows(token_ids[:rows].tolist())):
                out[row : row + 1] = as_floats(values, torch.float32) * scale

        out = self._ops.empty(token_ids.shape[0], self._width)
        capturer.host_break(read_rows, token_ids, out)
        return out

    def _rows(self, tokens: list[int]) -> Sequence[Weight]:
        rows = [self._file.read(self._locate(token, 1)) for token in tokens]
        blocks = joined(rows) if isinstance(rows[0], QuantizedMatrix) else None
        # Blocks are decoded several times as fast together.
        return blocks.expanded().split(1) if isinstance(blocks, QuantizedMatrix) else rows
