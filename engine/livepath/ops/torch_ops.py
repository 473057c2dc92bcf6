"""The ops in plain torch: the reference for the native kernels, and the path for other dtypes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livepath.checkpoint import Weight, as_floats
from livepath.ops.vocabulary import (
    BLOCK_TOKENS,
    PADDING,
    CacheShape,
    Draws,
    Experts,
    LayerCache,
    Linear,
    Ops,
    Routing,
    TokenMap,
)


class TorchLinear(Linear):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = bias

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        return functional.linear(x, self._weight, self._bias) * scale

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        residual += self(x, scale)

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        return self._weight[token_ids] * scale


class TorchExperts(Experts):
    def __init__(self, gated: list[Callable[[Tensor], Tensor]], down: list[Linear]) -> None:
        self._gated = gated
        self._down = down

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        outputs = x.new_empty(*routing.experts.shape, residual.shape[1])
        for expert in routing.experts.unique().tolist():
            rows, ranks = torch.where(routing.experts == expert)
            outputs[rows, ranks] = self._down[expert](self._gated[expert](x[rows]))
        residual += (outputs * routing.weights[..., None]).sum(1) * scale


class TorchLayerCache(LayerCache):
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self._keys = keys  # [blocks * BLOCK_TOKENS, kv_heads, head_dim]
        self._values = values

    def store(self, keys: Tensor, values: Tensor, tokens: TokenMap) -> None:
        for table, rows in _sequences(tokens):
            slots = _slots(table, tokens.positions[rows])
            self._keys[slots] = keys[rows].view(-1, *self._keys.shape[1:])
            self._values[slots] = values[rows].view(-1, *self._values.shape[1:])

    def attend(self, queries: Tensor, tokens: TokenMap, scale: float, out: Tensor) -> None:
        for table, rows in _sequences(tokens):
            positions = tokens.positions[rows]
            history = torch.arange(int(positions.max()) + 1)
            slots = _slots(table, history)
            heads = queries[rows].unflatten(1, (-1, self._keys.shape[-1]))
            attended = functional.scaled_dot_product_attention(
                heads.transpose(0, 1)[None],
                self._keys[slots].transpose(0, 1)[None],
                self._values[slots].transpose(0, 1)[None],
                attn_mask=(history <= positions[:, None]).to(queries.device),
                scale=scale,
                enable_gqa=True,
            )
            out[rows] = attended[0].transpose(0, 1).flatten(1)


def _sequences(tokens: TokenMap) -> Iterator[tuple[Tensor, slice]]:
    """Each sequence's block table, and its rows in the step."""
    start = 0
    for sequence, members in groupby(tokens.sequences.tolist()):
        end = start + len(list(members))
        if sequence != PADDING:
            yield tokens.block_tables[sequence], slice(start, end)
        start = end


def _slots(table: Tensor, positions: Tensor) -> Tensor:
    return table[positions // BLOCK_TOKENS].long() * BLOCK_TOKENS + positions % BLOCK_TOKENS


class TorchOps(Ops):
    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype = dtype
        self._device = device
        self.recorder = None
        self.weight_bytes = Counter()

    @property
    def description(self) -> str:
        return f"torch, {str(self._dtype).removeprefix('torch.')} on {self._device}"

    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        weight = torch.cat([as_floats(part, self._dtype).to(self._device) for part in parts])
        self.weight_bytes[str(self._dtype).removeprefix("torch.")] += weight.nbytes
        return TorchLinear(weight, None if bias is None else bias.to(weight))

    def silu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        both = self.linear([gate, up], bias)

        def gated(x: Tensor) -> Tensor:
            gates, values = both(x).chunk(2, dim=1)
            return functional.silu(gates) * values

        return gated

    def experts(self, gate: Weight, up: Weight, down: Weight, count: int) -> Experts:
        gates, ups, downs = (as_floats(weight, self._dtype).chunk(count) for weight in (gate, up, down))
        return TorchExperts(list(map(self.silu_gated, gates, ups)), [self.linear([each]) for each in downs])

    def route(self, logits: Tensor, count: int) -> Routing:
        ordered, experts = logits.float().sort(dim=1, descending=True, stable=True)
        return Routing(experts[:, :count].int(), ordered[:, :count].softmax(1).to(self._dtype))

    def constant(self, values: Tensor) -> Tensor:
        return values.to(self._device, torch.float32)

    def cache_block_bytes(self, shape: CacheShape) -> int:
        return 2 * shape.layers * BLOCK_TOKENS * shape.kv_heads * shape.head_dim * self._dtype.itemsize

    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        def reserve() -> Tensor:
            rows = self.empty(blocks * BLOCK_TOKENS, shape.kv_heads * shape.head_dim)
            return rows.view(-1, shape.kv_heads, shape.head_dim)

        return [TorchLayerCache(reserve(), reserve()) for _ in range(shape.layers)]

    def empty(self, rows: int, width: int) -> Tensor:
        return torch.empty(rows, width, dtype=self._dtype, device=self._device)

    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        return x[list(rows)]

    def rms_norm(self, x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
        return functional.rms_norm(x.float(), gain.shape, gain, epsilon).to(self._dtype)

    def rotary_angles(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        angles = positions.to(frequencies)[:, None] * frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=1) * scale

    def rotate(self, heads: Tensor, cos_sin: Tensor) -> None:
        cos, sin = cos_sin[:, None].chunk(2, dim=2)
        low, high = heads.unflatten(1, (-1, cos_sin.shape[1])).chunk(2, dim=2)
        heads.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin], dim=2).flatten(1))

    def sample(self, logits: Tensor, draws: Draws) -> list[int]:
        return [_sample_row(row, draws, index) for index, row in enumerate(logits.float().cpu())]


def _sample_row(logits: Tensor, draws: Draws, row: int) -> int:
    top = float(logits.max())
    if not math.isfinite(top):
        return -1
    if draws.temperature[row] == 0:
        return int(logits.argmax())
    weights = ((logits.double() - top) / float(draws.temperature[row])).exp()
    weights[weights < float(draws.min_p[row])] = 0
    if 0 < draws.top_k[row] < len(logits):
        weights[logits < logits.topk(int(draws.top_k[row])).values[-1]] = 0
    if draws.top_p[row] < 1:
        ordered, order = logits.sort(descending=True)
        held = weights[order].cumsum(0)
        weights[logits < ordered[int((held < float(draws.top_p[row]) * held[-1]).sum())]] = 0
    # An exponential race: each token wins in proportion to its weight.
    delays = -np.log1p(-_uniform(int(draws.keys[row]), len(logits)))
    return int((weights.numpy() / delays).argmax())


def _uniform(key: int, count: int) -> NDArray[np.float64]:
    bits = np.arange(count, dtype=np.uint32)
    for word in (key & 0xFFFFFFFF, key >> 32):
        bits ^= np.uint32(word)
        # MurmurHash3's finaliser.
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return ((bits >> 1).astype(np.float64) + 0.5) / 2.0**31
