"""Qwen3.5 and 3.6, dense and MoE: gated delta nets, with attention in every few layers."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import AliasChoices, Field, NonNegativeInt, PositiveInt, model_validator

from livepath.checkpoint import Wrapper
from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.gguf.architecture import (
    Config,
    GgufArchitecture,
    NamedTensors,
    Tensors,
    mapped_values,
    plus_constant,
)
from livepath.checkpoint.gguf.metadata import GgufMetadata, mrope_metadata, rope_metadata
from livepath.checkpoint.weights import StoredTensor
from livepath.layers import (
    AttentionSpec,
    GatedDeltaNet,
    GatedSharedExpert,
    LayerInfo,
    Loader,
    MixtureOfExperts,
    Mlp,
    MlpSum,
    MoeSpec,
    RmsNorm,
    TokenMixer,
)
from livepath.models.base import Family, require_enough_experts
from livepath.models.llama import FULL, LINEAR, LlamaConfig
from livepath.ops import DeltaShape


class Qwen35Config(LlamaConfig):
    max_position_embeddings: PositiveInt = 32768
    head_dim: PositiveInt | None = 256
    partial_rotary_factor: float = Field(0.25, gt=0, le=1)
    layer_types: list[Literal["full_attention", "linear_attention"]] | None = None
    full_attention_interval: PositiveInt = 4
    linear_num_key_heads: PositiveInt = 16
    linear_num_value_heads: PositiveInt = 32
    linear_key_head_dim: PositiveInt = 128
    linear_value_head_dim: PositiveInt = 128
    linear_conv_kernel_dim: PositiveInt = 4
    linear_value_heads_tiled: bool = False  # the order in which GGUF stores them
    output_gate_type: Literal["silu", "swish"] = "silu"
    mtp_num_hidden_layers: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_delta_net(self) -> Self:
        if self.linear_num_value_heads % self.linear_num_key_heads:
            raise ValueError("linear_num_value_heads must be a multiple of linear_num_key_heads")
        return self

    def resolved_layer_types(self) -> list[str]:
        numbers = range(1, self.num_hidden_layers + 1)
        return list(
            self.layer_types
            or (LINEAR if number % self.full_attention_interval else FULL for number in numbers)
        )

    def state_shape(self) -> DeltaShape | None:
        return self._delta_net() if LINEAR in self.resolved_layer_types() else None

    def _delta_net(self) -> DeltaShape:
        return DeltaShape(
            layers=self.resolved_layer_types().count(LINEAR),
            key_heads=self.linear_num_key_heads,
            value_heads=self.linear_num_value_heads,
            key_dim=self.linear_key_head_dim,
            value_dim=self.linear_value_head_dim,
            taps=self.linear_conv_kernel_dim,
            is_tiled=self.linear_value_heads_tiled,
        )

    def supports_partial_rope(self) -> bool:
        return True

    def with_defaults(self) -> dict[str, Any]:
        keys = super().with_defaults()
        keys["rope_parameters"]["partial_rotary_factor"] = self.rotary_dim() / keys["head_dim"]
        return keys

    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), head_norm=self.load_norm, is_gated=True)

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps, offset=1)

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        if info.kind == FULL:
            return super().load_mixer(loader, info)
        return GatedDeltaNet(
            loader.at("linear_attn"), self.hidden_size, self._delta_net(), self.rms_norm_eps, info
        )


class Qwen35MoeConfig(Qwen35Config):
    intermediate_size: Any = None  # every layer has experts
    num_experts: PositiveInt = Field(256, validation_alias=AliasChoices("num_experts", "num_local_experts"))
    num_experts_per_tok: PositiveInt = 8
    moe_intermediate_size: PositiveInt = 512
    shared_expert_intermediate_size: PositiveInt = 512
    norm_topk_prob: Literal[True] = True

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        require_enough_experts(self.num_experts_per_tok, self.num_experts, "num_experts")
        return self

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        hidden = self.hidden_size
        return MlpSum(
            MixtureOfExperts(
                loader,
                MoeSpec(hidden, self.moe_intermediate_size, self.num_experts, self.num_experts_per_tok),
            ),
            GatedSharedExpert(loader, hidden, self.shared_expert_intermediate_size),
        )


class Qwen35Gguf(GgufArchitecture):
    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "num_experts": "expert_count",
        "moe_intermediate_size": "expert_feed_forward_length",
        "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
        "linear_conv_kernel_dim": "ssm.conv_kernel",
        "linear_key_head_dim": "ssm.state_size",
        "linear_num_key_heads": "ssm.group_count",
        "linear_num_value_heads": "ssm.time_step_rank",
    }
    tensor_names: ClassVar[dict[str, str]] = GgufArchitecture.tensor_names | {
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

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        rotated = file.rotated_share(config["head_dim"])
        period = file.count("full_attention_interval", 4)
        return config | {
            "rope_parameters": config["rope_parameters"] | file.mrope() | {"partial_rotary_factor": rotated},
            "layer_types": file.layer_types("linear_attention", "attention.recurrent_layers", period),
            "linear_key_head_dim": file.count("ssm.state_size"),
            "linear_num_key_heads": file.count("ssm.group_count"),
            "linear_value_head_dim": file.count("ssm.inner_size") // (file.count("ssm.time_step_rank") or 1),
            # The value heads stay in GGUF's order, since out_proj's quantised columns cannot be moved.
            "linear_value_heads_tiled": True,
            "mtp_num_hidden_layers": file.count("nextn_predict_layers", 0),
        }

    def head_size_keys(self) -> tuple[str, ...]:
        return ("attention.key_length", "attention.value_length")

    def metadata(self, config: Config) -> dict[str, Any]:
        rotated = int(config["head_dim"] * config["rope_parameters"]["partial_rotary_factor"])
        recurrent = [kind == "linear_attention" for kind in config["layer_types"]]
        return super().metadata(config) | {
            "rope.dimension_count": rotated,
            **mrope_metadata(config["mrope_section"], rotated),
            "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
            "full_attention_interval": [*recurrent, False].index(False) + 1,
            "attention.recurrent_layers": recurrent + [False] * config["mtp_num_hidden_layers"],
        }

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return super().assumed_config(config) | {"linear_value_head_dim": config["linear_key_head_dim"]}

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        return rope_metadata(rope, "partial_rotary_factor")

    def fused_tensors(self, config: Config, layer: int) -> dict[str, dict[str, int]]:
        fused = super().fused_tensors(config, layer)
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

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        for name, stored in tensors.items():
            if name.endswith(".shared_expert_gate.weight"):
                yield name, replace(stored, shape=(1, *stored.shape)[-2:])
            elif name.endswith(".A_log"):
                yield name, mapped_values(stored, lambda rate: (-rate).log())
            else:
                yield name, plus_constant(stored, -1) if _adds_one(name) else stored

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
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
                yield name, mapped_values(stored, lambda log: -log.exp())
            else:
                yield name, plus_constant(stored, 1) if _adds_one(name) else stored


def _adds_one(name: str) -> bool:
    return "norm" in name and ".linear_attn." not in name


def _query_and_key_channels(config: Config) -> int:
    return int(2 * config["linear_num_key_heads"] * config["linear_key_head_dim"])


def _tiled(name: str, stored: StoredTensor, config: Config) -> Weight:
    """Reorders the value heads as GGUF has them: the first of every key head, then the second, and so on."""
    by_column = len(stored.shape) == 1 or ".out_proj." in name
    fixed = _query_and_key_channels(config) if ".in_proj_qkv." in name or ".conv1d." in name else 0
    order = np.arange(stored.shape[-1 if by_column else 0])
    key_heads = config["linear_num_key_heads"]
    grouped = order[fixed:].reshape(key_heads, config["linear_num_value_heads"] // key_heads, -1)
    order[fixed:] = grouped.swapaxes(0, 1).flatten()
    return as_floats(stored.read(), torch.float32)[:, order] if by_column else stored.read()[order]


FAMILIES = (
    Family(
        model_type="qwen3_5_text",
        config=Qwen35Config,
        architectures=("Qwen3_5ForCausalLM",),
        gguf=(Qwen35Gguf("qwen35"),),
        wrappers=(Wrapper("qwen3_5", ("visual",)),),
    ),
    Family(
        model_type="qwen3_5_moe_text",
        config=Qwen35MoeConfig,
        architectures=("Qwen3_5MoeForCausalLM",),
        gguf=(Qwen35Gguf("qwen35moe"),),
        wrappers=(Wrapper("qwen3_5_moe", ("visual",)),),
    ),
)
