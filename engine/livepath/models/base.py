"""The interface between the runtime and a model family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveInt
from torch import Tensor

from livepath.checkpoint import FamilyFormat
from livepath.graph import ForwardBatch
from livepath.layers import Loader
from livepath.ops import CacheLayout, Caches, CacheShape, StateShape


class Model(ABC):
    @abstractmethod
    def forward(self, batch: ForwardBatch, caches: Caches) -> Tensor:
        """Returns each token's final hidden state. It may be captured as a graph, so it uses only `ops`."""

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """Applies the output head to some rows of the hidden states."""

    def final_hidden(self, hidden: Tensor) -> Tensor:
        """The last layer's states in the output of `forward`, without any that were added for a drafter."""
        return hidden


class MultimodalModel(Model):
    """A model with an encoder. The runner calls it before the forward pass, and caches its output."""

    @abstractmethod
    def encode(self, features: NDArray[np.float32]) -> Tensor:
        """Encodes one item, such as a window of audio.

        A decoder-only model returns an embedding for each of the item's placeholder tokens.
        """


class EncoderDecoderModel(MultimodalModel):
    """A model that reads its encoder's output through cross-attention."""

    @abstractmethod
    def store_cross_attention(
        self, encoded: Tensor, first_position: int, blocks: Sequence[int], caches: Caches
    ) -> None:
        """Caches the keys and values of some rows of the encoder's output in a sequence's first blocks."""


class ModelConfig(BaseModel, ABC):
    """A family's keys in `config.json`, with their checks. It also builds the model."""

    # A launch reads one family's config, so the others' validators are never built.
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt = 2048

    @abstractmethod
    def cache_shape(self) -> CacheShape:
        """Returns the shape of the KV cache, as if no layer had a sliding window."""

    @abstractmethod
    def load(self, loader: Loader) -> Model: ...

    @abstractmethod
    def with_defaults(self) -> dict[str, Any]:
        """Returns the config as a dictionary with every default filled in, for writing a GGUF file."""

    def cache_layout(self) -> CacheLayout:
        return CacheLayout(self.cache_shape())

    def fit_to(self, context: int) -> None:
        """Settles anything that depends on the context length that is served."""

    def state_shape(self) -> StateShape | None:
        """Returns the shape of the recurrent state, or None if the family has no recurrent layers."""
        return None

    def preamble_tokens(self) -> int:
        """Returns how many positions at the start of a sequence hold the encoder's output, and not text.

        They take blocks of the cache, but do not count against the context length.
        """
        return 0

    def context_length(self) -> int:
        return self.max_position_embeddings

    def context_note(self) -> str | None:
        """Explains why `context_length` is less than the config states, if it is."""
        return None


@dataclass(frozen=True, kw_only=True)
class Family(FamilyFormat):
    """A family's entry in the registry: its config class, and how checkpoints store it."""

    config: type[ModelConfig]
    architectures: tuple[
        str, ...
    ] = ()  # the transformers classes that config.json may list as its architectures


def require_enough_experts(chosen: int, available: int, source: str) -> None:
    if chosen > available:
        raise ValueError(f"num_experts_per_tok must be at most {source}")
