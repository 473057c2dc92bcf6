"""Qwen2, Qwen3-MoE and Qwen3.5."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.gguf.architectures.base import Architecture, Config, changed, shifted
from livepath.checkpoint.gguf.metadata import GgufMetadata, rope_settings
from livepath.checkpoint.weights import StoredTensor


class Qwen2(Architecture):
    def assumed(self, config: Config) -> dict[str, Any]:
        return {"head_dim": config["hidden_size"] // config["num_attention_heads"]}


class Qwen3Moe(Architecture):
    keys: ClassVar[dict[str, str]] = Architecture.keys | {
        "num_experts": "expert_count",
        "moe_intermediate_size": "expert_feed_forward_length",
    }

    def config(self, file: GgufMetadata) -> dict[str, Any]:
        return super().config(file) | {"norm_topk_prob": True}

    def assumed(self, config: Config) -> dict[str, Any]:
        return super().assumed(config) | {
            "norm_topk_prob": True,
            "mlp_only_layers": [],
            "decoder_sparse_step": 1,
        }


class Qwen35(Architecture):
    keys: ClassVar[dict[str, str]] = Qwen3Moe.keys | {
        "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
        "linear_conv_kernel_dim": "ssm.conv_kernel",
        "linear_key_head_dim": "ssm.state_size",
        "linear_num_key_heads": "ssm.group_count",
        "linear_num_value_heads": "ssm.time_step_rank",
    }
    tensors: ClassVar[dict[str, str]] = Architecture.tensors | {
        "post_attention_layernorm": "post_attention_norm",
        "linear_attn.in_proj_qkv": "attn_qkv",
        "linear_attn.in_proj_z": "attn_gate",
        "linear_attn.in_proj_a": "ssm_alpha",
        "linear_attn.in_proj_b": "ssm_beta",
        "linear_attn.conv1d": "ssm_conv1d",
        "linear_attn.A_log": "ssm_a",
        "linear_attn.dt_bias": "ssm_dt.bias",
        "linear_attn.norm": "ssm_norm",
        "linear_attn.out_proj": "ssm_out",
        "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
        "mlp.shared_expert.up_proj": "ffn_up_shexp",
        "mlp.shared_expert.down_proj": "ffn_down_shexp",
        "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    }
    keeps_draft: ClassVar[bool] = True

    def config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().config(file)
        rotated = file.count("rope.dimension_count", config["head_dim"]) / (config["head_dim"] or 1)
        period = file.count("full_attention_interval", 4)
        return config | {
            "rope_parameters": config["rope_parameters"] | {"partial_rotary_factor": rotated},
            "layer_types": file.layer_types("linear_attention", "attention.recurrent_layers", period),
            "linear_key_head_dim": file.count("ssm.state_size"),
            "linear_num_key_heads": file.count("ssm.group_count"),
            "linear_value_head_dim": file.count("ssm.inner_size") // (file.count("ssm.time_step_rank") or 1),
            # Putting them back would mean moving the quantised columns of out_proj.
            "linear_value_heads_tiled": True,
            "mtp_num_hidden_layers": file.count("nextn_predict_layers", 0),
        }

    def head_size_keys(self) -> tuple[str, ...]:
        return ("attention.key_length", "attention.value_length")

    def settings(self, config: Config) -> dict[str, Any]:
        rotated = int(config["head_dim"] * config["rope_parameters"]["partial_rotary_factor"])
        recurrent = [kind == "linear_attention" for kind in config["layer_types"]]
        return super().settings(config) | {
            "rope.dimension_count": rotated,
            # Frequencies take turns over the three axes of an image. In text all three are the position.
            "rope.dimension_sections": [len(range(axis, rotated // 2, 3)) for axis in range(3)] + [0],
            "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
            "full_attention_interval": [*recurrent, False].index(False) + 1,
            "attention.recurrent_layers": recurrent + [False] * config["mtp_num_hidden_layers"],
        }

    def assumed(self, config: Config) -> dict[str, Any]:
        return super().assumed(config) | {"linear_value_head_dim": config["linear_key_head_dim"]}

    def rope_settings(self, rope: dict[str, Any]) -> dict[str, Any]:
        return rope_settings(rope, "partial_rotary_factor")

    def fused(self, config: Config, layer: int) -> dict[str, dict[str, int]]:
        fused = super().fused(config, layer)
        fused["attn_qkv"]["attn_q"] *= 2  # with its gate
        if config["layer_types"][layer : layer + 1] != ["linear_attention"]:
            return fused
        del fused["attn_qkv"]
        heads = config["linear_num_value_heads"]
        values = heads * config["linear_value_head_dim"]
        return fused | {
            "attn_qkv_gate": {"attn_qkv": _query_and_key_channels(config) + values, "attn_gate": values},
            "ssm_beta_alpha": {"ssm_beta": heads, "ssm_alpha": heads},
        }

    def from_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        for name, stored in tensors.items():
            if name.endswith(".shared_expert_gate.weight"):
                yield name, replace(stored, shape=(1, *stored.shape)[-2:])
            elif name.endswith(".A_log"):
                yield name, changed(stored, lambda rate: (-rate).log())
            else:
                yield name, shifted(stored, -1) if _adds_one(name) else stored

    def to_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        for name, stored in tensors.items():
            if (
                ".linear_attn." in name
                and ".norm." not in name
                and not config.get("linear_value_heads_tiled")
            ):
                stored = replace(stored, read=partial(_tiled, name, stored, config), locate=None)
            if name.endswith(".shared_expert_gate.weight"):
                yield name, replace(stored, shape=stored.shape[1:])
            elif name.endswith(".A_log"):
                yield name, changed(stored, lambda log: -log.exp())
            else:
                yield name, shifted(stored, 1) if _adds_one(name) else stored


def _adds_one(name: str) -> bool:
    return "norm" in name and ".linear_attn." not in name


def _query_and_key_channels(config: Config) -> int:
    return int(2 * config["linear_num_key_heads"] * config["linear_key_head_dim"])


def _tiled(name: str, stored: StoredTensor, config: Config) -> Weight:
    """GGUF has every key head's first value head, then every key head's second, and so on."""
    by_column = len(stored.shape) == 1 or ".out_proj." in name
    fixed = _query_and_key_channels(config) if ".in_proj_qkv." in name or ".conv1d." in name else 0
    order = np.arange(stored.shape[-1 if by_column else 0])
    key_heads = config["linear_num_key_heads"]
    grouped = order[fixed:].reshape(key_heads, config["linear_num_value_heads"] // key_heads, -1)
    order[fixed:] = grouped.swapaxes(0, 1).flatten()
    return as_floats(stored.read(), torch.float32)[:, order] if by_column else stored.read()[order]
