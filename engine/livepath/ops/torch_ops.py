"""The ops in plain torch: the reference for the native kernels, and the path for other dtypes."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livepath.checkpoint import MatrixSpec, Weight, as_floats
from livepath.ops.base import (
    SOFTMAX_ROUTER,
    Activation,
    ClampedSwiglu,
    ExpertActivation,
    ExpertOptions,
    ExpertSlots,
    ExpertSpecs,
    HeadLinear,
    Linear,
    LowRankOp,
    LowRankUpdate,
    Ops,
    RouterSpec,
    Routing,
    SamplingBatch,
)
from livepath.ops.cache import (
    BLOCK_TOKENS,
    NO_SLOT,
    CacheShape,
    ConvolutionShape,
    LayerCache,
    LayerState,
    StateShape,
)
from livepath.ops.torch_cache import TorchLayerCache
from livepath.ops.torch_state import TorchConvolutionState, TorchDeltaState

_ACTIVATIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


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


class TorchExpertSlots(ExpertSlots):
    def __init__(self, gated: Tensor, down: Tensor) -> None:
        self._gated = gated
        self._down = down

    def commit(self) -> None:
        self._gated.zero_()
        self._down.zero_()

    def fill(self, experts: Mapping[int, Sequence[Weight]]) -> None:
        for slot, matrices in experts.items():
            for target, weight in zip((*self._gated[slot].chunk(2), self._down[slot]), matrices, strict=True):
                target.copy_(as_floats(weight, target.dtype))

    def multiply(
        self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor, options: ExpertOptions
    ) -> None:
        for expert in experts.unique().tolist():
            if (slot := int(slots[expert])) != NO_SLOT:
                rows, ranks = torch.where(experts == expert)
                gate, up, down = [each[expert].to(x) for each in options.biases] or x.new_zeros(3)
                gates, values = functional.linear(x[rows], self._gated[slot]).chunk(2, dim=1)
                hidden = activated(options.activation, gates + gate, values + up)
                output = functional.linear(hidden, self._down[slot]) + down
                outputs.view(*experts.shape, -1)[rows, ranks] = output

    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None:
        residual += (outputs.view(*weights.shape, -1) * weights[..., None]).sum(1) * scale


def activated(activation: ExpertActivation, gates: Tensor, values: Tensor) -> Tensor:
    if not isinstance(activation, ClampedSwiglu):
        return _ACTIVATIONS[activation](gates) * values
    limit, gates = activation.limit, gates.clamp(max=activation.limit)
    return (values.clamp(-limit, limit) + 1) * gates * (gates * activation.alpha).sigmoid()


def _gated(both: Linear, activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    gates, values = both(x).chunk(2, dim=1)
    return activation(gates) * values


class TorchOps(Ops):
    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype = dtype
        self.device = device
        self.recorder = None
        self.weight_bytes = Counter()

    @property
    def description(self) -> str:
        return f"torch, {str(self._dtype).removeprefix('torch.')} on {self.device}"

    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        weight = self._matrix(parts)
        return TorchLinear(weight, None if bias is None else bias.to(weight))

    def _matrix(self, parts: Sequence[Weight]) -> Tensor:
        weight = torch.cat([as_floats(part, self._dtype).to(self.device) for part in parts])
        self.weight_bytes[str(self._dtype).removeprefix("torch.")] += weight.nbytes
        return weight

    def silu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        return partial(_gated, self.linear([gate, up], bias), functional.silu)

    def gelu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        return partial(_gated, self.linear([gate, up], bias), _ACTIVATIONS["gelu_tanh"])

    def head_linear(self, weight: Weight, heads: int) -> HeadLinear:
        matrices = self._matrix([weight]).unflatten(0, (heads, -1))

        def multiply(x: Tensor, out: Tensor) -> None:
            out.copy_(torch.einsum("thi,hoi->tho", x, matrices))

        return multiply

    def low_rank(self, updates: Sequence[LowRankUpdate]) -> LowRankOp:
        placed = [each._replace(a=self._matrix([each.a]), b=self._matrix([each.b])) for each in updates]

        # Every adapter runs on every row, so that the host need not read the rows' adapters.
        def add(out: Tensor, x: Tensor, adapters: Tensor, scale: float) -> None:
            for adapter, first, a, b in placed:
                hidden = functional.linear(x, a).where((adapters == adapter)[:, None], 0)
                out[:, first : first + len(b)] += functional.linear(hidden, b) * scale

        return add

    def expert_slots(self, specs: ExpertSpecs, count: int) -> ExpertSlots:
        width, hidden = specs.gate.outputs, specs.gate.inputs
        gated, down = self.empty(count * 2 * width, hidden), self.empty(count * hidden, width)
        self.weight_bytes[str(self._dtype).removeprefix("torch.")] += gated.nbytes + down.nbytes
        return TorchExpertSlots(gated.view(count, -1, hidden), down.view(count, -1, width))

    def expert_biases(self, specs: ExpertSpecs, gate: Tensor, up: Tensor, down: Tensor) -> list[Tensor]:
        return [self.constant(each) for each in (gate, up, down)]

    def expert_bytes(self, specs: ExpertSpecs) -> int:
        return sum(map(self.matrix_bytes, specs))

    def matrix_bytes(self, spec: MatrixSpec) -> int:
        return spec.outputs * spec.inputs * self._dtype.itemsize

    def route(self, logits: Tensor, count: int, router: RouterSpec = SOFTMAX_ROUTER) -> Routing:
        logits = logits.float()
        scores = logits.sigmoid() if router.is_sigmoid else logits.softmax(1)
        selection_scores = (scores if router.is_sigmoid else logits) + (
            0 if router.bias is None else router.bias
        )
        if router.kept_groups < router.groups:
            groups = selection_scores.unflatten(1, (router.groups, -1))
            top_scores = groups.sort(descending=True).values[..., : 1 + router.is_sigmoid]
            weak = top_scores.sum(2).argsort(descending=True, stable=True)[:, router.kept_groups :]
            groups.scatter_(1, weak[..., None].expand(-1, -1, groups.shape[2]), -math.inf)
        experts = selection_scores.argsort(descending=True, stable=True)[:, :count]
        weights = scores.gather(1, experts)
        if router.renormalizes:
            weights /= weights.sum(1, keepdim=True) + 1e-20
        if router.scales is not None:
            weights *= router.scales.expand_as(scores).gather(1, experts)
        return Routing(experts.int(), weights.to(self._dtype))

    def constant(self, values: Tensor) -> Tensor:
        return values.to(self.device, torch.float32)

    def activations(self, values: Tensor) -> Tensor:
        return self.empty(*values.shape).copy_(values)

    def cache_block_bytes(self, shape: CacheShape) -> int:
        vectors = 1 if shape.latent_dim else 2
        return vectors * shape.layers * BLOCK_TOKENS * shape.kv_heads * shape.head_dim * self._dtype.itemsize

    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        def reserve() -> Tensor:
            rows = self.empty(blocks * BLOCK_TOKENS, shape.kv_heads * shape.head_dim)
            return rows.view(-1, shape.kv_heads, shape.head_dim)

        keys = [reserve() for _ in range(shape.layers)]
        return [
            TorchLayerCache(own, own[..., : shape.latent_dim] if shape.latent_dim else reserve())
            for own in keys
        ]

    def state_slot_bytes(self, shape: StateShape) -> int:
        floats = max(1, shape.taps - 1) * shape.channels
        if not isinstance(shape, ConvolutionShape):
            floats += shape.value_heads * shape.key_dim * shape.value_dim
        return shape.layers * floats * torch.float32.itemsize

    def states(self, shape: StateShape, slots: int) -> list[LayerState[Any]]:
        if isinstance(shape, ConvolutionShape):
            return [TorchConvolutionState(shape, slots, self.device) for _ in range(shape.layers)]
        return [TorchDeltaState(shape, slots, self.device) for _ in range(shape.layers)]

    def empty(self, rows: int, width: int) -> Tensor:
        return torch.empty(rows, width, dtype=self._dtype, device=self.device)

    def zeros(self, rows: int, width: int) -> Tensor:
        return self.empty(rows, width).zero_()

    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        return x[list(rows)]

    def copy(self, x: Tensor, out: Tensor) -> None:
        out.copy_(x)

    def add(self, residual: Tensor, x: Tensor) -> None:
        residual += x

    def scale(self, x: Tensor, factor: Tensor) -> None:
        x *= factor

    def scale_by_position(self, x: Tensor, positions: Tensor, strength: float, period: int) -> None:
        x *= 1 + strength * (positions // period).to(x.device, torch.float32).log1p()[:, None]

    def soft_cap(self, x: Tensor, cap: float) -> None:
        x.copy_(x.float().div_(cap).tanh_().mul_(cap))

    def gate(self, x: Tensor, gates: Tensor, activation: Activation) -> None:
        x *= _ACTIVATIONS[activation](gates)

    def rms_norm(self, x: Tensor, gain: Tensor, epsilon: float, out: Tensor | None = None) -> Tensor:
        normed = functional.rms_norm(x.float().unflatten(1, (-1, len(gain))), gain.shape, gain, epsilon)
        return normed.flatten(1).to(self._dtype) if out is None else out.copy_(normed.flatten(1))

    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x.float(), gain.shape, gain, bias, epsilon).to(self._dtype)

    def gelu(self, x: Tensor, is_tanh: bool = False) -> None:
        x.copy_(_ACTIVATIONS["gelu_tanh" if is_tanh else "gelu"](x))

    def clamp(self, x: Tensor, low: float, high: float, out: Tensor | None = None) -> Tensor:
        return torch.clamp(x, low, high, out=out)

    def rope_cos_sin(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        angles = positions.to(frequencies)[:, None] * frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=1) * scale

    def apply_rope(self, heads: Tensor, cos_sin: Tensor, interleaved: bool = False) -> None:
        cos, sin = cos_sin[:, None].chunk(2, dim=2)
        heads = heads.view(len(heads), -1, cos_sin.shape[1])
        low, high = (heads[..., ::2], heads[..., 1::2]) if interleaved else heads.chunk(2, dim=2)
        low[:], high[:] = low * cos - high * sin, high * cos + low * sin

    def sample(self, logits: Tensor, params: SamplingBatch) -> Tensor:
        tokens = [_sample_row(row, params, index) for index, row in enumerate(logits.float().cpu())]
        return torch.tensor(tokens, dtype=torch.int32)


def _sample_row(logits: Tensor, params: SamplingBatch, row: int) -> int:
    top = float(logits.max())
    if not math.isfinite(top):
        return -1
    if params.temperature[row] == 0:
        return int(logits.argmax())
    weights = ((logits.double() - top) / float(params.temperature[row])).exp()
    weights[weights < float(params.min_p[row])] = 0
    if 0 < params.top_k[row] < len(logits):
        weights[logits < logits.topk(int(params.top_k[row])).values[-1]] = 0
    if params.top_p[row] < 1:
        ordered, order = logits.sort(descending=True)
        held = weights[order].cumsum(0)
        weights[logits < ordered[int((held < float(params.top_p[row]) * held[-1]).sum())]] = 0
    # Gumbel-max sampling: dividing by exponential noise is adding Gumbel noise to the log weights.
    delays = -np.log1p(-_uniform(int(params.keys[row]), len(logits)))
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
