"""Multi-head and grouped-query attention over the paged KV cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from livepath.checkpoint import ShardRange
from livepath.layers.loader import Loader
from livepath.layers.mixer import ForwardContext, LayerInfo, TokenMixer
from livepath.layers.norm import RmsNorm
from livepath.ops import AttentionMetadata, LayerCache, Linear


class QueryGain(NamedTuple):
    """Queries are multiplied by `1 + strength * ln(1 + position // period)`, which sharpens long contexts."""

    strength: float
    period: int


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    scale: float
    qkv_bias: bool
    output_bias: bool
    window: int | None
    head_norm: Callable[[Loader, int], RmsNorm] | None = None  # loads the norm of each query and key head
    value_norm_epsilon: float | None = None  # value heads are normalised too, with no gain
    has_rope: bool = True
    query_gain: QueryGain | None = None
    is_gated: bool = False  # q_proj also gives each head a gate for its output
    has_sinks: bool = False
    values_from_keys: bool = False  # there is no v_proj, and k_proj gives the values too
    shares_kv: bool = False  # it has only queries, and reads the cache that an earlier layer wrote


class Attention(TokenMixer):
    """Grouped-query attention with rotary positions, over the paged cache."""

    def __init__(self, loader: Loader, spec: AttentionSpec, info: LayerInfo) -> None:
        self._ops = loader.ops
        self._spec = spec
        self._info = info
        self.writes_cache = not spec.shares_kv
        heads, kv_heads = loader.local_heads(spec.heads, spec.kv_heads)
        queries, keys = heads.scaled(spec.head_dim), kv_heads.scaled(spec.head_dim)
        others = [] if spec.shares_kv else ["k_proj"] if spec.values_from_keys else ["k_proj", "v_proj"]
        self._query_width, self._key_width = queries.size, keys.size * self.writes_cache
        self._qkv_proj = self._load_qkv_proj(loader, queries, dict.fromkeys(others, keys))
        normed = ("q_norm", "k_norm")[: 1 + self.writes_cache]
        self._qk_norms = [spec.head_norm(loader.at(name), spec.head_dim) for name in normed if spec.head_norm]
        self._value_norm = self._sinks = None
        if spec.value_norm_epsilon is not None and self.writes_cache:
            self._value_norm = RmsNorm(
                loader, spec.head_dim, spec.value_norm_epsilon, gain=torch.ones(spec.head_dim)
            )
        if spec.has_sinks:
            self._sinks = loader.ops.constant(loader.floats("sinks", spec.heads)[heads.indices])
        self.o_proj = loader.row_parallel_linear("o_proj", spec.hidden, queries, spec.output_bias)

    def _load_qkv_proj(self, loader: Loader, queries: ShardRange, others: dict[str, ShardRange]) -> Linear:
        """Fuses the projections into one matrix, whose outputs are any gates, then q, k and v."""
        spec = self._spec
        outputs = {"q_proj": queries.scaled(1 + spec.is_gated), **others}
        if not spec.is_gated:
            return loader.linear(outputs, spec.hidden, spec.qkv_bias)
        # q_proj holds each head's query and then its gate. This puts all the gates before all the queries.
        order = np.arange(2 * queries.size).reshape(-1, 2, spec.head_dim).swapaxes(0, 1)[::-1].flatten()
        both, *rest = loader.matrices(outputs, spec.hidden)
        bias = loader.bias(outputs) if spec.qkv_bias else None
        fused = self._ops.linear(
            [both[order], *rest], None if bias is None else torch.cat([bias[order], bias[len(order) :]])
        )
        return loader.adapted(fused, outputs, spec.hidden, order)

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        spec, (cache, causal) = self._spec, self._cache(context)
        metadata = context.attention_metadata.get(self._info.kind, causal)

        def attend(queries: Tensor, out: Tensor, *keys_and_values: Tensor) -> None:
            if keys_and_values:
                cache.store(keys_and_values[0], keys_and_values[1], causal)
            cache.attend(queries, metadata, spec.scale, out, spec.window, self._sinks)

        gates, queries, keys, values = self._project(x, context)
        attended = self._ops.empty(*queries.shape)
        # A piecewise graph is cut here, and runs attention from Python between its segments.
        context.batch.capturer.break_point(attend, queries, attended, *(keys, values) * self.writes_cache)
        if spec.is_gated:
            self._ops.gate(attended, gates, "sigmoid")
        return attended

    def store_kv(self, x: Tensor, context: ForwardContext) -> None:
        """Writes the tokens' keys and values to the cache, without attending."""
        (_, _, keys, values), (cache, causal) = self._project(x, context), self._cache(context)
        cache.store(keys, values, causal)

    def _cache(self, context: ForwardContext) -> tuple[LayerCache, AttentionMetadata]:
        """A sliding layer has a cache of another kind, with block tables of its own."""
        if self._spec.window is None:
            return context.caches.attention[self._info.cache_index], context.batch.attention_metadata
        return context.caches.sliding[self._info.cache_index], context.batch.window_metadata

    def _project(self, x: Tensor, context: ForwardContext) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the gates, queries, keys and values, after the norms and RoPE. Some may have no width."""
        spec, projected = self._spec, self._qkv_proj(x)
        first_query = self._query_width * spec.is_gated
        first_key = first_query + self._query_width
        first_value = first_key + self._key_width
        gates, queries = projected[:, :first_query], projected[:, first_query:first_key]
        keys, values = projected[:, first_key:first_value], projected[:, first_value:]
        if self._value_norm:
            values = self._value_norm(keys if spec.values_from_keys else values)
        for norm, part in zip(self._qk_norms, (queries, keys), strict=False):
            norm(part, part)
        if spec.has_rope:
            cos_sin = context.cos_sin(self._info.rotary)
            rotated = projected[:, first_query:first_value].unflatten(1, (-1, spec.head_dim))
            self._ops.apply_rope(rotated[..., : cos_sin.shape[1]], cos_sin)
        if spec.query_gain:
            self._ops.scale_by_position(queries, context.batch.attention_metadata.positions, *spec.query_gain)
        return gates, queries, keys, values
