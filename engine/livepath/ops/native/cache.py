"""The bf16 KV cache, in the layout that the attention kernel multiplies by directly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.errors import ModelError
from livepath.ops.native.memory import reserve
from livepath.ops.native.stream import Stream
from livepath.ops.vocabulary import BLOCK_TOKENS, CacheShape, LayerCache, TokenMap


class NativeLayerCache(LayerCache):
    def __init__(self, stream: Stream, blocks: NDArray[np.uint16], head_dim: int) -> None:
        self._stream = stream
        self._blocks = blocks
        self._head_dim = head_dim

    def store(self, keys: Tensor, values: Tensor, tokens: TokenMap) -> None:
        stream = self._stream
        stream.launch(
            _native.store_kv(stream.array(keys), stream.array(values), self._blocks, *_arrays(tokens))
        )

    def attend(self, queries: Tensor, tokens: TokenMap, scale: float, out: Tensor) -> None:
        stream = self._stream
        stream.launch(
            _native.attend(
                stream.array(queries),
                self._blocks,
                *_arrays(tokens),
                self._head_dim,
                scale,
                stream.array(out),
            )
        )


def _arrays(tokens: TokenMap) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    return tokens.positions.numpy(), tokens.sequences.numpy(), tokens.block_tables.numpy()


def block_bytes(shape: CacheShape) -> int:
    if shape.head_dim > _native.MAX_HEAD_DIM:
        raise ModelError(
            f"The native kernels take heads of up to {_native.MAX_HEAD_DIM} dimensions, "
            f"and this model's have {shape.head_dim}. Use --dtype float32."
        )
    padded_dim = shape.head_dim + -shape.head_dim % _native.PANEL
    return shape.layers * shape.kv_heads * 2 * BLOCK_TOKENS * padded_dim * 2


def reserve_cache(stream: Stream, shape: CacheShape, blocks: int) -> list[LayerCache]:
    # Groups of blocks come first, so that low block numbers touch only the start of the memory.
    groups = -(-blocks // _native.BLOCK_GROUP)
    memory = reserve(groups * _native.BLOCK_GROUP * block_bytes(shape)).view(np.uint16)
    layers = memory.reshape(groups, shape.layers, shape.kv_heads, _native.BLOCK_GROUP, -1)
    return [NativeLayerCache(stream, layers[:, layer], shape.head_dim) for layer in range(shape.layers)]
