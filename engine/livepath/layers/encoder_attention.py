import numpy as np
from torch import Tensor

from livepath.cache import blocks_for
from livepath.ops import AttentionMetadata, CacheShape, Ops


class EncoderAttention:
    """Each of `rows` tokens attends to them all. Layers share it, since nothing outlasts a call."""

    def __init__(self, ops: Ops, heads: int, head_dim: int, rows: int) -> None:
        self._ops = ops
        self._scale = head_dim**-0.5
        (self._cache,) = ops.cache(CacheShape(1, heads, head_dim), blocks_for(rows))
        table = ops.indices([np.arange(blocks_for(rows))])
        sequences = ops.indices(np.zeros(rows))
        self._positions_in_order = AttentionMetadata(ops.indices(np.arange(rows)), sequences, table)
        # A query sees as far as its own position, so each is put at the last.
        self._bidirectional = AttentionMetadata(sequences + rows - 1, sequences, table)

    def __call__(self, projected: Tensor) -> Tensor:
        """A row is a token's queries, keys and values."""
        queries, keys, values = projected.chunk(3, 1)
        attended = self._ops.empty(*queries.shape)
        self._cache.store(keys, values, self._positions_in_order)
        self._cache.attend(queries, self._bidirectional, self._scale, attended)
        return attended
