"""Mixtral: Mistral with a mixture of experts in place of each MLP."""

import re
from typing import ClassVar, Self

from pydantic import AliasChoices, Field, NonNegativeFloat, PositiveInt, model_validator

from livepath.checkpoint.gguf.header import Header
from livepath.checkpoint.wrappers import text_name
from livepath.layers import Loader, MixtureOfExperts, Mlp, MoeSpec
from livepath.models.base import Family, require_enough_experts
from livepath.models.llama import default_rope_theta
from livepath.models.llama_gguf import LlamaGguf
from livepath.models.mistral import MistralConfig

_PROJECTIONS = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


class MixtralConfig(MistralConfig):
    rms_norm_eps: NonNegativeFloat = 1e-5
    rope_theta: float = default_rope_theta(1e6)
    sliding_window: PositiveInt | None = None
    num_local_experts: PositiveInt = Field(
        8, validation_alias=AliasChoices("num_local_experts", "num_experts")
    )
    num_experts_per_tok: PositiveInt = 2

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_local_experts, "num_local_experts")
        return self

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        return MixtureOfExperts(
            loader,
            MoeSpec(
                self.hidden_size, self.intermediate_size, self.num_local_experts, self.num_experts_per_tok
            ),
        )


class MixtralGguf(LlamaGguf):
    """llama.cpp calls it `llama` too."""

    config_keys: ClassVar[dict[str, str]] = LlamaGguf.config_keys | {"num_local_experts": "expert_count"}

    def describes(self, header: Header) -> bool:
        return header.metadata.get("general.architecture") == self.name and bool(
            header.metadata.get("llama.expert_count")
        )


def _tensor_name(label: str) -> str:
    name = text_name(label).replace(".block_sparse_moe.", ".mlp.")
    return re.sub(r"(?<=\d\.)w[123](?=\.)", lambda found: _PROJECTIONS[found[0]], name)


FAMILIES = (
    Family(
        model_type="mixtral",
        config=MixtralConfig,
        architectures=("MixtralForCausalLM",),
        gguf=(MixtralGguf("llama"),),
        tensor_name=_tensor_name,
    ),
)
