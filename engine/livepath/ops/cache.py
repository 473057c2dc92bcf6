"""What layers remember of earlier tokens: paged keys and values, or a recurrent state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

BLOCK_TOKENS = 16
PADDING = -1
NO_SLOT = -1


@dataclass(frozen=True)
class AttentionMetadata:
    """Where each token of a step belongs, as int32 tensors on the device."""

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
    latent_dim: int | None = None  # a value is this much of the start of its key, and takes no more room


class LayerCache(ABC):
    """One layer's keys and values, in blocks of BLOCK_TOKENS."""

    @abstractmethod
    def store(self, keys: Tensor, values: Tensor, tokens: AttentionMetadata) -> None: ...

    @abstractmethod
    def attend(
        self, queries: Tensor, tokens: AttentionMetadata, scale: float, out: Tensor, window: int | None = None
    ) -> None:
        """Each query attends to its own position and those before it, or to the last `window` of them."""


@dataclass(frozen=True)
class StateMetadata:
    """Where a step's recurrent states are, as int32 tensors on the device."""

    sources: Tensor  # for each sequence, where its state is before the step; NO_SLOT is a state of zeros
    targets: Tensor  # for each sequence, where its state goes
    saves: Tensor  # for each token, where a copy of the state after it goes, or NO_SLOT


@dataclass(frozen=True)
class StateShape:
    layers: int
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int
    is_tiled: bool  # value heads take the key heads in rotation, and not several in a row each

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim


@dataclass(frozen=True)
class DeltaWeights:
    taps: Tensor  # [tap, channel], the oldest first
    decay_rates: Tensor
    decay_biases: Tensor


class LayerState(ABC):
    """One gated-delta-net layer's state, in a slot for each sequence or saved position."""

    @abstractmethod
    def advance(
        self, x: Tensor, weights: DeltaWeights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        """A row of `x` is queries, keys and values, then each value head's strength, then its decay."""


@dataclass(frozen=True)
class Caches:
    """Each list has an entry for every layer of its kind."""

    attention: list[LayerCache]
    recurrent: list[LayerState]
