"""ModernBERT: an encoder with RoPE and a gated MLP, most of whose layers see only nearby tokens."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from livepath.checkpoint import Mode
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.graph import ForwardBatch
from livepath.layers import LayerNorm, Loader, PackedAttention, RopeParameters, RotaryEmbedding
from livepath.layers.pooling import HeadLayer, activation, load_dense, load_head_norm
from livepath.models.base import Family, Model
from livepath.models.encoder import Encoder, EncoderConfig, encoder_config, renamed
from livepath.ops import Caches, Ops

LayerKind = Literal["full_attention", "sliding_attention"]


class ModernBertConfig(EncoderConfig):
    max_position_embeddings: PositiveInt = 8192
    hidden_activation: Literal["gelu", "silu"] = "gelu"
    norm_eps: NonNegativeFloat = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    local_attention: PositiveInt = 128  # the whole window, of which half is on each side
    global_attn_every_n_layers: PositiveInt = 3
    layer_types: list[LayerKind] | None = None
    global_rope_theta: float = Field(160_000.0, gt=1)
    local_rope_theta: float | None = Field(10_000.0, gt=1)
    rope_parameters: dict[LayerKind, RopeParameters] = Field(default_factory=dict)
    classifier_pooling: Literal["cls", "mean"] = "cls"
    classifier_bias: bool = False
    classifier_activation: str = "gelu"
    is_causal: Literal[False] = False

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.layer_types and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError(f"layer_types must have num_hidden_layers ({self.num_hidden_layers}) entries")
        if self.cache_shape().head_dim % 2:
            raise ValueError("the head size that RoPE rotates must be even")
        return self

    def layer_kind(self, index: int) -> LayerKind:
        if self.layer_types:
            return self.layer_types[index]
        return "sliding_attention" if index % self.global_attn_every_n_layers else "full_attention"

    def load_rotary(self, ops: Ops, kind: LayerKind) -> RotaryEmbedding:
        theta = (kind == "sliding_attention" and self.local_rope_theta) or self.global_rope_theta
        rope = self.rope_parameters.get(kind) or RopeParameters()
        return RotaryEmbedding(ops, rope, theta, self.cache_shape().head_dim, self.max_position_embeddings)

    def load_norm(self, loader: Loader) -> LayerNorm:
        return LayerNorm(loader, self.hidden_size, self.norm_eps, self.norm_bias)

    def load_classifier(self, loader: Loader) -> tuple[Mode, list[HeadLayer]]:
        width = self.hidden_size
        return self.classifier_pooling, [
            load_dense(loader.at("head.dense"), width, width, self.classifier_bias),
            activation(self.classifier_activation),
            load_head_norm(loader.at("head.norm"), width, self.norm_eps, self.norm_bias),
            load_dense(loader.at("classifier"), 1, width),
        ]

    def load(self, loader: Loader) -> Model:
        return ModernBert(self, loader)


class ModernBertLayer:
    def __init__(self, config: ModernBertConfig, loader: Loader, index: int) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        self._ops, self._activation = loader.ops, config.hidden_activation
        self.kind = config.layer_kind(index)
        self._reach = config.local_attention // 2 if self.kind == "sliding_attention" else None
        self._scale = config.cache_shape().head_dim ** -0.5
        # The embeddings' norm serves the first layer.
        self._attn_norm = config.load_norm(loader.at("attn_norm")) if index else None
        self._qkv = loader.linear({"attn.Wqkv": 3 * width}, width, config.attention_bias)
        self._attention_output = loader.linear({"attn.Wo": width}, width, config.attention_bias)
        self._mlp_norm = config.load_norm(loader.at("mlp_norm"))
        self._gate_up = loader.linear({"mlp.Wi": 2 * inner}, width, config.mlp_bias)
        self._down = loader.linear({"mlp.Wo": width}, inner, config.mlp_bias)

    def forward(self, residual: Tensor, attention: PackedAttention, cos_sin: Tensor) -> None:
        projected = self._qkv(self._attn_norm(residual) if self._attn_norm else residual)
        self._ops.apply_rope(projected[:, : 2 * residual.shape[1]], cos_sin)
        self._attention_output.add_to(residual, attention(projected, self._scale, self._reach))
        gates, values = self._gate_up(self._mlp_norm(residual)).chunk(2, 1)
        self._ops.gate(values, gates, self._activation)
        self._down.add_to(residual, values)


class ModernBert(Encoder):
    def __init__(self, config: ModernBertConfig, loader: Loader) -> None:
        self._ops = loader.ops
        self._words = loader.embedding("embeddings.tok_embeddings", config.vocab_size, config.hidden_size)
        self._embedding_norm = config.load_norm(loader.at("embeddings.norm"))
        self._layers = [
            ModernBertLayer(config, loader.at(f"layers.{index}"), index)
            for index in range(config.num_hidden_layers)
        ]
        self._rotaries = {layer.kind: config.load_rotary(loader.ops, layer.kind) for layer in self._layers}
        self._final_norm = config.load_norm(loader.at("final_norm"))

    def forward(self, batch: ForwardBatch, caches: Caches) -> Tensor:
        cos_sin = {
            kind: rotary(batch.attention_metadata.positions) for kind, rotary in self._rotaries.items()
        }
        attention = PackedAttention(self._ops, batch, caches.attention[0])
        residual = self._embedding_norm(self._words.embed(batch.token_ids))
        for layer in self._layers:
            layer.forward(residual, attention, cos_sin[layer.kind])
        return self._final_norm(residual)


class ModernBertGguf(GgufArchitecture):
    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "norm_eps": "attention.layer_norm_epsilon",
        "local_attention": "attention.sliding_window",
    }
    tensor_names: ClassVar[dict[str, str]] = {
        "attn_norm": "attn_norm",
        "attn.Wqkv": "attn_qkv",
        "attn.Wo": "attn_output",
        "mlp_norm": "ffn_norm",
        "mlp.Wi": "ffn_up",
        "mlp.Wo": "ffn_down",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        pattern = file.get("attention.sliding_window_pattern")
        own = {
            "rope_parameters": None,
            "global_rope_theta": file.get("rope.freq_base"),
            "local_rope_theta": file.get("rope.freq_base_swa") or 10_000.0,
            "hidden_activation": file.get("hidden_activation"),
            "norm_bias": file.has_tensor("_norm.bias"),
            "mlp_bias": file.has_tensor(".ffn_up.bias"),
            "classifier_bias": file.has_tensor("cls.bias"),
            "classifier_activation": file.get("classifier.activation"),
            "classifier_pooling": "cls" if file.get("classifier.pooling_type") == 2 else "mean",
        }
        if file.is_list("attention.sliding_window_pattern"):
            own["layer_types"] = file.layer_types("sliding_attention", "attention.sliding_window_pattern", 0)
        else:
            own["global_attn_every_n_layers"] = pattern
        return super().read_config(file) | own | encoder_config(file, "ModernBert")

    def fused_tensors(self, config: Config, layer: int) -> dict[str, dict[str, int]]:
        return {}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        prefixes = {
            "model.embed_tokens.": "embeddings.tok_embeddings.",
            "model.norm.": "final_norm.",
            "model.": "",
            "token_embd_norm.": "embeddings.norm.",
            "cls.output.": "classifier.",
            "cls.norm.": "head.norm.",
            "cls.": "head.dense.",
        }
        return renamed(tensors, prefixes)


FAMILIES = (
    Family(
        model_type="modernbert",
        config=ModernBertConfig,
        architectures=("ModernBertModel", "ModernBertForMaskedLM", "ModernBertForSequenceClassification"),
        gguf=(ModernBertGguf("modern-bert"),),
        tensor_name=lambda label: label.removeprefix("model."),
        spare_prefixes=("head.", "decoder."),
    ),
)
