import numpy as np
from torch import Tensor

from livepath.cache import blocks_for
from livepath.ops import AttentionMetadata, CacheShape, Ops


class EncoderAttention:
    """Bidirectional attention over `rows` tokens. An encoder's layers share one, and its scratch cache."""

    def __init__(self, ops: Ops, heads: int, head_dim: int, rows: int) -> None:
        self._ops = ops
        self._scale = head_dim**-0.5
        (self._cache,) = ops.cache(CacheShape(1, heads, head_dim), blocks_for(rows))
        table = ops.indices([np.arange(blocks_for(rows))])
        sequences = ops.indices(np.zeros(rows))
        self._positions_in_order = AttentionMetadata(ops.indices(np.arange(rows)), sequences, table)
        # The kernel is causal, so giving every query the last position makes it bidirectional.
        self._bidirectional = AttentionMetadata(sequences + rows - 1, sequences, table)

    def __call__(self, projected: Tensor) -> Tensor:
        """Attends, given each token's query, key and value side by side."""
        queries, keys, values = projected.chunk(3, 1)
        attended = self._ops.empty(*queries.shape)
        self._cache.store(keys, values, self._positions_in_order)
        self._cache.attend(queries, self._bidirectional, self._scale, attended)
        return attended
