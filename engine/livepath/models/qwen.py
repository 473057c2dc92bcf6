"""Qwen2 and 2.5, Qwen3, Qwen3-MoE (Qwen3-Coder too), and the text model of Qwen3-Omni's thinker."""

from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt, model_validator

from livepath.checkpoint import Wrapper
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.layers import AttentionSpec, Loader, MixtureOfExperts, Mlp, MoeSpec
from livepath.models.base import Family, require_enough_experts
from livepath.models.mistral import WindowedConfig
from livepath.ops import RouterSpec


class QwenConfig(WindowedConfig):
    max_position_embeddings: PositiveInt = 32768
    use_sliding_window: bool = False
    max_window_layers: NonNegativeInt = 28

    def has_sliding_window(self, index: int) -> bool:
        return (
            self.use_sliding_window and super().has_sliding_window(index) and index >= self.max_window_layers
        )


class Qwen2Config(QwenConfig):
    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), qkv_bias=True, output_bias=False)


class Qwen3Config(QwenConfig):
    head_dim: PositiveInt | None = 128

    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), head_norm=self.load_norm)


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

    def has_sliding_window(self, index: int) -> bool:
        return self.use_sliding_window and self.sliding_window is not None

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        if index in self.mlp_only_layers or (index + 1) % self.decoder_sparse_step:
            return super().load_mlp(loader, index)
        spec = MoeSpec(
            self.hidden_size, self.moe_intermediate_size, self.num_experts, self.num_experts_per_tok
        )
        return MixtureOfExperts(loader, spec, RouterSpec(renormalizes=self.norm_topk_prob))


class Qwen3OmniConfig(Qwen3MoeConfig):
    rope_theta: float = Field(1e6, gt=1)
    norm_topk_prob: bool = True
    use_sliding_window: bool = True
    sliding_window: PositiveInt | None = None


class Qwen2Gguf(GgufArchitecture):
    def assumed_config(self, config: Config) -> dict[str, Any]:
        return {"head_dim": config["hidden_size"] // config["num_attention_heads"]}


class Qwen3MoeGguf(GgufArchitecture):
    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "num_experts": "expert_count",
        "moe_intermediate_size": "expert_feed_forward_length",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        return super().read_config(file) | {"norm_topk_prob": True}

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return super().assumed_config(config) | {
            "norm_topk_prob": True,
            "mlp_only_layers": [],
            "decoder_sparse_step": 1,
        }


_OMNI_TOWERS = ("audio_tower", "visual", "talker", "code2wav")


FAMILIES = (
    Family(
        model_type="qwen2",
        config=Qwen2Config,
        architectures=("Qwen2ForCausalLM",),
        gguf=(Qwen2Gguf("qwen2"),),
    ),
    Family(
        model_type="qwen3",
        config=Qwen3Config,
        architectures=("Qwen3ForCausalLM",),
        gguf=(GgufArchitecture("qwen3"),),
    ),
    Family(
        model_type="qwen3_moe",
        config=Qwen3MoeConfig,
        architectures=("Qwen3MoeForCausalLM",),
        gguf=(Qwen3MoeGguf("qwen3moe"),),
    ),
    Family(
        model_type="qwen3_omni_moe_text",
        config=Qwen3OmniConfig,
        gguf=(Qwen3MoeGguf("qwen3moe"),),
        wrappers=(
            Wrapper("qwen3_omni_moe", _OMNI_TOWERS, ("thinker_config", "text_config")),
            Wrapper("qwen3_omni_moe_thinker", _OMNI_TOWERS),
        ),
    ),
)
