"""Llama 1 to 3, SmolLM, TinyLlama and Yi.

This is also the base of every other text family, which subclasses `LlamaConfig` and overrides the `load_*`
methods for the blocks that differ. `decoder` runs those blocks.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, Self

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from livepath.checkpoint import Wrapper
from livepath.layers import (
    Attention,
    AttentionSpec,
    GatedMlp,
    LayerInfo,
    Loader,
    Mlp,
    RmsNorm,
    RopeParameters,
    RotaryEmbedding,
    TokenMixer,
)
from livepath.models.base import Family, Model, ModelConfig
from livepath.models.decoder import Layer, Llama, LlamaLayer
from livepath.models.llama_gguf import LlamaGguf
from livepath.ops import CacheShape, Ops

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"


@dataclass(frozen=True)
class Scales:
    """Constant multipliers of the attention scores, the embeddings, each block's output and the logits."""

    attention: float
    embedding: float = 1.0
    residual: float = 1.0
    logits: float = 1.0


class DualChunkAttention(BaseModel):
    """Qwen's method for very long contexts. It is not supported, but equals plain attention in one chunk."""

    chunk_size: PositiveInt
    local_size: NonNegativeInt
    original_max_position_embeddings: NonNegativeInt = 0  # past this, it also rescales the scores

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.local_size >= self.chunk_size:
            raise ValueError("local_size must be less than chunk_size")
        return self

    def plain_length(self) -> int:
        first_chunk = self.chunk_size - self.local_size
        return min(first_chunk, self.original_max_position_embeddings or first_chunk)


def default_rope_theta(default: float) -> Any:
    """People add rope_scaling to a config that keeps its base under rope_parameters, so that is read too."""
    return Field(
        default, gt=1, validation_alias=AliasChoices("rope_theta", AliasPath("rope_parameters", "rope_theta"))
    )


class LlamaConfig(ModelConfig):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt = Field(le=10_000)
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    hidden_act: Literal["silu", "swish"] = "silu"
    rms_norm_eps: NonNegativeFloat = 1e-6
    rope_theta: float = default_rope_theta(10000.0)
    rope: RopeParameters = Field(
        default_factory=RopeParameters, validation_alias=AliasChoices("rope_scaling", "rope_parameters")
    )
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    dual_chunk_attention_config: DualChunkAttention | None = Field(None, exclude=True)
    # Any other value would change the answers in a way that is not supported.
    is_causal: Literal[True] = True
    use_bidirectional_attention: Literal[False] = False
    attn_logit_softcapping: None = None
    llama_4_scaling: None = None
    partial_rotary_factor: float = Field(1.0, gt=0, le=1)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.resolved_layer_types()) != self.num_hidden_layers:
            raise ValueError(f"layer_types must have num_hidden_layers ({self.num_hidden_layers}) entries")
        rotary_dim = self.rotary_dim()
        if any(self.num_attention_heads % self.shape_of(kind).kv_heads for kind in (FULL, SLIDING)):
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if rotary_dim % 2 or rotary_dim == 0:
            raise ValueError(f"the head size that RoPE rotates must be even and positive, not {rotary_dim}")
        if self._rotated_share() != 1 and not self.supports_partial_rope():
            raise ValueError("a partial_rotary_factor other than 1 is not supported for this family")
        for name in ("divisors", "short_factor", "long_factor"):
            if (values := getattr(self.rope, name)) and len(values) != rotary_dim // 2:
                raise ValueError(f"RoPE needs {rotary_dim // 2} {name}, not {len(values)}")
        return self

    @model_validator(mode="after")
    def _infer_rope_factor(self) -> Self:
        rope = self.rope
        if rope.rope_type in ("yarn", "longrope") and "factor" not in rope.model_fields_set:
            rope.factor = self.max_position_embeddings / (
                rope.original_max_position_embeddings or self.max_position_embeddings
            )
        return self

    def resolved_layer_types(self) -> list[str]:
        """Returns each layer's type, as in transformers' `layer_types`: FULL, SLIDING or LINEAR."""
        return [FULL] * self.num_hidden_layers

    def cache_shape(self) -> CacheShape:
        heads = self.num_attention_heads
        layers = max(
            1, sum(kind != LINEAR for kind in self.resolved_layer_types())
        )  # a block cannot be empty
        return CacheShape(
            layers, self.num_key_value_heads or heads, self.head_dim or self.hidden_size // heads
        )

    def shape_of(self, kind: str) -> CacheShape:
        """Returns a shape that has the KV heads and the head size of one type of layer."""
        return self.cache_shape()

    def cache_indices(self) -> list[int]:
        """Returns each layer's place among the caches or the states of its type."""
        counters: defaultdict[str, Iterator[int]] = defaultdict(count)
        return [next(counters[kind]) for kind in self.resolved_layer_types()]

    def rotary_dim(self) -> int:
        return int(self.cache_shape().head_dim * self._rotated_share())

    def _rotated_share(self) -> float:
        if self.rope.rope_type == "proportional":  # it pairs dimensions across the whole head
            return 1
        return self.rope.partial_rotary_factor or self.partial_rotary_factor

    def fit_to(self, context: int) -> None:
        """LongRoPE's divisors are chosen once, as in vLLM and llama.cpp, so cached prefixes stay valid."""
        trained = self.rope.original_max_position_embeddings or self.max_position_embeddings
        self.rope.uses_long_factor = context > trained

    def supports_partial_rope(self) -> bool:
        """Says whether the family reads `partial_rotary_factor`."""
        return False

    def context_length(self) -> int:
        chunks, scaled = self.dual_chunk_attention_config, self.scaled_context()
        return min(scaled, chunks.plain_length()) if chunks else scaled

    def context_note(self) -> str | None:
        if self.context_length() == self.scaled_context():
            return None
        return "Longer sequences need the model's dual_chunk_attention_config, which is not supported."

    def scaled_context(self) -> int:
        """Returns the context length after RoPE scaling."""
        rope, stated = self.rope, self.max_position_embeddings
        if rope.rope_type == "yarn":  # people add it to a config and leave the stated limit as it was
            return max(stated, int((rope.original_max_position_embeddings or 0) * rope.factor))
        return int(stated * (rope.factor if rope.rope_type == "linear" else 1))

    def with_defaults(self) -> dict[str, Any]:
        shape = self.cache_shape()
        stated = self.context_length() if self.context_note() else self.max_position_embeddings
        return self.model_dump(exclude={"rope", "rope_theta"}) | {
            "max_position_embeddings": stated,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_dim,
            "layer_types": self.resolved_layer_types(),
            "mrope_section": self.rope.mrope_section,
            "rope_parameters": self.rope.with_defaults(
                self.rope_theta, self.rotary_dim(), self.max_position_embeddings
            ),
        }

    def bidirectional_layer_types(self) -> tuple[str, ...]:
        """Returns the types of layer in which an image's tokens attend to each other both ways."""
        return ()

    def scales(self) -> Scales:
        return Scales(attention=self.cache_shape().head_dim ** -0.5)

    def attention_spec(self, kind: str) -> AttentionSpec:
        shape = self.shape_of(kind)
        return AttentionSpec(
            hidden=self.hidden_size,
            heads=self.num_attention_heads,
            kv_heads=shape.kv_heads,
            head_dim=shape.head_dim,
            scale=self.scales().attention,
            qkv_bias=self.attention_bias,
            output_bias=self.attention_bias,
            window=None,
        )

    def load_rotary(self, ops: Ops, kind: str) -> RotaryEmbedding:
        return RotaryEmbedding(
            ops, self.rope, self.rope_theta, self.rotary_dim(), self.max_position_embeddings
        )

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps)

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        return Attention(loader.at("self_attn"), self.attention_spec(info.kind), info)

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        return GatedMlp(loader, self.hidden_size, self.intermediate_size, self.mlp_bias)

    def load_layer(self, loader: Loader, info: LayerInfo) -> Layer:
        return LlamaLayer(self, loader, info)

    def load(self, loader: Loader) -> Model:
        return Llama(self, loader)


# SmolVLM2's configs leave out the keys that have transformers' defaults.
_DEFAULTS = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}

FAMILIES = (
    Family(
        model_type="llama",
        config=LlamaConfig,
        architectures=("LlamaForCausalLM", "LLaMAForCausalLM"),
        gguf=(LlamaGguf("llama"),),
        wrappers=tuple(
            Wrapper(name, ("vision_model", "connector"), defaults=_DEFAULTS)
            for name in ("idefics3", "smolvlm")
        ),
    ),
)
