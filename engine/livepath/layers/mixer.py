"""The interface of the layers that mix tokens: attention, latent attention and the gated delta net."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from livepath.graph import ForwardBatch
from livepath.layers.rotary import RotaryEmbedding
from livepath.ops import AttentionMetadata, Caches, Linear


@dataclass(frozen=True)
class LayerInfo:
    """A layer's position and type within its model."""

    index: int
    kind: str  # as in transformers' `layer_types`
    cache_index: int  # among the attention caches, or among the recurrent states
    rotary: RotaryEmbedding


class ForwardContext:
    """The inputs that all the layers of one forward pass share.

    `attention_metadata` replaces the batch's causal metadata for some layer types, as a DSpark draft needs.
    """

    def __init__(
        self,
        batch: ForwardBatch,
        caches: Caches,
        attention_metadata: Mapping[str, AttentionMetadata] | None = None,
    ) -> None:
        self.attention_metadata = attention_metadata or {}
        self.batch = batch
        self.caches = caches
        self._cos_sin: dict[RotaryEmbedding, Tensor] = {}

    def cos_sin(self, rotary: RotaryEmbedding) -> Tensor:
        """Returns the batch's RoPE cosines and sines, which are computed once for all layers."""
        if rotary not in self._cos_sin:
            self._cos_sin[rotary] = rotary(self.batch.attention_metadata.positions)
        return self._cos_sin[rotary]


class TokenMixer(ABC):
    o_proj: Linear

    @abstractmethod
    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        """Returns the heads' outputs. The caller applies `o_proj`, fused with the residual addition."""
