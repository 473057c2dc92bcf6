"""The interfaces of the paged KV cache and of recurrent states, and the metadata that their kernels take."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from torch import Tensor

BLOCK_TOKENS = 16
PADDING = -1
NO_SLOT = -1

_Weights = TypeVar("_Weights")


@dataclass(frozen=True)
class AttentionMetadata:
    """Each token's position and sequence, and the sequences' block tables, as int32 on the device."""

    positions: Tensor
    sequences: Tensor  # a row of `block_tables`, or PADDING
    block_tables: Tensor
    anchors: Tensor | None = None  # where attention windows are counted back from, if not `positions`

    @property
    def window_ends(self) -> Tensor:
        return self.positions if self.anchors is None else self.anchors


@dataclass(frozen=True)
class CacheShape:
    layers: int
    kv_heads: int
    head_dim: int
    latent_dim: int | None = None  # for latent attention: a value is this many leading dimensions of its key


@dataclass(frozen=True)
class CacheLayout:
    """A model's KV caches: of the layers that attend to every position, and of those that slide a window."""

    full: CacheShape
    sliding: CacheShape | None = None
    window: int | None = None


class LayerCache(ABC):
    """One layer's keys and values, in blocks of BLOCK_TOKENS."""

    @abstractmethod
    def store(self, keys: Tensor, values: Tensor, tokens: AttentionMetadata) -> None: ...

    @abstractmethod
    def attend(
        self,
        queries: Tensor,
        tokens: AttentionMetadata,
        scale: float,
        out: Tensor,
        window: int | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        """Each query attends to its own position and those before it, or to the last `window` of them.

        A head's sink is one more score in its softmax, and has no value.
        """


@dataclass(frozen=True)
class StateMetadata:
    """The slots of a step's recurrent states, as int32 tensors on the device."""

    sources: Tensor  # for each sequence, where its state is before the step; NO_SLOT is a state of zeros
    targets: Tensor  # for each sequence, where its state goes
    saves: Tensor  # for each token, where a copy of the state after it goes, or NO_SLOT


@dataclass(frozen=True)
class DeltaShape:
    """The sizes of a model's gated delta nets. `taps` is the width of their convolution."""

    layers: int
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int
    is_tiled: bool  # value head v uses key head v % key_heads, as in GGUF

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim


@dataclass(frozen=True)
class DeltaWeights:
    taps: Tensor  # [tap, channel], the oldest first
    decay_rates: Tensor
    decay_biases: Tensor


@dataclass(frozen=True)
class ConvolutionShape:
    """The sizes of a model's gated short convolutions."""

    layers: int
    channels: int
    taps: int


@dataclass(frozen=True)
class ConvolutionWeights:
    taps: Tensor  # [tap, channel], the oldest first
    bias: Tensor


StateShape = DeltaShape | ConvolutionShape


class LayerState(ABC, Generic[_Weights]):
    """One recurrent layer's state, in a slot for each sequence or saved position."""

    @abstractmethod
    def advance(
        self, x: Tensor, weights: _Weights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        """Runs the recurrence over the tokens.

        For a delta net, a row of `x` is q, k and v, then each head's beta and decay. For a convolution it is
        B, C and the input, and the output is `C * conv(B * input)`.
        """


@dataclass(frozen=True)
class Caches:
    """A model's caches, with an entry for each layer of each kind."""

    attention: list[LayerCache]
    recurrent: list[LayerState[Any]] = field(default_factory=list)
    sliding: list[LayerCache] = field(default_factory=list)
