"""The ops that models are written against. Activations are `[tokens, width]` tensors."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from livepath.checkpoint import MatrixSpec, Weight, matrix_spec, nth_matrix
from livepath.ops.cache import CacheShape, LayerCache, LayerState, StateShape


@dataclass(frozen=True)
class SamplingBatch:
    """How to sample each row of logits. The noise is a function of the row's key and the token."""

    temperature: NDArray[np.float32]  # 0 is greedy
    top_k: NDArray[np.int32]  # 0 keeps every token
    top_p: NDArray[np.float32]
    min_p: NDArray[np.float32]
    keys: NDArray[np.uint64]


# Changes the logits of the row that it is told, in place.
RowEdit = Callable[[int, NDArray[np.float32]], None]


class Linear(ABC):
    """A weight matrix, in its back end's own layout."""

    @abstractmethod
    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor: ...

    @abstractmethod
    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        """`residual += self(x, scale)`."""

    @abstractmethod
    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        """The matrix's own rows, so that a tied embedding needs no second copy."""


# Multiplies each head of a `[tokens, heads, inputs]` view by its own matrix, into another such view.
HeadLinear = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class RouterSpec:
    """How logits choose experts. Their scores are a softmax, or each one's sigmoid."""

    is_sigmoid: bool = False
    renormalizes: bool = True  # the chosen scores are made to sum to one
    # Only the best groups of neighbours may be chosen from: by their top score, or top two sigmoids.
    groups: int = 1
    kept_groups: int = 1
    bias: Tensor | None = None  # added to sigmoids for choosing, and not for weighing


SOFTMAX_ROUTER = RouterSpec()


@dataclass(frozen=True)
class Routing:
    """Each token's experts as int32, the likeliest first, and how much each counts."""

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


class ExpertSlots(ABC):
    """Room for some experts of one form. Outputs are `[tokens, chosen * hidden]`, in routing order."""

    @abstractmethod
    def commit(self) -> None:
        """Takes the memory now, and not as slots are first filled."""

    @abstractmethod
    def fill(self, experts: Mapping[int, Sequence[Weight]]) -> None:
        """Each slot gets a gate, an up and a down."""

    @abstractmethod
    def multiply(self, x: Tensor, experts: Tensor, slots: Tensor, outputs: Tensor) -> None:
        """Expert `e` is in slot `slots[e]`. Where that is NO_SLOT, its outputs are left as they are."""

    @abstractmethod
    def combine(self, residual: Tensor, outputs: Tensor, weights: Tensor, scale: float) -> None: ...


class ResidentExperts(Experts):
    def __init__(self, ops: "Ops", gate: Weight, up: Weight, down: Weight, count: int) -> None:
        matrices, self._ops = (gate, up, down), ops
        self._slots = ops.expert_slots(ExpertSpecs(*(matrix_spec(each, count) for each in matrices)), count)
        self._own_slots = ops.indices(np.arange(count))
        for slot in range(count):
            self._slots.fill({slot: [nth_matrix(each, slot, count) for each in matrices]})

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        outputs = self._ops.empty(x.shape[0], routing.experts.shape[1] * residual.shape[1])
        self._slots.multiply(x, routing.experts, self._own_slots, outputs)
        self._slots.combine(residual, outputs, routing.weights, scale)


# Runs recorded launches again, given how many of their rows are live; the rest are padding.
Segment = Callable[[int], None]


class Recorder(ABC):
    """A back end's side of the graph capturer. Between `begin` and `end`, ops are kept and not run."""

    keeps_torch_ops = False  # if not, one would be skipped on replay, so the capturer refuses it
    skips_padding = True  # if not, eager steps are padded too, so that both run the very same kernels

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def cut(self) -> Segment:
        """Everything recorded since `begin` or the last cut."""

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def unpinned(self, tensor: Tensor) -> Tensor:
        """An alias that can be kept for replays without stopping later ops from reusing the memory."""


class InputBuffer:
    """Int32 values that the host writes and kernels read. On a CPU the two sides are the same memory."""

    def __init__(self, *shape: int) -> None:
        self.host: NDArray[np.int32] = np.zeros(shape, np.int32)
        self.device = torch.from_numpy(self.host)  # its address never changes

    def send(self, rows: int) -> None:
        """Launches from here on see the first `rows`. Earlier ones, which may not have run yet, do not."""


class Ops(ABC):
    recorder: Recorder | None  # None where the back end cannot capture
    device = torch.device("cpu")
    is_asynchronous = False  # whether an op may return before it has run
    weight_bytes: Counter[str]  # what the matrices so far take, by format

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        """One matrix whose outputs are those of the `[outputs, inputs]` parts, side by side."""

    @abstractmethod
    def silu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """`silu(gate(x)) * up(x)`. The bias is the gate's, then up's."""

    @abstractmethod
    def gelu_gated(self, gate: Weight, up: Weight, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """The same with GELU's tanh approximation."""

    @abstractmethod
    def head_linear(self, weight: Weight, heads: int) -> HeadLinear:
        """The weight holds the rows of each head's matrix, one after another."""

    def experts(self, gate: Weight, up: Weight, down: Weight, count: int) -> Experts:
        """Each matrix holds the rows of `count` experts, one after another."""
        return ResidentExperts(self, gate, up, down, count)

    @abstractmethod
    def expert_slots(self, specs: ExpertSpecs, count: int) -> ExpertSlots: ...

    @abstractmethod
    def expert_bytes(self, specs: ExpertSpecs) -> int:
        """What one slot takes."""

    @abstractmethod
    def matrix_bytes(self, spec: MatrixSpec) -> int: ...

    @abstractmethod
    def route(self, logits: Tensor, count: int, router: RouterSpec = SOFTMAX_ROUTER) -> Routing:
        """Each row's `count` best experts, the first of any that tie."""

    @abstractmethod
    def constant(self, values: Tensor) -> Tensor:
        """A small parameter, such as a norm's gain, as float32 on the device."""

    @abstractmethod
    def activations(self, values: Tensor) -> Tensor:
        """A copy of a matrix that came from elsewhere, as an op takes it."""

    @abstractmethod
    def cache_block_bytes(self, shape: CacheShape) -> int: ...

    @abstractmethod
    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        """Host memory is committed only as blocks are first written."""

    @abstractmethod
    def state_slot_bytes(self, shape: StateShape) -> int: ...

    @abstractmethod
    def states(self, shape: StateShape, slots: int) -> list[LayerState]:
        """Host memory is committed only as slots are first written."""

    @abstractmethod
    def empty(self, rows: int, width: int) -> Tensor: ...

    @abstractmethod
    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def copy(self, x: Tensor, out: Tensor) -> None:
        """Between views of `[tokens, heads, width]`."""

    @abstractmethod
    def add(self, residual: Tensor, x: Tensor) -> None: ...

    @abstractmethod
    def gate(self, x: Tensor, gates: Tensor, activation: Literal["sigmoid", "silu"]) -> None:
        """`x *= activation(gates)`, with a gate for each value or one for each token."""

    @abstractmethod
    def rms_norm(self, x: Tensor, gain: Tensor, epsilon: float, out: Tensor | None = None) -> Tensor:
        """Each head that is as wide as the gain, on its own. `out` may be `x`."""

    @abstractmethod
    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor: ...

    @abstractmethod
    def gelu(self, x: Tensor) -> None:
        """The exact one, in place."""

    @abstractmethod
    def rope_cos_sin(self, positions: Tensor, frequencies: Tensor, scale: float) -> Tensor:
        """Each token's cosines, then its sines, times `scale`."""

    @abstractmethod
    def apply_rope(self, heads: Tensor, cos_sin: Tensor, interleaved: bool = False) -> None:
        """Turns dimensions i and i + width / 2, or 2i and 2i + 1, in place. `heads` may be a 3-D view."""

    @abstractmethod
    def draw(self, logits: Tensor, draws: SamplingBatch) -> Tensor:
        """An int32 token for each row, left on the device. The logits may be there, or on the host.

        It is -1 where a logit is NaN or the largest is not finite.
        """

    def edit_on_host(self, logits: Tensor, rows: list[int], edit: RowEdit) -> Tensor:
        """The logits as float32, once the host has edited those rows. It may overwrite them."""
        logits = logits.float()
        for row in rows:
            edit(row, logits.numpy()[row])
        return logits

    def sample(self, logits: Tensor, draws: SamplingBatch) -> list[int]:
        return self.fetch(self.draw(logits, draws))()

    def fetch(self, ids: Tensor) -> Callable[[], list[int]]:
        """Starts a copy to the host. Calling the result waits for that copy, and for no later launch."""
        return ids.tolist

    def indices(self, values: ArrayLike) -> Tensor:
        """Positions, ids or a table, as int32 on the device."""
        return torch.from_numpy(np.array(values, np.int32))

    def device_memory_left(self) -> int | None:
        """What caches may take of a device's own memory. None where they are in the host's."""
        return None

    def failure(self) -> str | None:
        """Why the device can never run another op, if that is so. It does not wait."""
        return None

    def inputs(self, *shape: int) -> InputBuffer:
        return InputBuffer(*shape)

    def copy_token_ids(self, source: Tensor, picks: list[int], target: Tensor, rows: list[int]) -> None:
        """`target[rows] = source[picks]`, on the device. The -1 of a failed draw becomes a valid 0."""
        target.numpy()[rows] = source.numpy()[picks].clip(min=0)
