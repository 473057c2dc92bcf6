"""Multi-head latent attention (MLA), which caches one low-rank vector for each token.

The heads' keys and values are never expanded. Each head's key matrix is applied to its query instead, and its
value matrix to the attended latent. This is known as weight absorption, and prefill uses it as well as
decode.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from livepath.checkpoint import ShardRange, Weight, as_floats
from livepath.layers.loader import Loader
from livepath.layers.mixer import ForwardContext, LayerInfo, TokenMixer
from livepath.layers.norm import RmsNorm


@dataclass(frozen=True, kw_only=True)
class LatentSpec:
    hidden: int
    heads: int
    query_rank: int | None
    rank: int
    nope_dim: int  # the part of a query that RoPE does not rotate
    rotary_dim: int
    value_dim: int
    scale: float
    epsilon: float  # of the latents' norms
    bias: bool
    interleaved: bool


class LatentAttention(TokenMixer):
    def __init__(self, loader: Loader, spec: LatentSpec, info: LayerInfo) -> None:
        self._ops = loader.ops
        self._spec = spec
        self._info = info
        heads, _ = loader.local_heads(spec.heads, spec.heads)  # every rank caches the whole latent
        self._heads = heads.size
        self._q_proj = _load_queries(loader, spec, heads)
        self._kv_a_proj = loader.linear(
            {"kv_a_proj_with_mqa": spec.rank + spec.rotary_dim}, spec.hidden, spec.bias
        )
        self._kv_a_layernorm = RmsNorm(loader.at("kv_a_layernorm"), spec.rank, spec.epsilon)
        self._to_latent, self._from_latent = (
            loader.ops.head_linear(weight, heads.size) for weight in _head_matrices(loader, spec, heads)
        )
        self.o_proj = loader.row_parallel_linear(
            "o_proj", spec.hidden, heads.scaled(spec.value_dim), spec.bias
        )

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        ops, spec, batch = self._ops, self._spec, context.batch
        cache, cos_sin = context.caches.attention[self._info.cache_index], context.cos_sin(self._info.rotary)

        def attend(queries: Tensor, keys: Tensor, out: Tensor) -> None:
            cache.store(keys, keys[:, : spec.rank], batch.attention_metadata)
            cache.attend(queries, batch.attention_metadata, spec.scale, out)

        def per_head(rows: Tensor) -> Tensor:
            return rows.view(rows.shape[0], self._heads, -1)

        keys = self._kv_a_proj(x)
        self._kv_a_layernorm(keys[:, : spec.rank], keys[:, : spec.rank])
        ops.apply_rope(keys[:, spec.rank :], cos_sin, spec.interleaved)

        nope, rotated = per_head(self._q_proj(x)).split([spec.nope_dim, spec.rotary_dim], 2)
        ops.apply_rope(rotated, cos_sin, spec.interleaved)
        queries, attended, values = (
            ops.empty(x.shape[0], self._heads * width) for width in (keys.shape[1], spec.rank, spec.value_dim)
        )
        self._to_latent(nope, per_head(queries)[..., : spec.rank])
        ops.copy(rotated, per_head(queries)[..., spec.rank :])
        batch.capturer.break_point(attend, queries, keys, attended)
        self._from_latent(per_head(attended), per_head(values))
        return values


def _load_queries(loader: Loader, spec: LatentSpec, heads: ShardRange) -> Callable[[Tensor], Tensor]:
    width = heads.scaled(spec.nope_dim + spec.rotary_dim)
    if spec.query_rank is None:
        return loader.linear({"q_proj": width}, spec.hidden)
    q_a_proj = loader.linear({"q_a_proj": spec.query_rank}, spec.hidden, spec.bias)
    norm = RmsNorm(loader.at("q_a_layernorm"), spec.query_rank, spec.epsilon)
    q_b_proj = loader.linear({"q_b_proj": width}, spec.query_rank)
    return lambda x: q_b_proj(norm(q_a_proj(x)))


def _head_matrices(loader: Loader, spec: LatentSpec, heads: ShardRange) -> tuple[Weight, Weight]:
    """Loads each head's matrices from query to latent and from latent to value.

    GGUF stores these two directly. Safetensors files have them joined, as kv_b_proj.
    """
    if loader.has("k_b_proj"):
        return (
            loader.matrix("k_b_proj", heads, spec.rank, spec.nope_dim),
            loader.matrix("v_b_proj", heads, spec.value_dim, spec.rank),
        )
    both = loader.matrix("kv_b_proj", heads.scaled(spec.nope_dim + spec.value_dim), spec.rank)
    key_rows, value_rows = np.split(np.arange(len(both)).reshape(heads.size, -1), [spec.nope_dim], 1)
    keys = as_floats(both[key_rows.flatten()], torch.float32).unflatten(0, (heads.size, -1))
    return keys.mT.reshape(-1, spec.nope_dim), both[value_rows.flatten()]
