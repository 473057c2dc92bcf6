"""Gemma 3's text model: mostly sliding-window layers, with a norm after each block as well as before it."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import AliasChoices, AliasPath, Field, PositiveFloat, PositiveInt
from torch import Tensor

from livepath.checkpoint import Wrapper
from livepath.checkpoint.gguf.architecture import (
    Config,
    GgufArchitecture,
    NamedTensors,
    Tensors,
    plus_constant,
)
from livepath.checkpoint.gguf.metadata import GgufMetadata, rope_metadata
from livepath.errors import ModelError
from livepath.graph import ForwardBatch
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
from livepath.models.base import Family, Model
from livepath.models.decoder import Layer, Llama
from livepath.models.llama import FULL, SLIDING, Scales
from livepath.models.mistral import WindowedConfig
from livepath.ops import AttentionMetadata, Ops

WINDOW_PATTERN = "attention.sliding_window_pattern"
_LAYERS_OF_27B = 62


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

    def has_sliding_window(self, index: int) -> bool:
        return (index + 1) % self.sliding_window_pattern != 0

    def scaled_context(self) -> int:
        return self.max_position_embeddings  # it already includes the scaling

    def with_defaults(self) -> dict[str, Any]:
        keys = super().with_defaults()
        local = self.local_rope.with_defaults(
            self.rope_local_base_freq, self.shape_of(SLIDING).head_dim, self.scaled_context()
        )
        del keys["local_rope"]
        return keys | {"rope_parameters": {FULL: keys["rope_parameters"], SLIDING: local}}

    def bidirectional_layer_types(self) -> tuple[str, ...]:
        return FULL, SLIDING

    def scales(self) -> Scales:
        return Scales(attention=self.query_pre_attn_scalar**-0.5, embedding=self.hidden_size**0.5)

    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), head_norm=self.load_norm)

    def load_rotary(self, ops: Ops, kind: str) -> RotaryEmbedding:
        if kind == FULL:
            return super().load_rotary(ops, kind)
        return RotaryEmbedding(
            ops,
            self.local_rope,
            self.rope_local_base_freq,
            self.shape_of(SLIDING).head_dim,
            self.scaled_context(),
        )

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps, offset=1)

    def load_mlp(self, loader: Loader, index: int) -> GatedMlp:
        return GatedMlp(loader, self.hidden_size, self.intermediate_size, False, "gelu")

    def load_layer(self, loader: Loader, info: LayerInfo) -> Layer:
        return GemmaLayer(self, loader, info)

    def load(self, loader: Loader) -> Model:
        return Gemma(self, loader)


class GemmaLayer:
    def __init__(self, config: Gemma3Config, loader: Loader, info: LayerInfo) -> None:
        self._ops = loader.ops
        (
            self.input_layernorm,
            self._post_attention_layernorm,
            self._pre_feedforward_layernorm,
            self._post_feedforward_layernorm,
        ) = (
            config.load_norm(loader.at(f"{name}_layernorm"), config.hidden_size)
            for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")
        )
        self.mixer = config.load_mixer(loader, info)
        self._mlp = config.load_mlp(loader.at("mlp"), info.index)

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        attended = self.mixer.o_proj(self.mixer.forward(self.input_layernorm(residual), context))
        self._ops.add(residual, self._post_attention_layernorm(attended))
        self._ops.add(residual, self._post_feedforward_layernorm(self._feed_forward(residual)))

    def _feed_forward(self, residual: Tensor) -> Tensor:
        return self._mlp.down_proj(self._mlp.gate_up_proj(self._pre_feedforward_layernorm(residual)))


class Gemma(Llama):
    def __init__(self, config: Gemma3Config, loader: Loader) -> None:
        super().__init__(config, loader)
        self._softcap = config.final_logit_softcapping
        self._bidirectional_kinds = config.bidirectional_layer_types()

    def _image_attention(self, batch: ForwardBatch) -> dict[str, AttentionMetadata]:
        causal = {FULL: batch.attention_metadata, SLIDING: batch.window_metadata}
        kinds = self._bidirectional_kinds if batch.embeddings else ()
        return {kind: batch.seeing_whole_images(self._ops, causal[kind]) for kind in kinds}

    def logits(self, hidden: Tensor) -> Tensor:
        logits = super().logits(hidden)
        if self._softcap is not None:
            self._ops.soft_cap(logits, self._softcap)
        return logits


class Gemma3Gguf(GgufArchitecture):
    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "final_logit_softcapping": "final_logit_softcapping"
    }
    tensor_names: ClassVar[dict[str, str]] = GgufArchitecture.tensor_names | {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        window = file.count("attention.sliding_window", 0)
        period = 6 if file.is_list(WINDOW_PATTERN) else file.count(WINDOW_PATTERN, 6)
        local = {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa") or 10000.0}
        return config | {
            "sliding_window": window or None,
            "layer_types": file.layer_types(
                "sliding_attention" if window else "full_attention", WINDOW_PATTERN, period
            ),
            "rope_parameters": {"full_attention": config["rope_parameters"], "sliding_attention": local},
            "query_pre_attn_scalar": _attention_scalar(config),
            "final_logit_softcapping": config.get("final_logit_softcapping") or None,
        }

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return super().assumed_config(config) | {"query_pre_attn_scalar": _attention_scalar(config)}

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        return rope_metadata(rope["full_attention"]) | sliding_rope_metadata(rope)

    def window_metadata(self, config: Config) -> dict[str, Any]:
        slides = [kind == "sliding_attention" for kind in config["layer_types"]]
        if not any(slides):
            return {}
        period = [*slides, False].index(False) + 1
        is_regular = slides == [(layer + 1) % period > 0 for layer in range(len(slides))]
        return {
            "attention.sliding_window": config["sliding_window"],
            WINDOW_PATTERN: period if is_regular else slides,
        }

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _shift_norm_weights(tensors, -1)

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _shift_norm_weights(tensors, 1)


def sliding_rope_metadata(rope: dict[str, Any]) -> dict[str, Any]:
    local = rope_metadata(rope["sliding_attention"])
    if len(local) > 1:
        raise ModelError("GGUF has no place for this model's RoPE scaling in its sliding layers.")
    return {"rope.freq_base_swa": local["rope.freq_base"]}


def _attention_scalar(config: Config) -> int:
    """GGUF has no key for query_pre_attn_scalar. llama.cpp recognises the one exception by its depth."""
    if config["num_hidden_layers"] == _LAYERS_OF_27B:
        return int(config["hidden_size"] // (config["num_attention_heads"] or 1))
    return int(config["head_dim"])


def _shift_norm_weights(tensors: Tensors, shift: float) -> NamedTensors:
    return ((name, plus_constant(each, shift) if "norm" in name else each) for name, each in tensors.items())


FAMILIES = (
    Family(
        model_type="gemma3_text",
        config=Gemma3Config,
        architectures=("Gemma3ForCausalLM",),
        gguf=(Gemma3Gguf("gemma3"),),
        wrappers=(Wrapper("gemma3", ("vision_tower", "multi_modal_projector")),),
        ties_embeddings=True,
        overflows_float16=True,
    ),
)
