"""The interface between models and back ends. Activations are `[tokens, width]` tensors.

A model computes only through `Ops`, so it runs unchanged on the native CPU kernels, on torch and on CUDA. The
native back end is batch invariant: a row's result does not depend on which other rows are in the batch.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from livepath.checkpoint import MatrixSpec, Weight, matrix_spec, nth_matrix
from livepath.ops.cache import CacheLayout, Caches, CacheShape, LayerCache, LayerState, StateShape


@dataclass(frozen=True)
class SamplingBatch:
    """The sampling parameters of each row of logits. The noise depends only on a row's key and the token."""

    temperature: NDArray[np.float32]  # 0 is greedy
    top_k: NDArray[np.int32]  # 0 keeps every token
    top_p: NDArray[np.float32]
    min_p: NDArray[np.float32]
    keys: NDArray[np.uint64]


# Takes a row's index and its logits, and changes them in place.
RowEdit = Callable[[int, NDArray[np.float32]], None]


class Linear(ABC):
    """A weight matrix, in its back end's own layout."""

    @abstractmethod
    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor: ...

    @abstractmethod
    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        """Computes `residual += self(x, scale)` in one pass."""

    @abstractmethod
    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        """Looks up rows of the matrix, so that a tied embedding needs no second copy."""


# Multiplies each head of a `[tokens, heads, inputs]` view by its own matrix, into another such view.
HeadLinear = Callable[[Tensor, Tensor], None]


Activation = Literal["sigmoid", "silu", "gelu", "gelu_tanh"]


class LowRankUpdate(NamedTuple):
    """A LoRA adapter adds `b @ a @ x` to a product's outputs, from `first_output` on."""

    adapter: int
    first_output: int
    a: Tensor
    b: Tensor


# Takes `out`, `x`, each row's adapter as int32, and a scale. A row with no such adapter is left alone.
LowRankOp = Callable[[Tensor, Tensor, Tensor, float], None]


@dataclass(frozen=True)
class RouterSpec:
    """How a router's logits choose experts. The scores are their softmax, or their sigmoids."""

    is_sigmoid: bool = False
    renormalizes: bool = True  # the chosen scores are scaled to sum to one
    # Group-limited routing: experts are chosen only from the best groups of adjacent experts. A group is
    # ranked by its top softmax score, or by the sum of its top two sigmoids.
    groups: int = 1
    kept_groups: int = 1
    bias: Tensor | None = None  # affects which experts are chosen, but not their weights
    scales: Tensor | None = None  # multiplies each chosen expert's final weight


SOFTMAX_ROUTER = RouterSpec()


@dataclass(frozen=True)
class Routing:
    """Each token's chosen experts as int32, the best first, and their weights."""

    experts: Tensor
    weights: Tensor


class Experts(ABC):
    """A layer's experts, each a gated MLP."""

    @abstractmethod
    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        """Adds `scale` times each token's weighted experts, in the order of its routing."""


class ExpertSpecs(NamedTuple):
    gate: MatrixSpec
    up: MatrixSpec
    down: MatrixSpec


class ClampedSwiglu(NamedTuple):
    """gpt-oss's activation: `(up + 1) * gate * sigmoid(alpha * gate)`, after both are clamped by `limit`."""

    limit: float
    alpha: float


ExpertActivation = Literal["silu", "gelu_tanh"] | ClampedSwiglu


class ExpertOptions(NamedTuple):
    """What one layer's experts have beside their matrices."""

    activation: ExpertActivation = "silu"
    biases: Sequence[Tensor] = ()  # from `Ops.expert_biases`


PLAIN_EXPERTS = ExpertOptions()


class ExpertSlots(ABC):
    """Memory for a number of experts of one shape.

    Outputs are `[tokens, top_k * hidden]`, in routing order.
    """

    @abstractmethod
    def commit(self) -> None:
        """Makes the memory resident now, rather than when each slot is first filled."""

    @abstractmethod
    def fill(self, experts: Mapping[int, Sequence[Weight]]) -> None:
        """Copies an expert's gate, up and down matrices into each of the given slots."""

    @abstractmethod
    def multiply(
        self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor, options: ExpertOptions
    ) -> None:
        """Runs each token's experts. Expert `e` is in slot `slots[e]`, and is skipped if that is NO_SLOT."""

    @abstractmethod
    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None:
        """Adds the weighted sum of each token's outputs, times `scale`, to the residual."""


class ResidentExperts(Experts):
    """Experts that are all in memory."""

    def __init__(
        self, ops: "Ops", gate: Weight, up: Weight, down: Weight, count: int, options: ExpertOptions
    ) -> None:
        matrices, self._ops, self._options = (gate, up, down), ops, options
        self._slots = ops.expert_slots(ExpertSpecs(*(matrix_spec(each, count) for each in matrices)), count)
        self._own_slots = ops.indices(np.arange(count))
        for slot in range(count):
            self._slots.fill({slot: [nth_matrix(each, slot, count) for each in matrices]})

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        outputs = self._ops.empty(x.shape[0], routing.experts.shape[1] * residual.shape[1])
        self._slots.multiply(x, routing.experts, self._own_slots, outputs, self._options)
        self._slots.combine(residual, outputs, routing.weights, scale)


# Runs recorded launches again, given how many of their rows are live; the rest are padding.
Segment = Callable[[int], None]


class Recorder(ABC):
    """A back end's graph capture. Between `begin` and `end`, ops are recorded instead of run."""

    keeps_torch_ops = False  # if not, a torch op would be skipped on replay, so capture rejects it
    skips_padding = True  # if not, eager steps are padded too, so that both run the very same kernels

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def cut(self) -> Segment:
        """Returns everything recorded since `begin` or the last cut."""

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def unpinned(self, tensor: Tensor) -> Tensor:
        """Returns an alias that a graph can keep without stopping later ops from reusing the memory."""


class InputBuffer:
    """Int32 values that the host writes and kernels read. On a CPU the two sides are the same memory."""

    def __init__(self, *shape: int) -> None:
        self.host: NDArray[np.int32] = np.zeros(shape, np.int32)
        self.device = torch.from_numpy(self.host)  # its address never changes

    def send(self, rows: int) -> None:
        """Makes the first `rows` visible to later launches. Launches already queued keep the old values."""


class Ops(ABC):
    """A back end: it holds the weights and the caches in its own layout, and runs every operation on them."""

    recorder: Recorder | None  # None where the back end cannot capture
    device = torch.device("cpu")
    is_asynchronous = False  # whether an op may return before it has run
    has_cheap_drafts = False  # whether a few more rows cost a decode step little, and change no other's bits
    weight_bytes: Counter[str]  # the size of the matrices loaded so far, by format

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        """Builds one matrix from `[outputs, inputs]` parts, with their outputs side by side."""

    @abstractmethod
    def silu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """Builds `silu(gate(x)) * up(x)`. `bias` holds the gate's bias and then up's."""

    @abstractmethod
    def gelu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """Builds `gelu(gate(x)) * up(x)`, with the tanh approximation of GELU."""

    @abstractmethod
    def head_linear(self, weight: Weight, heads: int) -> HeadLinear:
        """Builds a batched product. `weight` holds the rows of each head's matrix, one after another."""

    @abstractmethod
    def low_rank(self, updates: Sequence[LowRankUpdate]) -> LowRankOp:
        """Builds an op that adds, in place, the updates of each row's own adapter."""

    def experts(
        self, gate: Weight, up: Weight, down: Weight, count: int, options: ExpertOptions = PLAIN_EXPERTS
    ) -> Experts:
        """Each matrix holds the rows of `count` experts, one after another."""
        return ResidentExperts(self, gate, up, down, count, options)

    @abstractmethod
    def expert_biases(self, specs: ExpertSpecs, gate: Tensor, up: Tensor, down: Tensor) -> list[Tensor]:
        """Lays out a layer's biases, which have a row for each expert. They are never streamed."""

    @abstractmethod
    def expert_slots(self, specs: ExpertSpecs, count: int) -> ExpertSlots: ...

    @abstractmethod
    def expert_bytes(self, specs: ExpertSpecs) -> int:
        """Returns the size of one expert's slot."""

    @abstractmethod
    def matrix_bytes(self, spec: MatrixSpec) -> int: ...

    @abstractmethod
    def route(self, logits: Tensor, count: int, router: RouterSpec = SOFTMAX_ROUTER) -> Routing:
        """Chooses each row's `count` best experts. The lower index wins a tie."""

    @abstractmethod
    def constant(self, values: Tensor) -> Tensor:
        """Places a small parameter, such as a norm's weight, on the device as float32."""

    @abstractmethod
    def activations(self, values: Tensor) -> Tensor:
        """Copies a host matrix to the device, in the type that ops take."""

    @abstractmethod
    def cache_block_bytes(self, shape: CacheShape) -> int: ...

    @abstractmethod
    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        """Allocates each layer's KV cache. Host memory becomes resident only as blocks are first written."""

    def caches(self, layout: CacheLayout, blocks: int, window_blocks: int | None = None) -> Caches:
        """Allocates a model's KV caches. Without `window_blocks`, sliding layers have as many as the rest."""
        full = self.cache(layout.full, blocks) if layout.full.layers else []
        return Caches(full, [], self.cache(layout.sliding, window_blocks or blocks) if layout.sliding else [])

    @abstractmethod
    def state_slot_bytes(self, shape: StateShape) -> int: ...

    @abstractmethod
    def states(self, shape: StateShape, slots: int) -> list[LayerState[Any]]:
        """Allocates each layer's recurrent states.

        Host memory becomes resident as slots are first written.
        """

    @abstractmethod
    def empty(self, rows: int, width: int) -> Tensor: ...

    @abstractmethod
    def zeros(self, rows: int, width: int) -> Tensor: ...

    @abstractmethod
    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def copy(self, x: Tensor, out: Tensor) -> None:
        """Copies between two `[tokens, heads, width]` views."""

    @abstractmethod
    def add(self, residual: Tensor, x: Tensor) -> None: ...

    @abstractmethod
    def scale(self, x: Tensor, factor: Tensor) -> None:
        """Multiplies `x` by a `constant` that has one value."""

    @abstractmethod
    def scale_by_position(self, x: Tensor, positions: Tensor, strength: float, period: int) -> None:
        """`x *= 1 + strength * ln(1 + position // period)`, for each token."""

    @abstractmethod
    def soft_cap(self, x: Tensor, cap: float) -> None:
        """Replaces `x` with `cap * tanh(x / cap)`."""

    @abstractmethod
    def gate(self, x: Tensor, gates: Tensor, activation: Activation) -> None:
        """`x *= activation(gates)`, with a gate for each value or one for each token."""

    @abstractmethod
    def rms_norm(self, x: Tensor, gain: Tensor, epsilon: float, out: Tensor | None = None) -> Tensor:
        """Normalises each run of `len(gain)` values separately. `out` may be `x`."""

    @abstractmethod
    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor: ...

    @abstractmethod
    def gelu(self, x: Tensor, is_tanh: bool = False) -> None:
        """Applies GELU in place: the exact one, or its tanh approximation."""

    @abstractmethod
    def clamp(self, x: Tensor, low: float, high: float, out: Tensor | None = None) -> Tensor:
        """`out` may be `x`."""

    @abstractmethod
    def rope_cos_sin(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        """Returns each token's cosines and then its sines, times `scale`."""

    @abstractmethod
    def apply_rope(self, heads: Tensor, cos_sin: Tensor, interleaved: bool = False) -> None:
        """Rotates pairs of dimensions in place: i with i + width / 2, or 2i with 2i + 1 if `interleaved`."""

    @abstractmethod
    def sample(self, logits: Tensor, params: SamplingBatch) -> Tensor:
        """Samples an int32 token for each row, and leaves them on the device.

        The logits may be on the device or on the host. The token is -1 where a logit is NaN or the largest is
        not finite.
        """

    def edit_on_host(self, logits: Tensor, rows: list[int], edit: RowEdit) -> Tensor:
        """Applies `edit` to those rows on the host, and returns float32 logits. It may overwrite `logits`."""
        logits = logits.float()
        for row in rows:
            edit(row, logits.numpy()[row])
        return logits

    def sample_to_host(self, logits: Tensor, params: SamplingBatch) -> list[int]:
        return self.fetch(self.sample(logits, params))()

    def fetch(self, ids: Tensor) -> Callable[[], list[int]]:
        """Starts a copy to the host. Calling the result waits for that copy, and for no later launch."""
        return ids.tolist

    def indices(self, values: ArrayLike) -> Tensor:
        """Copies positions, ids or a block table to the device as int32."""
        return torch.from_numpy(np.array(values, np.int32))

    def for_vision_tower(self) -> "Ops":
        """Returns a back end that another thread may load weights into while this one runs a step."""
        return self

    def device_memory_left(self) -> int | None:
        """Returns the GPU memory that is left for caches, or None if they are in the host's memory."""
        return None

    def failure(self) -> str | None:
        """Returns why the device can never run another op, or None. It does not wait for the device."""
        return None

    def inputs(self, *shape: int) -> InputBuffer:
        return InputBuffer(*shape)

    def copy_token_ids(self, source: Tensor, picks: list[int], target: Tensor, rows: list[int]) -> None:
        """`target[rows] = source[picks]`, on the device. The -1 of a failed draw becomes a valid 0."""
        target.numpy()[rows] = source.numpy()[picks].clip(min=0)
