"""What changes from step to step, in buffers that stay put so that one graph serves every step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from livepath.graph.seam import Seam
from livepath.ops import PADDING, TokenMap


class Span(NamedTuple):
    """One sequence's part of a step."""

    token_ids: Sequence[int]
    first_position: int
    blocks: Sequence[int]


@dataclass(frozen=True)
class Step:
    """What a model's forward pass is given."""

    token_ids: Tensor
    tokens: TokenMap
    seam: Seam


class StepInputs:
    def __init__(self, max_tokens: int, max_sequences: int, max_blocks: int) -> None:
        self._token_ids, self._positions, self._sequences = np.zeros((3, max_tokens), np.int32)
        self._block_tables = np.zeros((max_sequences, max_blocks), np.int32)

    def refresh(self, spans: Sequence[Span], padded_rows: int) -> None:
        row = 0
        for index, (token_ids, first_position, blocks) in enumerate(spans):
            end = row + len(token_ids)
            self._token_ids[row:end] = token_ids
            self._positions[row:end] = range(first_position, first_position + len(token_ids))
            self._sequences[row:end] = index
            self._block_tables[index, : len(blocks)] = blocks
            row = end
        self._sequences[row:padded_rows] = PADDING

    def step(self, rows: int, seam: Seam) -> Step:
        token_ids, positions, sequences = (
            torch.from_numpy(buffer[:rows]) for buffer in (self._token_ids, self._positions, self._sequences)
        )
        return Step(token_ids, TokenMap(positions, sequences, torch.from_numpy(self._block_tables)), seam)
