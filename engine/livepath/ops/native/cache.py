"""The KV cache, in the layout that the attention kernel multiplies by directly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.errors import ModelError
from livepath.ops.native.memory import reserve
from livepath.ops.native.stream import Stream
from livepath.ops.vocabulary import CacheShape, LayerCache, TokenMap


class NativeLayerCache(LayerCache):
    def __init__(self, stream: Stream, blocks: NDArray[np.uint8], head_dim: int, is_quantized: bool) -> None:
        self._stream = stream
        self._blocks = blocks
        self._head_dim = head_dim
        self._is_quantized = is_quantized

    def store(self, keys: Tensor, values: Tensor, tokens: TokenMap) -> None:
        stream = self._stream
        stream.launch(
            _native.store_kv(
                stream.array(keys), stream.array(values), self._blocks, self._is_quantized, *_arrays(tokens)
            )
        )

    def attend(self, queries: Tensor, tokens: TokenMap, scale: float, out: Tensor) -> None:
        stream = self._stream
        stream.launch(
            _native.attend(
                stream.array(queries),
                self._blocks,
                self._is_quantized,
                *_arrays(tokens),
                self._head_dim,
                scale,
                stream.array(out),
            )
        )


def _arrays(tokens: TokenMap) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    return tokens.positions.numpy(), tokens.sequences.numpy(), tokens.block_tables.numpy()


def block_bytes(shape: CacheShape, is_quantized: bool) -> int:
    if shape.head_dim > _native.MAX_HEAD_DIM:
        raise ModelError(
            f"The native kernels take heads of up to {_native.MAX_HEAD_DIM} dimensions, "
            f"and this model's have {shape.head_dim}. Use --dtype float32."
        )
    return shape.layers * shape.kv_heads * _native.kv_block_bytes(shape.head_dim, is_quantized)


def reserve_cache(stream: Stream, shape: CacheShape, blocks: int, is_quantized: bool) -> list[LayerCache]:
    # Groups of blocks come first, so that low block numbers touch only the start of the memory.
    groups = -(-blocks // _native.BLOCK_GROUP)
    memory = reserve(groups * _native.BLOCK_GROUP * block_bytes(shape, is_quantized))
    layers = memory.reshape(groups, shape.layers, shape.kv_heads, _native.BLOCK_GROUP, -1)
    return [
        NativeLayerCache(stream, layers[:, layer], shape.head_dim, is_quantized)
        for layer in range(shape.layers)
    ]
