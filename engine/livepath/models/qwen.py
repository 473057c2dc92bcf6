"""Qwen2 and 2.5, Qwen3, Qwen3-MoE (Qwen3-Coder too), and the text model of Qwen3-Omni's thinker."""

from dataclasses import replace
from typing import Self

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt, model_validator

from livepath.layers import AttentionSpec, Loader, MixtureOfExperts, Mlp
from livepath.models.base import require_enough_experts
from livepath.models.mistral import WindowedConfig
from livepath.ops import RouterSpec


class QwenConfig(WindowedConfig):
    max_position_embeddings: PositiveInt = 32768
    use_sliding_window: bool = False
    max_window_layers: NonNegativeInt = 28

    def slides(self, index: int) -> bool:
        return self.use_sliding_window and super().slides(index) and index >= self.max_window_layers


class Qwen2Config(QwenConfig):
    def attention(self, kind: str) -> AttentionSpec:
        return replace(super().attention(kind), qkv_bias=True, output_bias=False)


class Qwen3Config(QwenConfig):
    head_dim: PositiveInt | None = 128

    def attention(self, kind: str) -> AttentionSpec:
        return replace(super().attention(kind), head_norm=self.load_norm)


class Qwen3MoeConfig(Qwen3Config):
    head_dim: PositiveInt | None = None
    num_experts: PositiveInt = Field(128, validation_alias=AliasChoices("num_experts", "num_local_experts"))
    num_experts_per_tok: PositiveInt = 8
    moe_intermediate_size: PositiveInt = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: PositiveInt = 1
    mlp_only_layers: list[int] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_experts, "num_experts")
        return self

    def slides(self, index: int) -> bool:
        return self.use_sliding_window and self.sliding_window is not None

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        if index in self.mlp_only_layers or (index + 1) % self.decoder_sparse_step:
            return super().load_mlp(loader, index)
        return MixtureOfExperts(
            loader,
            self.hidden_size,
            self.moe_intermediate_size,
            self.num_experts,
            self.num_experts_per_tok,
            RouterSpec(renormalizes=self.norm_topk_prob),
        )


class Qwen3OmniConfig(Qwen3MoeConfig):
    rope_theta: float = Field(1e6, gt=1)
    norm_topk_prob: bool = True
    use_sliding_window: bool = True
    sliding_window: PositiveInt | None = None
