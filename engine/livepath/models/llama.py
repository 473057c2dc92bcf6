"""Llama 1 to 3, and the models that share their architecture: SmolLM, TinyLlama, Yi and others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from livepath.graph import Step
from livepath.layers import Attention, GatedMlp, Loader, MixtureOfExperts, RmsNorm, RopeParameters, Rotary
from livepath.models.base import Model, ModelConfig
from livepath.ops import CacheShape, LayerCache


@dataclass(frozen=True)
class Scales:
    attention: float
    embedding: float = 1.0
    residual: float = 1.0
    logits: float = 1.0


class LlamaConfig(ModelConfig):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    hidden_act: Literal["silu", "swish"] = "silu"
    rms_norm_eps: NonNegativeFloat = 1e-6
    rope_theta: float = Field(10000.0, gt=1)
    rope: RopeParameters = Field(
        default_factory=RopeParameters, validation_alias=AliasChoices("rope_scaling", "rope_parameters")
    )
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        shape = self.cache_shape()
        if self.num_attention_heads % shape.kv_heads:
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if shape.head_dim % 2 or shape.head_dim == 0:
            raise ValueError(f"the head size must be even and positive, not {shape.head_dim}")
        if self.rope.divisors and len(self.rope.divisors) != shape.head_dim // 2:
            raise ValueError(f"RoPE needs {shape.head_dim // 2} divisors, not {len(self.rope.divisors)}")
        return self

    def cache_shape(self) -> CacheShape:
        heads = self.num_attention_heads
        head_dim = self.head_dim or self.hidden_size // heads
        return CacheShape(self.num_hidden_layers, self.num_key_value_heads or heads, head_dim)

    def context_length(self) -> int:
        # Linear scaling stretches the stated limit; the other kinds state the stretched one.
        return int(
            self.max_position_embeddings * (self.rope.factor if self.rope.rope_type == "linear" else 1)
        )

    def spelled_out(self) -> dict[str, Any]:
        shape = self.cache_shape()
        rope = self.rope.spelled_out(self.rope_theta, shape.head_dim, self.max_position_embeddings)
        derived = {"num_key_value_heads": shape.kv_heads, "head_dim": shape.head_dim, "rope_parameters": rope}
        return self.model_dump(exclude={"rope", "rope_theta"}) | derived

    def scales(self) -> Scales:
        return Scales(attention=self.cache_shape().head_dim ** -0.5)

    def load_mlp(self, loader: Loader) -> GatedMlp | MixtureOfExperts:
        return GatedMlp(loader, self.hidden_size, self.intermediate_size, self.mlp_bias)

    def load(self, loader: Loader) -> Model:
        return Llama(self, loader)


class LlamaLayer:
    def __init__(self, config: LlamaConfig, loader: Loader) -> None:
        hidden, shape = config.hidden_size, config.cache_shape()
        self._attention_norm = RmsNorm(loader.at("input_layernorm"), hidden, config.rms_norm_eps)
        self._attention = Attention(
            loader.at("self_attn"),
            hidden,
            config.num_attention_heads,
            shape.kv_heads,
            shape.head_dim,
            config.attention_bias,
            config.scales().attention,
        )
        self._mlp_norm = RmsNorm(loader.at("post_attention_layernorm"), hidden, config.rms_norm_eps)
        self._mlp = config.load_mlp(loader.at("mlp"))
        self._scale = config.scales().residual

    def update(self, residual: Tensor, cos_sin: Tensor, cache: LayerCache, step: Step) -> None:
        self._attention.add_to(residual, self._attention_norm(residual), cos_sin, cache, step, self._scale)
        self._mlp.add_to(residual, self._mlp_norm(residual), self._scale)


class Llama(Model):
    def __init__(self, config: LlamaConfig, loader: Loader) -> None:
        hidden = config.hidden_size
        # Tied weights are saved under either name, or both.
        tables = ["model.embed_tokens", "lm_head"]
        if config.tie_word_embeddings:
            tables = [name for name in tables if loader.has(name)] or tables
        matrices = [loader.linear({name: config.vocab_size}, hidden) for name in tables]
        self._embedding, self._head = matrices[0], matrices[-1]
        self._layers = [
            LlamaLayer(config, loader.at(f"model.layers.{i}")) for i in range(config.num_hidden_layers)
        ]
        self._rotary = Rotary(
            loader.ops,
            config.rope,
            config.rope_theta,
            config.cache_shape().head_dim,
            config.max_position_embeddings,
        )
        self._scales = config.scales()
        self._norm = RmsNorm(loader.at("model.norm"), hidden, config.rms_norm_eps)

    def forward(self, step: Step, caches: Sequence[LayerCache]) -> Tensor:
        residual = self._embedding.embed(step.token_ids, self._scales.embedding)
        cos_sin = self._rotary(step.tokens.positions)
        for layer, cache in zip(self._layers, caches, strict=True):
            layer.update(residual, cos_sin, cache, step)
        return self._norm(residual)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(hidden, self._scales.logits)
