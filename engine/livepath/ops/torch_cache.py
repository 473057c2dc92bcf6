"""Attention in plain torch."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from livepath.ops.cache import (
    BLOCK_TOKENS,
    PADDING,
    AttentionMetadata,
    LayerCache,
)


class TorchLayerCache(LayerCache):
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self._keys = keys  # [blocks * BLOCK_TOKENS, kv_heads, head_dim]
        self._values = values

    def store(self, keys: Tensor, values: Tensor, tokens: AttentionMetadata) -> None:
        for sequence, rows in sequence_rows(tokens):
            slot_ids = _slot_ids(tokens.block_tables[sequence], tokens.positions[rows])
            self._keys[slot_ids] = keys[rows].view(-1, *self._keys.shape[1:])
            self._values[slot_ids] = values[rows].view(-1, *self._values.shape[1:])

    def attend(
        self,
        queries: Tensor,
        tokens: AttentionMetadata,
        scale: float,
        out: Tensor,
        window: int | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        for sequence, rows in sequence_rows(tokens):
            positions = tokens.positions[rows, None]
            ends = tokens.window_ends[rows, None]
            earliest = (ends + 1 - window).clamp(min=0) if window else torch.zeros_like(ends)
            history = torch.arange(int(earliest.min()), int(positions.max()) + 1)
            slot_ids = _slot_ids(tokens.block_tables[sequence], history)
            heads = queries[rows].unflatten(1, (-1, self._keys.shape[-1]))
            keys, values = self._keys[slot_ids], self._values[slot_ids]
            mask = ((earliest <= history) & (history <= positions)).to(queries.device)
            if sinks is not None:  # a key and value of zeros, whose score comes from the mask
                keys, values = (functional.pad(each, (0, 0, 0, 0, 0, 1)) for each in (keys, values))
                visible = torch.where(mask, 0, -torch.inf).expand(len(sinks), -1, -1)
                mask = torch.cat([visible, sinks[:, None, None].expand(-1, len(heads), 1)], 2).to(queries)
            attended = functional.scaled_dot_product_attention(
                heads.transpose(0, 1)[None],
                keys.transpose(0, 1)[None],
                values.transpose(0, 1)[None],
                attn_mask=mask,
                scale=scale,
                enable_gqa=True,
            )
            out[rows] = attended[0].transpose(0, 1).flatten(1)


def sequence_rows(tokens: AttentionMetadata) -> Iterator[tuple[int, slice]]:
    """Yields each sequence of the step, with its rows."""
    start = 0
    for sequence, members in groupby(tokens.sequences.tolist()):
        end = start + len(list(members))
        if sequence != PADDING:
            yield sequence, slice(start, end)
        start = end


def _slot_ids(table: Tensor, positions: Tensor) -> Tensor:
    return table[positions // BLOCK_TOKENS].long() * BLOCK_TOKENS + positions % BLOCK_TOKENS
