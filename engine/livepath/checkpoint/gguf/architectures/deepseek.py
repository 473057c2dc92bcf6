"""DeepSeek-V2 and GLM4-MoE-Lite, which llama.cpp tells apart only by their routers."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from gguf import ExpertGatingFuncType

from livepath.checkpoint.blocks import as_floats
from livepath.checkpoint.gguf.architectures.base import Architecture, Config
from livepath.checkpoint.gguf.metadata import ATTN_FACTOR, GgufMetadata, rope_settings
from livepath.checkpoint.layouts import cut_rows
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

_GLM = "glm4_moe_lite"
_YARN_SLOPE = "rope.scaling.yarn_log_multiplier"  # a tenth of mscale_all_dim


class Deepseek2(Architecture):
    keys: ClassVar[dict[str, str]] = Architecture.keys | {
        "kv_lora_rank": "attention.kv_lora_rank",
        "qk_rope_head_dim": "rope.dimension_count",
        "n_routed_experts": "expert_count",
        "n_shared_experts": "expert_shared_count",
        "moe_intermediate_size": "expert_feed_forward_length",
    }
    tensors: ClassVar[dict[str, str]] = Architecture.tensors | {
        "self_attn.q_a_proj": "attn_q_a",
        "self_attn.q_a_layernorm": "attn_q_a_norm",
        "self_attn.q_b_proj": "attn_q_b",
        "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
        "self_attn.kv_a_layernorm": "attn_kv_a_norm",
        "self_attn.kv_b_proj": "attn_kv_b",
        "self_attn.k_b_proj": "attn_k_b",
        "self_attn.v_b_proj": "attn_v_b",
        "mlp.router.e_score_correction_bias": "exp_probs_b.bias",
        "mlp.shared_experts.gate_proj": "ffn_gate_shexp",
        "mlp.shared_experts.up_proj": "ffn_up_shexp",
        "mlp.shared_experts.down_proj": "ffn_down_shexp",
    }

    def config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().config(file)
        if file.get(ATTN_FACTOR) not in (None, 1):  # llama.cpp gives it another meaning here
            raise ModelError(f"{file.architecture}.{ATTN_FACTOR} is not supported.")
        # Since llama.cpp began to cache the latent, the plain keys give the latent's size.
        keys, values = (
            file.count(f"attention.{kind}_length_mla", 0) or file.count(f"attention.{kind}_length")
            for kind in ("key", "value")
        )
        if isinstance(slope := file.get(_YARN_SLOPE), float) and slope:
            config["rope_parameters"] |= dict.fromkeys(("mscale", "mscale_all_dim"), round(slope * 10, 6))
        config |= _routing(file)
        return config | {
            "num_key_value_heads": config["num_attention_heads"],
            "q_lora_rank": file.get("attention.q_lora_rank") or None,
            "qk_nope_head_dim": keys - config["head_dim"],
            "v_head_dim": values,
        }

    def head_size(self, file: GgufMetadata) -> int:
        return file.count("rope.dimension_count")

    def settings(self, config: Config) -> dict[str, Any]:
        is_glm, rotated = config["model_type"] == _GLM, config["qk_rope_head_dim"]
        has_groups = is_glm or config["topk_method"] == "group_limited_greedy"
        return super().settings(config) | {
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": config["q_lora_rank"] or 0,
            "attention.key_length": config["kv_lora_rank"] + rotated,
            "attention.value_length": config["kv_lora_rank"],
            "attention.key_length_mla": config["qk_nope_head_dim"] + rotated,
            "attention.value_length_mla": config["v_head_dim"],
            "rope.dimension_count": rotated,
            "leading_dense_block_count": _dense_layers(config),
            "expert_gating_func": ExpertGatingFuncType["SIGMOID" if is_glm else "SOFTMAX"].value,
            "expert_weights_scale": config["routed_scaling_factor"],
            "expert_weights_norm": is_glm and config["norm_topk_prob"],
            "expert_group_count": config["n_group"] if has_groups else None,
            "expert_group_used_count": config["topk_group"] if has_groups else None,
        }

    def assumed(self, config: Config) -> dict[str, Any]:
        layout = _mlp_layer_types(_dense_layers(config), config["num_hidden_layers"])
        return super().assumed(config) | {"rope_interleave": True, "mlp_layer_types": layout}

    def rope_settings(self, rope: dict[str, Any]) -> dict[str, Any]:
        if rope.get("rope_type") != "yarn":
            return rope_settings(rope)
        if rope.get("attn_factor"):
            raise ModelError("GGUF has no place for this model's RoPE setting attn_factor.")
        if not rope.get("mscale") or rope["mscale"] != rope.get("mscale_all_dim"):
            raise ModelError("GGUF has no place for this model's YaRN, unless mscale equals mscale_all_dim.")
        return rope_settings(rope, "mscale", "mscale_all_dim") | {_YARN_SLOPE: rope["mscale"] / 10}

    def from_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        """Some files have kv_b_proj and its two halves as well."""
        for name, stored in tensors.items():
            whole = name.replace(".k_b_proj.", ".kv_b_proj.").replace(".v_b_proj.", ".kv_b_proj.")
            if whole == name or whole not in tensors:
                yield name, stored

    def to_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        for name, stored in tensors.items():
            if ".kv_b_proj." not in name:
                yield name, stored
                continue
            heads, rank, width = (
                config["num_attention_heads"],
                config["kv_lora_rank"],
                config["qk_nope_head_dim"],
            )
            by_head = StoredTensor(stored.label, (heads, stored.shape[0] // heads, rank), stored.read)
            halves = dict(cut_rows(by_head, {"k": width, "v": config["v_head_dim"]}))
            keys = StoredTensor(stored.label, (heads, rank, width), partial(_transposed, halves["k"]))
            yield name.replace("kv_b", "k_b"), keys
            yield name.replace("kv_b", "v_b"), halves["v"]


def _routing(file: GgufMetadata) -> dict[str, Any]:
    gating = file.count("expert_gating_func", 0)
    if gating not in (0, ExpertGatingFuncType.SOFTMAX, ExpertGatingFuncType.SIGMOID):
        raise ModelError(f"{file.architecture}.expert_gating_func {gating} is not supported.")
    # The first files of GLM do not say.
    is_glm = gating == ExpertGatingFuncType.SIGMOID if gating else file.has_tensor(".exp_probs_b.bias")
    dense, groups = file.count("leading_dense_block_count", 0), file.count("expert_group_count", 1) or 1
    routing = {
        "routed_scaling_factor": file.get("expert_weights_scale") or 1.0,
        "norm_topk_prob": bool(file.get("expert_weights_norm")),
        "n_group": groups,
        "topk_group": file.count("expert_group_used_count", 0) or groups,
    }
    if is_glm:
        layers = min(file.layers(), len(file.header.tensors))
        return routing | {"model_type": _GLM, "mlp_layer_types": _mlp_layer_types(dense, layers)}
    if routing["norm_topk_prob"]:
        raise ModelError(f"{file.architecture}.expert_weights_norm is supported only with sigmoid routing.")
    method = "group_limited_greedy" if groups > 1 else "greedy"
    return routing | {"first_k_dense_replace": dense, "topk_method": method}


def _mlp_layer_types(dense: int, layers: int) -> list[str]:
    return ["dense" if layer < dense else "sparse" for layer in range(layers)]


def _dense_layers(config: Config) -> int:
    kinds = config.get("mlp_layer_types")
    return int(kinds.count("dense") if kinds else config["first_k_dense_replace"])


def _transposed(stack: StoredTensor) -> torch.Tensor:
    return as_floats(stack.read(), torch.float32).reshape(stack.shape).mT.flatten(0, 1)
