from dataclasses import replace

import numpy as np
from torch import Tensor

from livepath.cache import blocks_for
from livepath.graph import ForwardBatch
from livepath.ops import AttentionMetadata, CacheShape, LayerCache, Ops


class EncoderAttention:
    """Bidirectional attention over `rows` tokens. An encoder's layers share one, and its scratch cache."""

    def __init__(self, ops: Ops, kv_heads: int, head_dim: int, rows: int) -> None:
        self._ops = ops
        self._scale = head_dim**-0.5
        (self._cache,) = ops.cache(CacheShape(1, kv_heads, head_dim), blocks_for(rows))
        table = ops.indices([np.arange(blocks_for(rows))])
        sequences = ops.indices(np.zeros(rows))
        self._positions_in_order = AttentionMetadata(ops.indices(np.arange(rows)), sequences, table)
        # The kernel is causal, so giving every query the last position makes it bidirectional.
        self._bidirectional = AttentionMetadata(sequences + rows - 1, sequences, table)

    def __call__(self, projected: Tensor) -> Tensor:
        """Attends, given each token's query, key and value side by side."""
        queries, keys, values = projected.chunk(3, 1)
        return self.attend(queries, keys, values, self._scale)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        attended = self._ops.empty(*queries.shape)
        self._cache.store(keys, values, self._positions_in_order)
        self._cache.attend(queries, self._bidirectional, scale, attended)
        return attended


class PackedAttention:
    """Bidirectional attention within each of a step's sequences, which must all be whole.

    The kernel is causal, so each query is given the position of the last token that it may see.
    """

    def __init__(self, ops: Ops, batch: ForwardBatch, cache: LayerCache) -> None:
        self._ops, self._cache, self._tokens = ops, cache, batch.attention_metadata
        lengths = [len(each.token_ids) for each in batch.sequences]
        self._positions = np.concatenate([np.arange(length) for length in lengths])
        self._last_positions = np.repeat(lengths, lengths) - 1
        self._metadata: dict[int | None, AttentionMetadata] = {}

    def __call__(self, projected: Tensor, scale: float, reach: int | None = None) -> Tensor:
        """Attends, given each token's query, key and value. `reach` limits how far it sees on each side."""
        if reach not in self._metadata:
            last = self._last_positions
            ends = self._ops.indices(last if reach is None else np.minimum(last, self._positions + reach))
            self._metadata[reach] = replace(self._tokens, positions=ends, anchors=self._tokens.positions)
        queries, keys, values = projected.chunk(3, 1)
        attended = self._ops.empty(*queries.shape)
        self._cache.store(keys, values, self._tokens)
        self._cache.attend(
            queries, self._metadata[reach], scale, attended, None if reach is None else reach + 1
        )
        return attended
