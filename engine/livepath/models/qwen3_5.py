"""Qwen3.5 and 3.6, dense and MoE: gated delta nets, with attention in every few layers."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt, model_validator

from livepath.layers import (
    AttentionSpec,
    GatedDeltaNet,
    GatedSharedExpert,
    LayerInfo,
    Loader,
    MixtureOfExperts,
    Mlp,
    MlpSum,
    RmsNorm,
    TokenMixer,
)
from livepath.models.base import require_enough_experts
from livepath.models.llama import FULL, LINEAR, LlamaConfig
from livepath.ops import StateShape


class Qwen35Config(LlamaConfig):
    max_position_embeddings: PositiveInt = 32768
    head_dim: PositiveInt | None = 256
    partial_rotary_factor: float = Field(0.25, gt=0, le=1)
    layer_types: list[Literal["full_attention", "linear_attention"]] | None = None
    full_attention_interval: PositiveInt = 4
    linear_num_key_heads: PositiveInt = 16
    linear_num_value_heads: PositiveInt = 32
    linear_key_head_dim: PositiveInt = 128
    linear_value_head_dim: PositiveInt = 128
    linear_conv_kernel_dim: PositiveInt = 4
    linear_value_heads_tiled: bool = False  # the order in which GGUF stores them
    output_gate_type: Literal["silu", "swish"] = "silu"
    mtp_num_hidden_layers: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_delta_net(self) -> Self:
        if self.linear_num_value_heads % self.linear_num_key_heads:
            raise ValueError("linear_num_value_heads must be a multiple of linear_num_key_heads")
        return self

    def layer_kinds(self) -> list[str]:
        numbers = range(1, self.num_hidden_layers + 1)
        return list(
            self.layer_types
            or (LINEAR if number % self.full_attention_interval else FULL for number in numbers)
        )

    def state_shape(self) -> StateShape | None:
        return self._delta_net() if LINEAR in self.layer_kinds() else None

    def _delta_net(self) -> StateShape:
        return StateShape(
            layers=self.layer_kinds().count(LINEAR),
            key_heads=self.linear_num_key_heads,
            value_heads=self.linear_num_value_heads,
            key_dim=self.linear_key_head_dim,
            value_dim=self.linear_value_head_dim,
            taps=self.linear_conv_kernel_dim,
            is_tiled=self.linear_value_heads_tiled,
        )

    def rotates_part(self) -> bool:
        return True

    def rotary_dim(self) -> int:
        return int(super().rotary_dim() * (self.rope.partial_rotary_factor or self.partial_rotary_factor))

    def with_defaults(self) -> dict[str, Any]:
        keys = super().with_defaults()
        keys["rope_parameters"]["partial_rotary_factor"] = self.rotary_dim() / keys["head_dim"]
        return keys

    def attention(self, kind: str) -> AttentionSpec:
        return replace(super().attention(kind), head_norm=self.load_norm, is_gated=True)

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps, offset=1)

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        if info.kind == FULL:
            return super().load_mixer(loader, info)
        return GatedDeltaNet(
            loader.at("linear_attn"), self.hidden_size, self._delta_net(), self.rms_norm_eps, info
        )


class Qwen35MoeConfig(Qwen35Config):
    intermediate_size: Any = None  # every layer has experts
    num_experts: PositiveInt = Field(256, validation_alias=AliasChoices("num_experts", "num_local_experts"))
    num_experts_per_tok: PositiveInt = 8
    moe_intermediate_size: PositiveInt = 512
    shared_expert_intermediate_size: PositiveInt = 512
    norm_topk_prob: Literal[True] = True

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_experts, "num_experts")
        return self

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        hidden = self.hidden_size
        return MlpSum(
            MixtureOfExperts(
                loader, hidden, self.moe_intermediate_size, self.num_experts, self.num_experts_per_tok
            ),
            GatedSharedExpert(loader, hidden, self.shared_expert_intermediate_size),
        )
