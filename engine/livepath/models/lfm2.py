"""Liquid AI's LFM2 and LFM2.5, dense and MoE: gated short convolutions, with attention in a few layers."""

import re
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from gguf import ExpertGatingFuncType
from pydantic import (
    AliasChoices,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.errors import ModelError
from livepath.layers import (
    AttentionSpec,
    GatedMlp,
    LayerInfo,
    Loader,
    MixtureOfExperts,
    Mlp,
    MoeSpec,
    ShortConvolution,
    TokenMixer,
)
from livepath.models.base import Family, require_enough_experts
from livepath.models.llama import FULL, LINEAR, LlamaConfig, default_rope_theta
from livepath.ops import ConvolutionShape, RouterSpec

_KV_HEADS = "attention.head_count_kv"
# Llama's names for the parts of a tensor's name.
_RENAMED = {
    "embedding_norm": "norm",
    "operator_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "q_layernorm": "q_norm",
    "k_layernorm": "k_norm",
    "self_attn.out_proj": "self_attn.o_proj",
    "conv.conv": "conv.conv1d",
    "feed_forward": "mlp",
    "expert_bias": "router.expert_bias",
    "w1": "gate_proj",
    "w2": "down_proj",
    "w3": "up_proj",
}
_RENAMED_PART = re.compile(rf"\b({'|'.join(map(re.escape, _RENAMED))})\b")


class Lfm2Config(LlamaConfig):
    max_position_embeddings: PositiveInt = 128000
    intermediate_size: PositiveInt = Field(validation_alias=AliasChoices("block_ff_dim", "intermediate_size"))
    num_key_value_heads: PositiveInt | None = 8
    rms_norm_eps: NonNegativeFloat = Field(1e-5, validation_alias=AliasChoices("norm_eps", "rms_norm_eps"))
    rope_theta: float = default_rope_theta(1e6)
    tie_word_embeddings: bool = Field(
        True, validation_alias=AliasChoices("tie_embedding", "tie_word_embeddings")
    )
    layer_types: list[Literal["full_attention", "conv"]] | None = None
    full_attn_idxs: list[int] | None = None
    conv_L_cache: PositiveInt = Field(3, le=8)  # the convolution's taps
    conv_bias: bool = False
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: PositiveFloat | None = 1.0
    block_multiple_of: PositiveInt = 256

    def resolved_layer_types(self) -> list[str]:
        if self.layer_types:
            return [LINEAR if kind == "conv" else FULL for kind in self.layer_types]
        attending = range(self.num_hidden_layers) if self.full_attn_idxs is None else self.full_attn_idxs
        return [FULL if index in attending else LINEAR for index in range(self.num_hidden_layers)]

    def state_shape(self) -> ConvolutionShape | None:
        return shape if (shape := self._convolutions()).layers else None

    def _convolutions(self) -> ConvolutionShape:
        return ConvolutionShape(
            self.resolved_layer_types().count(LINEAR), self.hidden_size, self.conv_L_cache
        )

    def mlp_width(self) -> int:
        if not self.block_auto_adjust_ff_dim:
            return self.intermediate_size
        width = int(2 * self.intermediate_size / 3)
        if self.block_ffn_dim_multiplier is None:
            return width
        return (
            -(-int(self.block_ffn_dim_multiplier * width) // self.block_multiple_of) * self.block_multiple_of
        )

    def with_defaults(self) -> dict[str, Any]:
        return super().with_defaults() | {
            "intermediate_size": self.mlp_width(),
            "block_auto_adjust_ff_dim": False,
        }

    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), head_norm=self.load_norm)

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        if info.kind == FULL:
            return super().load_mixer(loader, info)
        return ShortConvolution(loader.at("conv"), self._convolutions(), self.conv_bias, info)

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        return GatedMlp(loader, self.hidden_size, self.mlp_width(), bias=False)


class Lfm2MoeConfig(Lfm2Config):
    num_dense_layers: NonNegativeInt = 2
    num_experts: PositiveInt = 32
    num_experts_per_tok: PositiveInt = 4
    moe_intermediate_size: PositiveInt = 1792
    use_expert_bias: bool = True
    norm_topk_prob: bool = True
    routed_scaling_factor: PositiveFloat = 1.0

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_experts, "num_experts")
        return self

    def mlp_width(self) -> int:
        return self.intermediate_size

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        if index < self.num_dense_layers:
            return super().load_mlp(loader, index)
        router = RouterSpec(is_sigmoid=True, renormalizes=self.norm_topk_prob)
        if self.use_expert_bias:
            router = replace(
                router, bias=loader.ops.constant(loader.floats("router.expert_bias", self.num_experts))
            )
        spec = MoeSpec(
            self.hidden_size, self.moe_intermediate_size, self.num_experts, self.num_experts_per_tok
        )
        return MixtureOfExperts(loader, spec, router, self.routed_scaling_factor)


class Lfm2Gguf(GgufArchitecture):
    """llama.cpp's `lfm2` and `lfm2moe`. A layer with no KV heads is a convolution."""

    config_keys: ClassVar[dict[str, str]] = {
        ours: key for ours, key in GgufArchitecture.config_keys.items() if key != _KV_HEADS
    } | {
        "conv_L_cache": "shortconv.l_cache",
        "num_experts": "expert_count",
        "moe_intermediate_size": "expert_feed_forward_length",
        "num_dense_layers": "leading_dense_block_count",
    }
    tensor_names: ClassVar[dict[str, str]] = GgufArchitecture.tensor_names | {
        "model.norm": "token_embd_norm",
        "conv.conv1d": "shortconv.conv",
        "conv.in_proj": "shortconv.in_proj",
        "conv.out_proj": "shortconv.out_proj",
        "mlp.router.expert_bias": "exp_probs_b.bias",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        if file.get("attention.sliding_window"):
            raise ModelError(f"{file.architecture}.attention.sliding_window is not supported.")
        heads = file.counts(_KV_HEADS)
        return super().read_config(file) | {
            "num_key_value_heads": max(heads) or None,
            "layer_types": [FULL if each else "conv" for each in heads],
            "block_auto_adjust_ff_dim": False,
        }

    def metadata(self, config: Config) -> dict[str, Any]:
        return super().metadata(config) | {
            _KV_HEADS: [config["num_key_value_heads"] * (kind == FULL) for kind in config["layer_types"]],
            "expert_gating_func": ExpertGatingFuncType.SIGMOID.value if "num_experts" in config else None,
        }

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return super().assumed_config(config) | {
            "head_dim": config["hidden_size"] // config["num_attention_heads"],
            "conv_bias": False,
            "use_expert_bias": True,
            "norm_topk_prob": True,
            "routed_scaling_factor": 1.0,
        }


def _tensor_name(label: str) -> str:
    return _RENAMED_PART.sub(lambda found: _RENAMED[found[0]], label)


FAMILIES = tuple(
    Family(
        model_type=model_type,
        config=config,
        architectures=(architecture,),
        gguf=(Lfm2Gguf(model_type.replace("_", "")),),
        ties_embeddings=True,
        tensor_name=_tensor_name,
    )
    for model_type, config, architecture in (
        ("lfm2", Lfm2Config, "Lfm2ForCausalLM"),
        ("lfm2_moe", Lfm2MoeConfig, "Lfm2MoeForCausalLM"),
    )
)
