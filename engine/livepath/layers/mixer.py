"""The interface of the layers that mix tokens: attention, latent attention and the recurrent layers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from livepath.graph import ForwardBatch
from livepath.layers.rotary import RotaryEmbedding
from livepath.ops import AttentionMetadata, Caches, Linear, Ops


@dataclass(frozen=True)
class LayerInfo:
    """A layer's position and type within its model."""

    index: int
    kind: str  # as in transformers' `layer_types`
    cache_index: int  # among the caches or states of its kind
    rotary: RotaryEmbedding


class ForwardContext:
    """The inputs that all the layers of one forward pass share.

    `attention_metadata` replaces the batch's causal metadata for some layer types, as a DSpark draft
    or one of Gemma's images needs.
    `layer_inputs` has a row for each token, in a model that gives each layer an input of its own.
    """

    def __init__(
        self,
        batch: ForwardBatch,
        caches: Caches,
        attention_metadata: Mapping[str, AttentionMetadata] | None = None,
        layer_inputs: Tensor | None = None,
    ) -> None:
        self.layer_inputs = layer_inputs
        self.attention_metadata = attention_metadata or {}
        self.batch = batch
        self.caches = caches
        self._cos_sin: dict[RotaryEmbedding, Tensor] = {}

    def cos_sin(self, rotary: RotaryEmbedding) -> Tensor:
        """Returns the batch's RoPE cosines and sines, which are computed once for all layers."""
        if rotary not in self._cos_sin:
            time, *spatial = self.batch.rotary_positions or [self.batch.attention_metadata.positions]
            self._cos_sin[rotary] = rotary(time, spatial)
        return self._cos_sin[rotary]

    def narrowed(self, ops: Ops, rows: list[int]) -> "ForwardContext":
        """The context of the batch's needed rows, which are `rows`."""
        inputs = None if self.layer_inputs is None else ops.take_rows(self.layer_inputs, rows)
        return ForwardContext(self.batch.narrowed(ops), self.caches, layer_inputs=inputs)

    def advance_state(self, info: LayerInfo, weights: object, x: Tensor, out: Tensor) -> None:
        """Runs a recurrent layer over the batch."""
        batch, state = self.batch, self.caches.recurrent[info.cache_index]

        def advance(x: Tensor, out: Tensor) -> None:
            state.advance(x, weights, batch.attention_metadata, batch.state_metadata, out)

        batch.capturer.break_point(advance, x, out)


class TokenMixer(ABC):
    o_proj: Linear

    @abstractmethod
    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        """Returns the heads' outputs. The caller applies `o_proj`, fused with the residual addition."""
