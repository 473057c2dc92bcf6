"""Gemma 3's text model: mostly windowed layers, and a norm after each block as well as before it."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import AliasChoices, AliasPath, Field, PositiveFloat, PositiveInt
from torch import Tensor

from livepath.layers import (
    AttentionSpec,
    ForwardContext,
    GatedMlp,
    LayerInfo,
    Loader,
    RmsNorm,
    RopeParameters,
    RotaryEmbedding,
)
from livepath.models.base import Model
from livepath.models.llama import FULL, SLIDING, Layer, Llama, Scales
from livepath.models.mistral import WindowedConfig
from livepath.ops import Ops


class Gemma3Config(WindowedConfig):
    """Published configs leave out every key that has transformers' default."""

    vocab_size: PositiveInt = 262208
    hidden_size: PositiveInt = 2304
    intermediate_size: PositiveInt = 9216
    num_hidden_layers: PositiveInt = Field(26, le=10_000)
    num_attention_heads: PositiveInt = 8
    num_key_value_heads: PositiveInt | None = 4
    head_dim: PositiveInt | None = 256
    max_position_embeddings: PositiveInt = 131072
    tie_word_embeddings: bool = True
    hidden_activation: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    hidden_act: Any = None  # some configs have it too, and transformers ignores it
    query_pre_attn_scalar: PositiveFloat = 256
    final_logit_softcapping: PositiveFloat | None = None
    sliding_window_pattern: PositiveInt = 6
    rope_theta: float = Field(1e6, gt=1)
    rope_local_base_freq: float = Field(1e4, gt=1)
    rope: RopeParameters = Field(
        default_factory=RopeParameters,
        validation_alias=AliasChoices(AliasPath("rope_parameters", FULL), "rope_scaling"),
    )
    local_rope: RopeParameters = Field(
        default_factory=RopeParameters, validation_alias=AliasPath("rope_parameters", SLIDING)
    )

    def slides(self, index: int) -> bool:
        return (index + 1) % self.sliding_window_pattern != 0

    def scaled_context(self) -> int:
        return self.max_position_embeddings  # already stretched

    def with_defaults(self) -> dict[str, Any]:
        keys = super().with_defaults()
        local = self.local_rope.with_defaults(
            self.rope_local_base_freq, self.rotary_dim(), self.scaled_context()
        )
        del keys["local_rope"]
        return keys | {"rope_parameters": {FULL: keys["rope_parameters"], SLIDING: local}}

    def scales(self) -> Scales:
        return Scales(attention=self.query_pre_attn_scalar**-0.5, embedding=self.hidden_size**0.5)

    def attention(self, kind: str) -> AttentionSpec:
        return replace(super().attention(kind), head_norm=self.load_norm)

    def load_rotary(self, ops: Ops, kind: str) -> RotaryEmbedding:
        if kind == FULL:
            return super().load_rotary(ops, kind)
        return RotaryEmbedding(
            ops, self.local_rope, self.rope_local_base_freq, self.rotary_dim(), self.scaled_context()
        )

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps, offset=1)

    def load_layer(self, loader: Loader, info: LayerInfo) -> Layer:
        return GemmaLayer(self, loader, info)

    def load(self, loader: Loader) -> Model:
        return Gemma(self, loader)


class GemmaLayer:
    def __init__(self, config: Gemma3Config, loader: Loader, info: LayerInfo) -> None:
        self._ops = loader.ops
        self._before_mixer, self._after_mixer, self._before_mlp, self._after_mlp = (
            config.load_norm(loader.at(f"{name}_layernorm"), config.hidden_size)
            for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")
        )
        self._mixer = config.load_mixer(loader, info)
        self._mlp = GatedMlp(loader.at("mlp"), config.hidden_size, config.intermediate_size, False, "gelu")

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        mixed = self._mixer.output(self._mixer.heads(self._before_mixer(residual), context))
        self._ops.add(residual, self._after_mixer(mixed))
        self._ops.add(
            residual, self._after_mlp(self._mlp.down_proj(self._mlp.gate_up_proj(self._before_mlp(residual))))
        )


class Gemma(Llama):
    def __init__(self, config: Gemma3Config, loader: Loader) -> None:
        super().__init__(config, loader)
        self._cap = config.final_logit_softcapping

    def logits(self, hidden: Tensor) -> Tensor:
        logits = super().logits(hidden)
        if self._cap is not None:
            for row in logits:  # one at a time, so that a row's rounding cannot depend on the batch
                row.div_(self._cap).tanh_().mul_(self._cap)
        return logits
