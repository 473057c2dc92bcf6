"""The tuned CPU back end: 16-bit or quantised weights and cache, and float32 activations."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from livepath import _native
from livepath.checkpoint import MatrixSpec, Weight
from livepath.errors import SettingsError
from livepath.ops.base import (
    SOFTMAX_ROUTER,
    Activation,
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
from livepath.ops.cache import CacheShape, LayerCache, LayerState, StateShape
from livepath.ops.native.cache import FASTER_ON_INT16, block_bytes, cache_format, reserve_cache
from livepath.ops.native.experts import NativeExpertSlots, expert_layouts, packed_biases
from livepath.ops.native.linear import NativeGated, NativeHeadLinear, NativeLinear
from livepath.ops.native.low_rank import NativeLowRank
from livepath.ops.native.packing import GELU, SILU, Packer, packed_bytes
from livepath.ops.native.precision import Precision
from livepath.ops.native.reordered import ReorderedLinear, sorted_parts
from livepath.ops.native.state import reserve_states, slot_bytes
from livepath.ops.native.stream import Stream

_LIMITED_BY_ARITHMETIC = ("portable", "amx_emulated")  # even for one row, where the others wait for memory
_FASTER_ON_BFLOAT16 = ("amx", "avx512_bf16")  # and on int16 than on float16
_CACHE_NOTES = {_native.KvFormat.INT16: ", int16 cache", _native.KvFormat.Q8: ", q8_0 cache"}


class NativeOps(Ops):
    library = Path(_native.__file__)

    def __init__(
        self, threads: int, instruction_set: str, cache_dtype: str = "auto", keeps_float16: bool = True
    ) -> None:
        available = _native.instruction_sets()
        chosen = available[0] if instruction_set == "auto" else instruction_set
        if chosen not in available:
            raise SettingsError(
                f"This processor lacks --instruction-set {chosen}; it has {', '.join(available)}."
            )
        self._stream = Stream(threads, chosen)
        self._packer = Packer(self._stream)
        self._precision = Precision(keeps_float16)
        self._instruction_set, self._threads = chosen, threads
        self._cache_format = cache_format(cache_dtype, chosen)
        self.numerics = chosen, self._cache_format.name, keeps_float16  # whatever changes a result's bits
        self.has_cheap_drafts = chosen not in _LIMITED_BY_ARITHMETIC
        self.recorder = self._stream
        self.weight_bytes = self._packer.bytes_by_format

    @property
    def description(self) -> str:
        formats = " + ".join(name for name, _ in self.weight_bytes.most_common())
        cache = _CACHE_NOTES.get(self._cache_format, "")
        threads = f"{self._threads} thread{'s' * (self._threads > 1)}"
        return f"native {self._instruction_set} kernels, {formats}{cache}, {threads}"

    def expect_weights(self, size: int) -> None:
        self._packer.heap.expect(size)

    def round_weights_to_int16(self) -> None:
        """Has later float matrices rounded to int16, where this processor multiplies that faster."""
        if self._instruction_set in FASTER_ON_INT16:
            self._packer.as_int16 = (_native.Format.F16, _native.Format.BF16)
        elif self._instruction_set in _FASTER_ON_BFLOAT16:
            self._packer.as_int16 = (_native.Format.F16,)

    def for_vision_tower(self) -> Ops:
        """A tower is limited by arithmetic, so it runs on int16 where that is faster, and never on q8_0."""
        tower = copy.copy(self)
        tower._stream = self._stream.sibling()
        tower._packer = Packer(tower._stream)
        tower.recorder, tower.weight_bytes = None, tower._packer.bytes_by_format
        if self._cache_format == _native.KvFormat.Q8:
            tower._cache_format = cache_format("auto", self._instruction_set)
        if self._precision.keeps_float16:  # which --dtype auto does, and --dtype bfloat16 does not
            tower.round_weights_to_int16()
        return tower

    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        parts, reorder = sorted_parts(self._stream, parts)
        parts = [self._precision.of_matrix(part) for part in parts]
        matrix = NativeLinear(self._stream, self._packer, parts, bias)
        return ReorderedLinear(matrix, reorder) if reorder else matrix

    def silu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        return self._gated(gate, up, bias, SILU)

    def gelu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        return self._gated(gate, up, bias, GELU)

    def _gated(
        self,
        gate: Weight,
        up: Weight,
        bias: Tensor | None,
        epilogues: tuple[_native.Epilogue, _native.Epilogue],
    ) -> Callable[[Tensor], Tensor]:
        parts, reorder = sorted_parts(self._stream, (gate, up))
        gate, up = map(self._precision.of_matrix, parts)
        gated = NativeGated(self._stream, self._packer, gate, up, bias, epilogues)
        return (lambda x: gated(reorder(x))) if reorder else gated

    def head_linear(self, weight: Weight, heads: int) -> HeadLinear:
        return NativeHeadLinear(self._stream, self._packer, self._precision.of_matrix(weight), heads)

    def low_rank(self, updates: Sequence[LowRankUpdate]) -> LowRankOp:
        return NativeLowRank(self._stream, self._packer, updates)

    def expert_slots(self, specs: ExpertSpecs, count: int) -> ExpertSlots:
        return NativeExpertSlots(self._stream, self._packer, self._precision.of_experts(specs), count)

    def expert_biases(self, specs: ExpertSpecs, gate: Tensor, up: Tensor, down: Tensor) -> list[Tensor]:
        return packed_biases(self._precision.of_experts(specs), gate, up, down)

    def expert_bytes(self, specs: ExpertSpecs) -> int:
        return sum(layout.bytes for layout in expert_layouts(self._precision.of_experts(specs)))

    def matrix_bytes(self, spec: MatrixSpec) -> int:
        return packed_bytes(spec._replace(type=spec.type or spec.reordered_type))

    def route(self, logits: Tensor, count: int, router: RouterSpec = SOFTMAX_ROUTER) -> Routing:
        stream, rows = self._stream, logits.shape[0]
        routing = Routing(stream.empty(rows, count, np.int32), stream.empty(rows, count))
        stream.launch(
            _native.route(
                stream.array(logits),
                router.is_sigmoid,
                router.renormalizes,
                router.groups,
                router.kept_groups,
                None if router.bias is None else router.bias.numpy(),
                None if router.scales is None else router.scales.numpy(),
                stream.array(routing.experts),
                stream.array(routing.weights),
            )
        )
        return routing

    def constant(self, values: Tensor) -> Tensor:
        return values.float().contiguous()

    def activations(self, values: Tensor) -> Tensor:
        self._stream.refuse_capture("activations")
        out = self.empty(*values.shape)
        out.numpy()[:] = values.numpy()
        return out

    def cache_block_bytes(self, shape: CacheShape) -> int:
        return block_bytes(shape, self._cache_format)

    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        return reserve_cache(self._stream, shape, blocks, self._cache_format)

    def state_slot_bytes(self, shape: StateShape) -> int:
        return slot_bytes(shape)

    def states(self, shape: StateShape, slots: int) -> list[LayerState[Any]]:
        return reserve_states(self._stream, shape, slots)

    def empty(self, rows: int, width: int) -> Tensor:
        return self._stream.empty(rows, width)

    def zeros(self, rows: int, width: int) -> Tensor:
        self._stream.launch(_native.clear(self._stream.array(out := self.empty(rows, width))))
        return out

    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        self._stream.refuse_capture("take_rows")
        out = self.empty(len(rows), x.shape[1])
        # Not torch indexing, which would wake OpenMP threads to spin beside ours.
        out.numpy()[:] = x.numpy()[list(rows)]
        return out

    def copy(self, x: Tensor, out: Tensor) -> None:
        self._stream.launch(_native.copy(self._stream.array(x), self._stream.array(out)))

    def add(self, residual: Tensor, x: Tensor) -> None:
        self._stream.launch(_native.add(self._stream.array(x), self._stream.array(residual)))

    def scale(self, x: Tensor, factor: Tensor) -> None:
        self._stream.launch(_native.scale(self._stream.array(x), factor.numpy().item()))

    def scale_by_position(self, x: Tensor, positions: Tensor, strength: float, period: int) -> None:
        self._stream.launch(
            _native.scale_by_position(self._stream.array(x), positions.numpy(), strength, period)
        )

    def soft_cap(self, x: Tensor, cap: float) -> None:
        self._stream.launch(_native.soft_cap(self._stream.array(x), cap))

    def gate(self, x: Tensor, gates: Tensor, activation: Activation) -> None:
        stream = self._stream
        stream.launch(
            _native.gate(
                stream.array(gates), _native.Activation.__members__[activation.upper()], stream.array(x)
            )
        )

    def rms_norm(self, x: Tensor, gain: Tensor, epsilon: float, out: Tensor | None = None) -> Tensor:
        stream, out = self._stream, self.empty(*x.shape) if out is None else out
        stream.launch(_native.rms_norm(stream.array(x), gain.numpy(), epsilon, stream.array(out)))
        return out

    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        stream, out = self._stream, self.empty(*x.shape)
        stream.launch(
            _native.layer_norm(stream.array(x), gain.numpy(), bias.numpy(), epsilon, stream.array(out))
        )
        return out

    def gelu(self, x: Tensor, is_tanh: bool = False) -> None:
        self._stream.launch(_native.gelu(self._stream.array(x), is_tanh))

    def clamp(self, x: Tensor, low: float, high: float, out: Tensor | None = None) -> Tensor:
        stream, out = self._stream, self.empty(*x.shape) if out is None else out
        stream.launch(_native.clamp(stream.array(x), low, high, stream.array(out)))
        return out

    def rope_cos_sin(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        stream, out = self._stream, self.empty(positions.shape[0], 2 * frequencies.shape[0])
        stream.launch(_native.rotary_angles(positions.numpy(), frequencies.numpy(), scale, stream.array(out)))
        return out

    def apply_rope(self, heads: Tensor, cos_sin: Tensor, interleaved: bool = False) -> None:
        stream, heads = self._stream, heads.view(heads.shape[0], -1, cos_sin.shape[1])
        stream.launch(_native.rotate(stream.array(heads), stream.array(cos_sin), interleaved))

    def sample(self, logits: Tensor, params: SamplingBatch) -> Tensor:
        self._stream.refuse_capture("draw")
        out = np.empty(logits.shape[0], np.int32)
        self._stream.launch(
            _native.sample(
                logits.numpy(), params.temperature, params.top_k, params.top_p, params.min_p, params.keys, out
            )
        )
        return torch.from_numpy(out)
