"""Attention and the gated delta net in plain torch."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from livepath.ops.cache import (
    BLOCK_TOKENS,
    NO_SLOT,
    PADDING,
    AttentionMetadata,
    DeltaWeights,
    LayerCache,
    LayerState,
    StateMetadata,
    StateShape,
)


class TorchLayerCache(LayerCache):
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self._keys = keys  # [blocks * BLOCK_TOKENS, kv_heads, head_dim]
        self._values = values

    def store(self, keys: Tensor, values: Tensor, tokens: AttentionMetadata) -> None:
        for sequence, rows in _sequences(tokens):
            slot_ids = _slot_ids(tokens.block_tables[sequence], tokens.positions[rows])
            self._keys[slot_ids] = keys[rows].view(-1, *self._keys.shape[1:])
            self._values[slot_ids] = values[rows].view(-1, *self._values.shape[1:])

    def attend(
        self, queries: Tensor, tokens: AttentionMetadata, scale: float, out: Tensor, window: int | None = None
    ) -> None:
        for sequence, rows in _sequences(tokens):
            positions = tokens.positions[rows, None]
            ends = tokens.window_ends[rows, None]
            earliest = (ends + 1 - window).clamp(min=0) if window else torch.zeros_like(ends)
            history = torch.arange(int(earliest.min()), int(positions.max()) + 1)
            slot_ids = _slot_ids(tokens.block_tables[sequence], history)
            heads = queries[rows].unflatten(1, (-1, self._keys.shape[-1]))
            attended = functional.scaled_dot_product_attention(
                heads.transpose(0, 1)[None],
                self._keys[slot_ids].transpose(0, 1)[None],
                self._values[slot_ids].transpose(0, 1)[None],
                attn_mask=((earliest <= history) & (history <= positions)).to(queries.device),
                scale=scale,
                enable_gqa=True,
            )
            out[rows] = attended[0].transpose(0, 1).flatten(1)


class TorchLayerState(LayerState):
    def __init__(self, shape: StateShape, slots: int, device: torch.device) -> None:
        self._shape = shape
        self._inputs = torch.empty(slots, shape.taps - 1, shape.channels, device=device)
        self._matrices = torch.empty(slots, shape.value_heads, shape.key_dim, shape.value_dim, device=device)

    def advance(
        self, x: Tensor, weights: DeltaWeights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        shape = self._shape
        for sequence, rows in _sequences(tokens):
            source = int(slots.sources[sequence])
            inputs, matrix = (
                torch.zeros_like(kept[0]) if source == NO_SLOT else kept[source]
                for kept in (self._inputs, self._matrices)
            )
            fresh, betas, decays = x[rows].float().split([shape.channels, *[shape.value_heads] * 2], 1)
            inputs = torch.cat([inputs, fresh])
            queries, keys, values = self._heads((inputs.unfold(0, shape.taps, 1) * weights.taps.T).sum(2))
            betas = betas.sigmoid()[..., None, None]
            decays = (-weights.decay_rates * functional.softplus(decays + weights.decay_biases)).exp()
            for index, save in enumerate(slots.saves[rows].tolist()):
                matrix = matrix * decays[index, :, None, None]
                matrix = matrix + keys[index].mT * betas[index] * (values[index] - keys[index] @ matrix)
                out[rows.start + index] = (queries[index] @ matrix).flatten()
                if save != NO_SLOT:
                    self._inputs[save], self._matrices[save] = inputs[index + 1 : index + shape.taps], matrix
            target = int(slots.targets[sequence])
            self._inputs[target], self._matrices[target] = inputs[len(fresh) :], matrix

    def _heads(self, convolved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Splits out queries, keys and values, as `[tokens, value head, 1, width]`."""
        shape = self._shape
        heads = torch.arange(shape.value_heads, device=convolved.device)
        shared = heads % shape.key_heads if shape.is_tiled else heads * shape.key_heads // shape.value_heads
        both, values = functional.silu(convolved).tensor_split([2 * shape.key_heads * shape.key_dim], 1)
        both = both.unflatten(1, (2, shape.key_heads, 1, shape.key_dim))[:, :, shared]
        queries, keys = (both * (both.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).unbind(1)
        return queries * shape.key_dim**-0.5, keys, values.unflatten(1, (-1, 1, shape.value_dim))


def _sequences(tokens: AttentionMetadata) -> Iterator[tuple[int, slice]]:
    """Yields each sequence of the step, with its rows."""
    start = 0
    for sequence, members in groupby(tokens.sequences.tolist()):
        end = start + len(list(members))
        if sequence != PADDING:
            yield sequence, slice(start, end)
        start = end


def _slot_ids(table: Tensor, positions: Tensor) -> Tensor:
    return table[positions // BLOCK_TOKENS].long() * BLOCK_TOKENS + positions % BLOCK_TOKENS
