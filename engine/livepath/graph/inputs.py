"""What changes from step to step, in buffers that stay put so that one graph serves every step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from livepath.audio import Sound
from livepath.graph.seam import Seam
from livepath.ops import NO_SLOT, PADDING, SlotMap, TokenMap


class Slots(NamedTuple):
    """Where a sequence's recurrent state comes from and goes, and where copies of it go, by length."""

    source: int
    target: int
    saves: Mapping[int, int]


class Span(NamedTuple):
    """One sequence's part of a step."""

    token_ids: Sequence[int]
    first_position: int
    blocks: Sequence[int]
    slots: Slots | None = None
    embeddings: Mapping[int, Tensor] = {}  # rows that replace its tokens' own, by the first that they replace
    sounds: Sequence[Sound] = ()  # all its sequence's, for a model that hears


@dataclass(frozen=True)
class Step:
    """What a model's forward pass is given."""

    token_ids: Tensor
    tokens: TokenMap
    seam: Seam
    slots: SlotMap
    embeddings: Mapping[int, Tensor] = field(default_factory=dict)  # as in a span


class StepInputs:
    def __init__(self, max_tokens: int, max_sequences: int, max_blocks: int) -> None:
        self._token_ids, self._positions, self._sequences, self._saves = np.zeros((4, max_tokens), np.int32)
        self._sources, self._targets = np.zeros((2, max_sequences), np.int32)
        self._block_tables = np.zeros((max_sequences, max_blocks), np.int32)

    def refresh(self, spans: Sequence[Span], padded_rows: int) -> None:
        row = 0
        for index, (token_ids, first_position, blocks, slots, *_) in enumerate(spans):
            end = row + len(token_ids)
            self._token_ids[row:end] = token_ids
            self._positions[row:end] = range(first_position, first_position + len(token_ids))
            self._sequences[row:end] = index
            self._block_tables[index, : len(blocks)] = blocks
            if slots is not None:
                self._sources[index], self._targets[index] = slots.source, slots.target
                self._saves[row:end] = NO_SLOT
                for length, slot in slots.saves.items():
                    self._saves[row + length - 1 - first_position] = slot
            row = end
        self._sequences[row:padded_rows] = PADDING

    def step(self, rows: int, seam: Seam) -> Step:
        token_ids, positions, sequences, saves = (
            torch.from_numpy(buffer[:rows])
            for buffer in (self._token_ids, self._positions, self._sequences, self._saves)
        )
        tables, sources, targets = map(torch.from_numpy, (self._block_tables, self._sources, self._targets))
        return Step(token_ids, TokenMap(positions, sequences, tables), seam, SlotMap(sources, targets, saves))
