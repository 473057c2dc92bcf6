"""Qwen3-Next and Qwen3-Coder-Next: Qwen3.5-MoE, but with the delta net's projections fused by key head."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from livepath.checkpoint.blocks import Weight, stacked
from livepath.checkpoint.gguf.architecture import Config, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError
from livepath.models.base import Family
from livepath.models.qwen3_5 import Qwen35Gguf, Qwen35MoeConfig


class Qwen3NextConfig(Qwen35MoeConfig):
    num_key_value_heads: PositiveInt | None = 2
    num_experts: PositiveInt = 512
    num_experts_per_tok: PositiveInt = 10
    # Any other value would give some layers a dense MLP.
    decoder_sparse_step: Literal[1] = 1
    mlp_only_layers: list[int] = Field(default_factory=list, max_length=0)


def _fused_rows(config: Qwen3NextConfig) -> dict[str, dict[str, np.ndarray]]:
    """For each fused projection, the rows that each of Qwen3.5's projections has in it."""
    heads, key = config.linear_num_key_heads, config.linear_key_head_dim
    group = config.linear_num_value_heads // heads
    values = group * config.linear_value_head_dim

    def split(*widths: int) -> list[np.ndarray]:
        by_head = np.arange(heads * sum(widths)).reshape(heads, -1)
        return [part.flatten() for part in np.split(by_head, np.cumsum(widths)[:-1], axis=1)]

    *qkv, z = split(key, key, values, values)
    b, a = split(group, group)
    return {
        "in_proj_qkvz": {"in_proj_qkv": np.concatenate(qkv), "in_proj_z": z},
        "in_proj_ba": {"in_proj_b": b, "in_proj_a": a},
    }


def _unfused(tensors: Tensors, config: Config) -> NamedTensors:
    fused = _fused_rows(_parsed(config))
    for name, stored in tensors.items():
        module = name.removesuffix(".weight").rpartition(".")[2]
        if module not in fused:
            yield name, stored
            continue
        if stored.shape[:-1] != (rows := sum(map(len, fused[module].values())),):
            raise ModelError(
                f"Tensor {stored.label} has shape {list(stored.shape)}, but must have {rows} rows."
            )
        whole = cache(stored.read)
        for part, order in fused[module].items():
            read = partial(lambda whole, order: whole()[order], whole, order)
            yield (
                name.replace(module, part),
                replace(stored, shape=(len(order), stored.shape[1]), read=read, locate=None),
            )


def _parsed(config: Mapping[str, Any]) -> Qwen3NextConfig:
    sizes = {key: value for key, value in config.items() if key.startswith("linear_") and value is not None}
    return Qwen3NextConfig.model_construct(**sizes)


class Qwen3NextGguf(Qwen35Gguf):
    """Unlike `qwen35`, it keeps the value heads in their order, and the two small projections fused."""

    tensor_names: ClassVar[dict[str, str]] = Qwen35Gguf.tensor_names | {
        "linear_attn.in_proj_ba": "ssm_ba",
        "linear_attn.in_proj_qkvz": "ssm_in",  # in older files
    }
    keeps_draft: ClassVar[bool] = False

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        return super().read_config(file) | {"linear_value_heads_tiled": False, "mtp_num_hidden_layers": 0}

    def metadata(self, config: Config) -> dict[str, Any]:
        return super().metadata(config) | {"rope.dimension_sections": None}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return super().from_gguf(dict(_unfused(tensors, config)), config)

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        order = np.concatenate(list(_fused_rows(_parsed(config))["in_proj_ba"].values())).argsort()
        for name, stored in super().to_gguf(tensors, {**config, "linear_value_heads_tiled": True}):
            if ".in_proj_b." in name:
                both = partial(
                    _interleaved, stored, tensors[name.replace(".in_proj_b.", ".in_proj_a.")], order
                )
                yield (
                    name.replace("_b.", "_ba."),
                    StoredTensor(stored.label, (len(order), stored.shape[1]), both),
                )
            elif ".in_proj_a." not in name:
                yield name, stored


def _interleaved(first: StoredTensor, second: StoredTensor, order: np.ndarray) -> Weight:
    return stacked([first.read(), second.read()])[order]


FAMILIES = (
    Family(
        model_type="qwen3_next",
        config=Qwen3NextConfig,
        architectures=("Qwen3NextForCausalLM",),
        gguf=(Qwen3NextGguf("qwen3next"),),
        rearranged=_unfused,
    ),
)
