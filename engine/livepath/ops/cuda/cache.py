"""The KV cache on the GPU, and the tiling of its attention kernel."""

import torch
from torch import Tensor

from livepath.ops.cache import BLOCK_TOKENS, AttentionMetadata, CacheShape, LayerCache
from livepath.ops.cuda.device import Device
from livepath.ops.cuda.kernels import attention
from livepath.ops.cuda.tiles import MIN_DOT_SIZE, ceil_div, next_power_of_two, triton_type, with_stride

_EVERY_POSITION = 1 << 30
# A tile of queries, keys or values. Five of them fit the shared memory of any GPU since Ampere.
_TILE_BYTES = 16 << 10
_MAX_TILE = 64
_MAX_FLOAT32_TILE = 32  # with no tensor cores, a longer one spills its registers
_MAX_SPLITS, _SHORTEST_SPLIT = 32, 128


class CudaLayerCache(LayerCache):
    def __init__(self, device: Device, shape: CacheShape, keys: Tensor, values: Tensor) -> None:
        self._device = device
        self._shape = shape
        self._keys, self._values = keys, values

    def store(self, keys: Tensor, values: Tensor, tokens: AttentionMetadata) -> None:
        (rows, width), growth = keys.shape, self._device.tile_growth
        tile_rows, columns = 4 * growth, min(next_power_of_two(width), 256 * growth)
        self._device.launch(
            attention.store,
            (ceil_div(rows, tile_rows), ceil_div(width, columns)),
            *with_stride(keys),
            *with_stride(values),
            self._keys,
            self._values,
            tokens.positions,
            tokens.sequences,
            *with_stride(tokens.block_tables),
            rows,
            WIDTH=width,
            HAS_VALUES=self._shape.latent_dim is None,
            TOKENS=tile_rows,
            COLUMNS=columns,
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
        device, shape, rows = self._device, self._shape, queries.shape[0]
        heads, value_dim = queries.shape[1] // shape.head_dim, shape.latent_dim or shape.head_dim
        group, dims = heads // shape.kv_heads, next_power_of_two(value_dim, MIN_DOT_SIZE)
        longest = _MAX_FLOAT32_TILE if queries.dtype == torch.float32 else _MAX_TILE
        span = max(MIN_DOT_SIZE, min(_TILE_BYTES // (dims * queries.element_size()), longest))
        span *= device.tile_growth if rows > _MAX_TILE else 1
        tile_heads = min(next_power_of_two(group), span)
        tile_tokens = min(span, next_power_of_two(rows * tile_heads, MIN_DOT_SIZE)) // tile_heads
        head_tiles = shape.kv_heads * ceil_div(group, tile_heads)
        # With few tokens, only dividing each one's positions can keep the whole GPU busy.
        splits = min(next_power_of_two(device.programs // (rows * head_tiles)), _MAX_SPLITS)
        parts = log_totals = out
        if splits > 1:
            parts = out.new_empty((rows, heads * splits * value_dim), dtype=torch.float32)
            log_totals = parts.new_empty(rows, heads * splits)
        device.launch(
            attention.attend,
            (rows, head_tiles, splits),
            *with_stride(queries),
            self._keys,
            self._values,
            *with_stride(parts),
            log_totals,
            tokens.positions,
            tokens.window_ends,
            tokens.sequences,
            *with_stride(tokens.block_tables),
            rows,
            min(window or _EVERY_POSITION, _EVERY_POSITION),
            float(scale),
            queries if sinks is None else sinks,
            KV_HEADS=shape.kv_heads,
            GROUP=group,
            KEY_DIM=shape.head_dim,
            VALUE_DIM=value_dim,
            IS_LATENT=shape.latent_dim is not None,
            IS_SPLIT=splits > 1,
            SHORTEST_SPLIT=_SHORTEST_SPLIT,
            DOT=triton_type(device.dot_type(queries.dtype)),
            TOKENS=tile_tokens,
            HEADS=tile_heads,
            SPAN=span,
            DIMS=dims,
            EXTRA=next_power_of_two(shape.head_dim - value_dim, MIN_DOT_SIZE),
            HAS_SINKS=sinks is not None,
            num_stages=2 if span * dims * queries.element_size() <= _TILE_BYTES else 1,
        )
        if splits > 1:
            device.launch(
                attention.merge,
                (rows, heads),
                parts,
                log_totals,
                *with_stride(out),
                VALUE_DIM=value_dim,
                SPLITS=splits,
                DIMS=dims,
            )


def reserve_cache(device: Device, shape: CacheShape, blocks: int, dtype: torch.dtype) -> list[LayerCache]:
    vectors, width = 1 if shape.latent_dim else 2, shape.kv_heads * shape.head_dim
    layers = (device.zeros(vectors, blocks * BLOCK_TOKENS, width, dtype=dtype) for _ in range(shape.layers))
    return [CudaLayerCache(device, shape, layer[0], layer[-1]) for layer in layers]
