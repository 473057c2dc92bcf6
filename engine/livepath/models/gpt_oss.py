"""OpenAI's gpt-oss: attention sinks, a short window in every other layer, and experts with biases."""

import re
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import AliasChoices, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from livepath.checkpoint import FileRange, Weight, as_floats
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata, rope_metadata
from livepath.checkpoint.stacks import transposed_stack
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError
from livepath.layers import AttentionSpec, Loader, MixtureOfExperts, Mlp, MoeSpec, RopeParameters
from livepath.models.base import Family, require_enough_experts
from livepath.models.llama import FULL, SLIDING, default_rope_theta
from livepath.models.mistral import WindowedConfig
from livepath.ops import ClampedSwiglu

_USUAL_SWIGLU = ClampedSwiglu(limit=7.0, alpha=1.702)
_USUAL_ROPE = {
    "rope_type": "yarn",
    "factor": 32.0,
    "original_max_position_embeddings": 4096,
    "truncate": False,
}
_EXPERTS = re.compile(r"(.+\.experts\.)packed_(gate_up|down)_proj(_bias)?")


class GptOssConfig(WindowedConfig):
    max_position_embeddings: PositiveInt = 131072
    num_key_value_heads: PositiveInt | None = 8
    head_dim: PositiveInt | None = 64
    rms_norm_eps: NonNegativeFloat = 1e-5
    rope_theta: float = default_rope_theta(150000.0)
    rope: RopeParameters = Field(
        default_factory=lambda: RopeParameters.model_validate(_USUAL_ROPE),
        validation_alias=AliasChoices("rope_scaling", "rope_parameters"),
    )
    attention_bias: bool = True
    sliding_window: PositiveInt | None = 128
    num_local_experts: PositiveInt = Field(
        128, validation_alias=AliasChoices("num_local_experts", "num_experts")
    )
    num_experts_per_tok: PositiveInt = 4
    swiglu_limit: PositiveFloat = _USUAL_SWIGLU.limit
    swiglu_alpha: PositiveFloat = _USUAL_SWIGLU.alpha

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_local_experts, "num_local_experts")
        return self

    def has_sliding_window(self, index: int) -> bool:
        return index % 2 == 0

    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), has_sinks=True)

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        sizes = self.hidden_size, self.intermediate_size, self.num_local_experts, self.num_experts_per_tok
        return MixtureOfExperts(
            loader, MoeSpec(*sizes, ClampedSwiglu(self.swiglu_limit, self.swiglu_alpha), bias=True)
        )


class GptOssGguf(GgufArchitecture):
    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "num_local_experts": "expert_count",
        "sliding_window": "attention.sliding_window",
    }
    tensor_names: ClassVar[dict[str, str]] = GgufArchitecture.tensor_names | {
        "post_attention_layernorm": "post_attention_norm",
        "self_attn.sinks": "attn_sinks.weight",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        config["rope_parameters"].setdefault("truncate", False)  # older files do not say
        return config | {"intermediate_size": file.count("expert_feed_forward_length")}

    def metadata(self, config: Config) -> dict[str, Any]:
        return super().metadata(config) | {"expert_feed_forward_length": config["intermediate_size"]}

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return {
            "attention_bias": True,
            "tie_word_embeddings": False,
            "swiglu_limit": _USUAL_SWIGLU.limit,
            "swiglu_alpha": _USUAL_SWIGLU.alpha,
            "layer_types": [FULL if layer % 2 else SLIDING for layer in range(config["num_hidden_layers"])],
        }

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        return rope_metadata(rope, "truncate") | {"rope.scaling.yarn_truncate": rope.get("truncate", True)}

    def window_metadata(self, config: Config) -> dict[str, Any]:
        return {}


def _tensor_name(label: str) -> str:
    """Keeps the experts' tensors from being taken for those of other families, whose layout differs."""
    return label.replace(".experts.", ".experts.packed_")


def _unpacked(tensors: Tensors, config: Config) -> NamedTensors:
    """Float experts are stored as `[expert, input, output]`, and gate and up take alternate outputs."""
    for name, stored in tensors.items():
        if not (found := _EXPERTS.fullmatch(name)):
            yield name, stored
            continue
        prefix, projection, is_bias = found.groups()
        if len(stored.shape) != (2 if is_bias else 3):
            raise ModelError(
                f"Tensor {stored.label} has shape {list(stored.shape)}, which is not a layer's experts."
            )
        kind = "bias" if is_bias else "weight"
        if not is_bias and stored.type is None:
            stored = transposed_stack(stored)
        if projection == "down":
            yield f"{prefix}down_proj.{kind}", stored
            continue
        both = replace(stored, read=cache(stored.read))
        for first, part in enumerate(("gate", "up")):
            yield f"{prefix}{part}_proj.{kind}", _every_other_output(both, first)


def _every_other_output(both: StoredTensor, first: int) -> StoredTensor:
    experts, outputs, *inputs = both.shape

    def chosen(weight: Weight) -> Weight:
        if not inputs:
            return as_floats(weight, torch.float32)[:, first::2]
        return weight[np.arange(first, len(weight), 2)]

    def locate(row: int, rows: int) -> FileRange:
        return both.file_range(2 * row, 2 * rows).then(chosen)

    shape = (experts, outputs // 2, *inputs)
    return StoredTensor(both.label, shape, lambda: chosen(both.read()), both.type, locate if inputs else None)


FAMILIES = (
    Family(
        model_type="gpt_oss",
        config=GptOssConfig,
        architectures=("GptOssForCausalLM",),
        gguf=(GptOssGguf("gpt-oss"),),
        router_name="router",
        tensor_name=_tensor_name,
        rearranged=_unpacked,
    ),
)
