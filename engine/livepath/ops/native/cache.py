"""The native back end's KV cache, in the layout that its attention kernel reads directly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.errors import ModelError, SettingsError
from livepath.ops.cache import AttentionMetadata, CacheShape, LayerCache
from livepath.ops.native.memory import reserve
from livepath.ops.native.stream import Stream

_EVERY_POSITION = 2**31 - 1
FASTER_ON_INT16 = ("avx512_vnni", "avx_vnni", "avx2")


class NativeLayerCache(LayerCache):
    def __init__(
        self, stream: Stream, blocks: NDArray[np.uint8], shape: CacheShape, format: _native.KvFormat
    ) -> None:
        self._stream = stream
        self._blocks = blocks
        self._shape = shape
        self._format = format

    def block_memory(self, block: int) -> NDArray[np.uint8]:
        """A view of one block, with a row for each head."""
        group, within = divmod(block, _native.BLOCK_GROUP)
        return self._blocks[group, :, within]

    def store(self, keys: Tensor, values: Tensor, tokens: AttentionMetadata) -> None:
        stream = self._stream
        stream.launch(
            _native.store_kv(
                stream.array(keys), stream.array(values), self._blocks, self._format, *_arrays(tokens)
            )
        )

    def attend(
        self,
        queries: Tensor,
        tokens: AttentionMetadata,
        scale: float,
        out: Tensor,
        window: int | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        stream, shape = self._stream, self._shape
        stream.launch(
            _native.attend(
                stream.array(queries),
                self._blocks,
                self._format,
                *_arrays(tokens),
                tokens.window_ends.numpy(),
                shape.head_dim,
                shape.latent_dim or shape.head_dim,
                min(window or _EVERY_POSITION, _EVERY_POSITION),
                scale,
                None if sinks is None else sinks.numpy(),
                stream.array(out),
            )
        )


def _arrays(tokens: AttentionMetadata) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    return tokens.positions.numpy(), tokens.sequences.numpy(), tokens.block_tables.numpy()


def cache_format(dtype: str, instruction_set: str) -> _native.KvFormat:
    """Resolves `--kv-cache-dtype`. Both 16-bit formats have the same size."""
    if dtype == "q8_0":
        return _native.KvFormat.Q8
    is_int16 = dtype == "auto" and instruction_set in FASTER_ON_INT16
    return _native.KvFormat.INT16 if is_int16 else _native.KvFormat.BF16


def _format_for(shape: CacheShape, format: _native.KvFormat) -> _native.KvFormat:
    if not shape.latent_dim:
        return format
    if format == _native.KvFormat.Q8:
        raise SettingsError("--kv-cache-dtype q8_0 does not apply to latent attention, whose cache is small.")
    return _native.KvFormat.LATENT


def block_bytes(shape: CacheShape, format: _native.KvFormat) -> int:
    widest = _native.MAX_LATENT_DIM if shape.latent_dim else _native.MAX_HEAD_DIM
    if shape.head_dim > widest:
        raise ModelError(
            f"The native kernels take heads of up to {widest} dimensions, "
            f"and this model's have {shape.head_dim}. Use --dtype float32."
        )
    head_bytes = _native.kv_block_bytes(shape.head_dim, _format_for(shape, format))
    return shape.layers * shape.kv_heads * head_bytes


def reserve_cache(
    stream: Stream, shape: CacheShape, blocks: int, format: _native.KvFormat
) -> list[LayerCache]:
    # Groups of blocks come first, so that low block numbers touch only the start of the memory.
    groups = -(-blocks // _native.BLOCK_GROUP)
    memory = reserve(groups * _native.BLOCK_GROUP * block_bytes(shape, format))
    layers = memory.reshape(groups, shape.layers, shape.kv_heads, _native.BLOCK_GROUP, -1)
    format = _format_for(shape, format)
    return [NativeLayerCache(stream, layers[:, layer], shape, format) for layer in range(shape.layers)]
