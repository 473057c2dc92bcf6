"""llama.cpp's `gemma4`, whose plain keys describe the full layers and whose `_swa` keys the sliding ones."""

from functools import partial
from typing import Any, ClassVar

import torch
from gguf import GGMLQuantizationType

from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata, rope_metadata
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError
from livepath.models.gemma import WINDOW_PATTERN, Gemma3Gguf, sliding_rope_metadata
from livepath.models.llama import FULL, SLIDING

_KV_HEADS, _MLP_WIDTH = "attention.head_count_kv", "feed_forward_length"


def shared_kv_prefixes(config: Config) -> tuple[str, ...]:
    """Some checkpoints have unused key and value weights in the layers that share a cache."""
    layers = config.get("num_hidden_layers") or 30
    sharing = range(layers - (config.get("num_kv_shared_layers") or 0), layers)
    return tuple(f"model.layers.{layer}.self_attn.{part}_" for layer in sharing for part in "kv")


class Gemma4Gguf(GgufArchitecture):
    config_keys: ClassVar[dict[str, str]] = {
        ours: key for ours, key in Gemma3Gguf.config_keys.items() if key not in (_KV_HEADS, _MLP_WIDTH)
    } | {
        "sliding_window": "attention.sliding_window",
        "num_kv_shared_layers": "attention.shared_kv_layers",
        "hidden_size_per_layer_input": "embedding_length_per_layer_input",
        "num_experts": "expert_count",
        "moe_intermediate_size": "expert_feed_forward_length",
    }
    tensor_names: ClassVar[dict[str, str]] = Gemma3Gguf.tensor_names | {
        "model.embed_tokens_per_layer": "per_layer_token_embd",
        "model.per_layer_model_projection": "per_layer_model_proj",
        "model.per_layer_projection_norm": "per_layer_proj_norm",
        "per_layer_input_gate": "inp_gate",
        "per_layer_projection": "proj",
        "post_per_layer_input_norm": "post_norm",
        "layer_scalar": "layer_output_scale.weight",
        "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
        "post_feedforward_layernorm_1": "post_ffw_norm_1",
        "post_feedforward_layernorm_2": "post_ffw_norm_2",
        "mlp.router.per_expert_scale": "ffn_down_exps.scale",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config, kinds = super().read_config(file), file.layer_types(SLIDING, WINDOW_PATTERN, 6)
        kv_heads, widths = dict(zip(kinds, file.counts(_KV_HEADS), strict=False)), file.counts(_MLP_WIDTH)
        full = {"head_dim": config["head_dim"], "num_key_value_heads": kv_heads.get(FULL)}
        table = file.header.tensors.get("per_layer_token_embd.weight")
        first_full = f"blk.{[*kinds, FULL].index(FULL)}.attn_"
        return {key: value for key, value in config.items() if value != 0 or value is False} | {
            "layer_types": kinds,
            "head_dim": file.count("attention.key_length_swa"),
            "num_key_value_heads": kv_heads.get(SLIDING, kv_heads.get(FULL)),
            "per_layer_config": {index: full for index, kind in enumerate(kinds) if kind == FULL},
            "intermediate_size": widths[0],
            "use_double_wide_mlp": widths[-1] != widths[0],
            "attention_k_eq_v": not {f"{first_full}v.weight", f"{first_full}qkv.weight"}
            & file.header.tensors.keys(),
            "hidden_size_per_layer_input": config.get("hidden_size_per_layer_input", 0),
            "vocab_size_per_layer_input": table.shape[0] if table else 0,
            # GGUF has no key for this. Of the published models, only those with such a table are causal.
            "use_bidirectional_attention": None if table else "vision",
            "enable_moe_block": file.has_tensor(".ffn_gate_inp.weight"),
            "rope_parameters": {
                FULL: config["rope_parameters"],
                SLIDING: {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa") or 10000.0},
            },
        }

    def metadata(self, config: Config) -> dict[str, Any]:
        kinds, first_sharing = (
            config["layer_types"],
            config["num_hidden_layers"] - config["num_kv_shared_layers"],
        )
        if first_sharing < len(kinds) and kinds[first_sharing - 2 : first_sharing] != [SLIDING, FULL]:
            raise ModelError(
                "GGUF has no place for this model's num_kv_shared_layers: "
                "llama.cpp takes the last two layers before them to be a sliding one and a full one."
            )
        heads = {SLIDING: config["num_key_value_heads"], FULL: config["num_global_key_value_heads"]}
        is_wide = [config["use_double_wide_mlp"] and layer >= first_sharing for layer in range(len(kinds))]
        return (
            super().metadata({**config, "head_dim": config["global_head_dim"]})
            | {f"{key}_swa": config["head_dim"] for key in self.head_size_keys()}
            | {
                _KV_HEADS: [heads[kind] for kind in kinds],
                _MLP_WIDTH: [config["intermediate_size"] * (1 + each) for each in is_wide],
                "embedding_length_per_layer_input": config["hidden_size_per_layer_input"] or 0,
            }
        )

    def assumed_config(self, config: Config) -> dict[str, Any]:
        has_table = config["hidden_size_per_layer_input"]
        return super().assumed_config(config) | (
            {"vocab_size_per_layer_input": config["vocab_size"]} if has_table else {}
        )

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        return rope_metadata(rope[FULL], "divisors") | sliding_rope_metadata(rope)

    def window_metadata(self, config: Config) -> dict[str, Any]:
        return {WINDOW_PATTERN: [kind == SLIDING for kind in config["layer_types"]]}

    def fused_tensors(self, config: Config, layer: int) -> dict[str, dict[str, int]]:
        return super().fused_tensors({**config, **config["per_layer_config"].get(layer, {})}, layer)

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        unused = shared_kv_prefixes(config)
        for name, stored in tensors.items():
            if not name.startswith(unused):
                yield name, stored
            if name.endswith(".experts.down_proj.weight") and stored.type is GGMLQuantizationType.NVFP4:
                # The converter has folded these into the matrix's own scales.
                ones = StoredTensor(stored.label, stored.shape[:1], partial(torch.ones, 1, stored.shape[0]))
                yield name.replace("experts.down_proj.weight", "router.per_expert_scale"), ones
