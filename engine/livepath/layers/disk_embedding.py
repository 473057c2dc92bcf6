"""A table of tokens that stays in its file. Each step reads the rows of its own tokens."""

import torch
from torch import Tensor

from livepath.checkpoint import RangeFinder, as_floats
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
            for row, token in enumerate(token_ids[:rows].tolist()):
                out[row] = as_floats(self._file.read(self._locate(token, 1)), torch.float32)[0] * scale

        out = self._ops.empty(token_ids.shape[0], self._width)
        capturer.host_break(read_rows, token_ids, out)
        return out
