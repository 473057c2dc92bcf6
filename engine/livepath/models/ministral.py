"""Ministral 3 and Devstral 2: Mistral with queries that grow with the position, past the trained length."""

from dataclasses import replace
from typing import Any

from pydantic import AliasChoices, Field, NonNegativeFloat, PositiveInt

from livepath.checkpoint.gguf.metadata import YARN_SLOPE, GgufMetadata, rope_metadata
from livepath.errors import ModelError
from livepath.layers import AttentionSpec, QueryGain, RopeParameters
from livepath.models.base import Family
from livepath.models.llama_gguf import LlamaGguf
from livepath.models.mistral import MISTRAL3, MistralConfig

_GAIN = "attention.temperature_scale"
_USUAL_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16.0,
    "original_max_position_embeddings": 16384,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}


class Ministral3Rope(RopeParameters):
    llama_4_scaling_beta: NonNegativeFloat = 0.0


class Ministral3Config(MistralConfig):
    max_position_embeddings: PositiveInt = 262144
    head_dim: PositiveInt | None = 128
    rms_norm_eps: NonNegativeFloat = 1e-5
    sliding_window: PositiveInt | None = None
    rope: Ministral3Rope = Field(
        default_factory=lambda: Ministral3Rope.model_validate(_USUAL_ROPE),
        validation_alias=AliasChoices("rope_scaling", "rope_parameters"),
    )

    def attention_spec(self, kind: str) -> AttentionSpec:
        trained = self.rope.original_max_position_embeddings or self.max_position_embeddings
        gain = QueryGain(self.rope.llama_4_scaling_beta, trained)
        return replace(super().attention_spec(kind), query_gain=gain if gain.strength else None)


class Mistral3Gguf(LlamaGguf):
    """llama.cpp's `mistral3`, which also holds Mistral Small 3.1 and later, with no gain and no YaRN."""

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        config["rope_parameters"]["llama_4_scaling_beta"] = file.get(_GAIN)
        if slope := file.get(YARN_SLOPE):
            config["rope_parameters"] |= {"mscale": 1.0, "mscale_all_dim": slope}
        return config

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        slope = rope.get("mscale_all_dim") if rope.get("mscale") else None
        if slope and rope["mscale"] != 1:
            raise ModelError("GGUF has no place for this model's YaRN, unless mscale is 1.")
        own = {YARN_SLOPE: slope, _GAIN: rope.get("llama_4_scaling_beta")}
        return rope_metadata(rope, "mscale", "mscale_all_dim", "llama_4_scaling_beta", "divisors") | own


FAMILIES = (
    Family(
        model_type="ministral3",
        config=Ministral3Config,
        architectures=("Ministral3ForCausalLM",),
        gguf=(Mistral3Gguf("mistral3"),),
        wrappers=(MISTRAL3,),
    ),
)
