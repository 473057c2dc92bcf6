"""Multi-head and grouped-query attention over the paged KV cache."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from livepath.checkpoint import ShardRange
from livepath.layers.loader import Loader
from livepath.layers.mixer import ForwardContext, LayerInfo, TokenMixer
from livepath.layers.norm import RmsNorm
from livepath.ops import Linear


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
    has_rope: bool = True
    is_gated: bool = False  # q_proj also gives each head a gate for its output


class Attention(TokenMixer):
    """Grouped-query attention with rotary positions, over the paged cache."""

    def __init__(self, loader: Loader, spec: AttentionSpec, info: LayerInfo) -> None:
        self._ops = loader.ops
        self._spec = spec
        self._info = info
        queries, keys = (own.scaled(spec.head_dim) for own in loader.local_heads(spec.heads, spec.kv_heads))
        self._widths = [queries.size, keys.size, keys.size]
        self._qkv_proj = self._load_qkv_proj(loader, queries, keys)
        self._qk_norms = [
            spec.head_norm(loader.at(name), spec.head_dim) for name in ("q_norm", "k_norm") if spec.head_norm
        ]
        self.o_proj = loader.row_parallel_linear("o_proj", spec.hidden, queries, spec.output_bias)

    def _load_qkv_proj(self, loader: Loader, queries: ShardRange, keys: ShardRange) -> Linear:
        """Fuses the projections into one matrix, whose outputs are any gates, then q, k and v."""
        spec = self._spec
        outputs = {"q_proj": queries.scaled(1 + spec.is_gated), "k_proj": keys, "v_proj": keys}
        if not spec.is_gated:
            return loader.linear(outputs, spec.hidden, spec.qkv_bias)
        # q_proj holds each head's query and then its gate. This puts all the gates before all the queries.
        order = np.arange(2 * queries.size).reshape(-1, 2, spec.head_dim).swapaxes(0, 1)[::-1].flatten()
        both, *others = loader.matrices(outputs, spec.hidden)
        bias = loader.bias(outputs) if spec.qkv_bias else None
        fused = self._ops.linear(
            [both[order], *others], None if bias is None else torch.cat([bias[order], bias[len(order) :]])
        )
        return loader.adapted(fused, outputs, spec.hidden, order)

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        spec, batch, cache = self._spec, context.batch, context.caches.attention[self._info.cache_index]
        metadata = context.attention_metadata.get(self._info.kind, batch.attention_metadata)

        def attend(queries: Tensor, keys: Tensor, values: Tensor, out: Tensor) -> None:
            cache.store(keys, values, batch.attention_metadata)
            cache.attend(queries, metadata, spec.scale, out, spec.window)

        gates, queries, keys, values = self._project(x, context)
        attended = self._ops.empty(*queries.shape)
        # A piecewise graph is cut here, and runs attention from Python between its segments.
        batch.capturer.break_point(attend, queries, keys, values, attended)
        if spec.is_gated:
            self._ops.gate(attended, gates, "sigmoid")
        return attended

    def store_kv(self, x: Tensor, context: ForwardContext) -> None:
        """Writes the tokens' keys and values to the cache, without attending."""
        _, _, keys, values = self._project(x, context)
        context.caches.attention[self._info.cache_index].store(keys, values, context.batch.attention_metadata)

    def _project(self, x: Tensor, context: ForwardContext) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the gates (if the layer has any), queries, keys and values, after the norms and RoPE."""
        projected, gate_width = self._qkv_proj(x), self._widths[0] * self._spec.is_gated
        queries, keys, values = projected[:, gate_width:].split(self._widths, 1)
        for norm, part in zip(self._qk_norms, (queries, keys), strict=False):
            norm(part, part)
        if self._spec.has_rope:
            cos_sin = context.cos_sin(self._info.rotary)
            rotated = projected[:, gate_width : -values.shape[1]].unflatten(1, (-1, self._spec.head_dim))
            self._ops.apply_rope(rotated[..., : cos_sin.shape[1]], cos_sin)
        return projected[:, : queries.shape[1]], queries, keys, values
