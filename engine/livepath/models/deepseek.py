"""DeepSeek-V2 and GLM4-MoE-Lite (GLM-4.7-Flash): latent attention, with routed and shared experts."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from livepath.layers import (
    GatedMlp,
    LatentAttention,
    LatentSpec,
    LayerInfo,
    Loader,
    MixtureOfExperts,
    Mlp,
    MlpSum,
    TokenMixer,
)
from livepath.models.base import require_enough_experts
from livepath.models.llama import LlamaConfig, Scales
from livepath.ops import CacheShape, RouterSpec


class DeepseekV2Config(LlamaConfig):
    q_lora_rank: PositiveInt | None = 1536
    kv_lora_rank: PositiveInt = 512
    qk_nope_head_dim: PositiveInt = 128
    qk_rope_head_dim: PositiveInt = 64
    v_head_dim: PositiveInt = 128
    rope_interleave: bool = True
    first_k_dense_replace: NonNegativeInt = 0
    moe_layer_freq: Literal[1] = 1
    moe_intermediate_size: PositiveInt = 1407
    n_routed_experts: PositiveInt = 64
    n_shared_experts: NonNegativeInt = 2
    num_experts_per_tok: PositiveInt
    routed_scaling_factor: PositiveFloat = 1.0
    # No published checkpoint sets this, and implementations disagree on what it would mean.
    norm_topk_prob: Literal[False] = False
    scoring_func: Literal["softmax"] = "softmax"
    topk_method: Literal["greedy", "group_limited_greedy"] = "greedy"
    n_group: PositiveInt = 1
    topk_group: PositiveInt = 1

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        router = self.router()
        if self.n_routed_experts % router.groups or router.kept_groups > router.groups:
            raise ValueError("n_group must divide n_routed_experts, and be at least topk_group")
        eligible = self.n_routed_experts // router.groups * router.kept_groups
        require_enough_experts(
            self.num_experts_per_tok, eligible, f"the {eligible} experts that may be chosen"
        )
        return self

    def cache_shape(self) -> CacheShape:
        return CacheShape(
            self.num_hidden_layers, 1, self.kv_lora_rank + self.qk_rope_head_dim, self.kv_lora_rank
        )

    def rotary_dim(self) -> int:
        return self.qk_rope_head_dim

    def scales(self) -> Scales:
        rope = self.rope
        gain = 1.0 if rope.rope_type == "default" else rope.yarn_gain(rope.mscale_all_dim or 0)
        return Scales(attention=gain**2 * (self.qk_nope_head_dim + self.qk_rope_head_dim) ** -0.5)

    def is_dense(self, index: int) -> bool:
        return index < self.first_k_dense_replace

    def router(self) -> RouterSpec:
        if self.topk_method == "greedy":
            return RouterSpec(renormalizes=False)
        return RouterSpec(renormalizes=False, groups=self.n_group, kept_groups=self.topk_group)

    def load_router(self, loader: Loader) -> RouterSpec:
        return self.router()

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        spec = LatentSpec(
            hidden=self.hidden_size,
            heads=self.num_attention_heads,
            query_rank=self.q_lora_rank,
            rank=self.kv_lora_rank,
            plain_dim=self.qk_nope_head_dim,
            rotary_dim=self.qk_rope_head_dim,
            value_dim=self.v_head_dim,
            scale=self.scales().attention,
            epsilon=self.rms_norm_eps,
            bias=self.attention_bias,
            interleaved=self.rope_interleave,
        )
        return LatentAttention(loader.at("self_attn"), spec, info)

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        if self.is_dense(index):
            return super().load_mlp(loader, index)
        hidden, width = self.hidden_size, self.moe_intermediate_size
        routed = MixtureOfExperts(
            loader,
            hidden,
            width,
            self.n_routed_experts,
            self.num_experts_per_tok,
            self.load_router(loader.at("router")),
            self.routed_scaling_factor,
        )
        if self.n_shared_experts == 0:
            return routed
        shared = GatedMlp(loader.at("shared_experts"), hidden, width * self.n_shared_experts, self.mlp_bias)
        return MlpSum(routed, shared)


class Glm4MoeLiteConfig(DeepseekV2Config):
    max_position_embeddings: PositiveInt = 202752
    rms_norm_eps: NonNegativeFloat = 1e-5
    q_lora_rank: PositiveInt | None = 768
    qk_nope_head_dim: PositiveInt = 192
    v_head_dim: PositiveInt = 256
    first_k_dense_replace: NonNegativeInt = 1
    mlp_layer_types: list[Literal["dense", "sparse"]] | None = None
    moe_intermediate_size: PositiveInt = 1536
    n_shared_experts: NonNegativeInt = 1
    num_experts_per_tok: PositiveInt = 4
    routed_scaling_factor: PositiveFloat = 1.8
    norm_topk_prob: bool = True  # type: ignore[assignment]
    # There is one way to route, whatever these say.
    scoring_func: Any = Field(None, exclude=True)
    topk_method: Any = Field(None, exclude=True)

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.mlp_layer_types is not None and len(self.mlp_layer_types) < self.num_hidden_layers:
            raise ValueError(
                f"mlp_layer_types must have num_hidden_layers ({self.num_hidden_layers}) entries"
            )
        return self

    def is_dense(self, index: int) -> bool:
        return self.mlp_layer_types[index] == "dense" if self.mlp_layer_types else super().is_dense(index)

    def with_defaults(self) -> dict[str, Any]:
        kinds = ["dense" if self.is_dense(index) else "sparse" for index in range(self.num_hidden_layers)]
        return super().with_defaults() | {"mlp_layer_types": kinds}

    def router(self) -> RouterSpec:
        return RouterSpec(
            is_sigmoid=True,
            renormalizes=self.norm_topk_prob,
            groups=self.n_group,
            kept_groups=self.topk_group,
        )

    def load_router(self, loader: Loader) -> RouterSpec:
        bias = loader.floats("e_score_correction_bias", self.n_routed_experts)
        return replace(self.router(), bias=loader.ops.constant(bias))
