"""The tuned CPU back end: bf16 or quantised weights and cache, and float32 activations."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from livepath import _native
from livepath.checkpoint import Weight
from livepath.errors import SettingsError
from livepath.ops.native.cache import block_bytes, reserve_cache
from livepath.ops.native.linear import NativeExperts, NativeLinear, NativeSiluGated
from livepath.ops.native.packing import Packer
from livepath.ops.native.stream import Stream
from livepath.ops.vocabulary import CacheShape, Draws, Experts, LayerCache, Linear, Ops, Routing


class NativeOps(Ops):
    def __init__(self, threads: int, instruction_set: str, quantized_cache: bool = False) -> None:
        available = _native.instruction_sets()
        chosen = available[0] if instruction_set == "auto" else instruction_set
        if chosen not in available:
            raise SettingsError(
                f"This processor lacks --instruction-set {chosen}; it has {', '.join(available)}."
            )
        self._stream = Stream(threads, chosen)
        self._packer = Packer(self._stream)
        self._instruction_set, self._threads, self._quantized_cache = chosen, threads, quantized_cache
        self.recorder = self._stream
        self.weight_bytes = self._packer.bytes_by_format

    @property
    def description(self) -> str:
        formats = " + ".join(name for name, _ in self.weight_bytes.most_common())
        cache = ", q8_0 cache" * self._quantized_cache
        threads = f"{self._threads} thread{'s' * (self._threads > 1)}"
        return f"native {self._instruction_set} kernels, {formats}{cache}, {threads}"

    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        return NativeLinear(self._stream, self._packer, parts, bias)

    def silu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        return NativeSiluGated(self._stream, self._packer, gate, up, bias)

    def experts(self, gate: Weight, up: Weight, down: Weight, count: int) -> Experts:
        return NativeExperts(self._stream, self._packer, gate, up, down, count)

    def route(self, logits: Tensor, count: int) -> Routing:
        stream, rows = self._stream, logits.shape[0]
        routing = Routing(stream.empty(rows, count, np.int32), stream.empty(rows, count))
        stream.launch(_native.route(*map(stream.array, (logits, routing.experts, routing.weights))))
        return routing

    def constant(self, values: Tensor) -> Tensor:
        return values.float().contiguous()

    def cache_block_bytes(self, shape: CacheShape) -> int:
        return block_bytes(shape, self._quantized_cache)

    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        return reserve_cache(self._stream, shape, blocks, self._quantized_cache)

    def empty(self, rows: int, width: int) -> Tensor:
        return self._stream.empty(rows, width)

    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        self._stream.refuse_capture("take_rows")
        out = self.empty(len(rows), x.shape[1])
        # Not torch indexing, which would wake OpenMP threads to spin beside ours.
        out.numpy()[:] = x.numpy()[list(rows)]
        return out

    def rms_norm(self, x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
        stream, out = self._stream, self.empty(*x.shape)
        stream.launch(_native.rms_norm(stream.array(x), gain.numpy(), epsilon, stream.array(out)))
        return out

    def rotary_angles(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        stream, out = self._stream, self.empty(positions.shape[0], 2 * frequencies.shape[0])
        stream.launch(_native.rotary_angles(positions.numpy(), frequencies.numpy(), scale, stream.array(out)))
        return out

    def rotate(self, heads: Tensor, cos_sin: Tensor) -> None:
        self._stream.launch(_native.rotate(self._stream.array(heads), self._stream.array(cos_sin)))

    def sample(self, logits: Tensor, draws: Draws) -> list[int]:
        self._stream.refuse_capture("sample")
        out = np.empty(logits.shape[0], np.int32)
        self._stream.launch(
            _native.sample(
                logits.numpy(), draws.temperature, draws.top_k, draws.top_p, draws.min_p, draws.keys, out
            )
        )
        tokens: list[int] = out.tolist()
        return tokens
