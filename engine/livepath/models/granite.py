"""IBM's Granite 3: Llama with four multipliers, and in its MoE form with experts for an MLP."""

from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from livepath.layers import Loader, MixtureOfExperts
from livepath.models.base import require_enough_experts
from livepath.models.llama import LlamaConfig, Scales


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
            loader, self.hidden_size, self.intermediate_size, self.num_local_experts, self.num_experts_per_tok
        )
