"""IBM's Granite 3: Llama with four constant multipliers. Granite MoE also replaces the MLP with experts."""

from typing import Any, ClassVar, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.layers import Loader, MixtureOfExperts, MoeSpec
from livepath.models.base import Family, require_enough_experts
from livepath.models.llama import LlamaConfig, Scales
from livepath.models.llama_gguf import LlamaGguf


class GraniteConfig(LlamaConfig):
    attention_multiplier: PositiveFloat = 1.0
    embedding_multiplier: PositiveFloat = 1.0
    residual_multiplier: PositiveFloat = 1.0
    logits_scaling: PositiveFloat = 1.0

    def scales(self) -> Scales:
        return Scales(
            self.attention_multiplier,
            self.embedding_multiplier,
            self.residual_multiplier,
            1 / self.logits_scaling,
        )


class GraniteMoeConfig(GraniteConfig):
    num_local_experts: PositiveInt = 8
    num_experts_per_tok: PositiveInt = 2

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_local_experts, "num_local_experts")
        return self

    def load_mlp(self, loader: Loader, index: int) -> MixtureOfExperts:
        return MixtureOfExperts(
            loader,
            MoeSpec(
                self.hidden_size, self.intermediate_size, self.num_local_experts, self.num_experts_per_tok
            ),
        )


class GraniteGguf(LlamaGguf):
    config_keys: ClassVar[dict[str, str]] = LlamaGguf.config_keys | {
        "num_local_experts": "expert_count",
        "attention_multiplier": "attention.scale",
        "embedding_multiplier": "embedding_scale",
        "residual_multiplier": "residual_scale",
        "logits_scaling": "logit_scale",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        # llama.cpp treats a multiplier of zero as absent.
        config = {
            key: value
            for key, value in super().read_config(file).items()
            if value or "_multiplier" not in key
        }
        config.setdefault("attention_multiplier", max(config["head_dim"], 1) ** -0.5)
        return config


FAMILIES = (
    Family(
        model_type="granite",
        config=GraniteConfig,
        architectures=("GraniteForCausalLM",),
        gguf=(GraniteGguf("granite"),),
    ),
    Family(
        model_type="granitemoe",
        config=GraniteMoeConfig,
        architectures=("GraniteMoeForCausalLM",),
        gguf=(GraniteGguf("granitemoe"),),
        router_name="router",
    ),
)
