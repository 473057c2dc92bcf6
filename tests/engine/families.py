"""A tiny random checkpoint of each family, saved by transformers, with transformers' own logits."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from tests.engine.checkpoints import END, VOCABULARY, byte_tokenizer, kept, random_prompt

WINDOW = 24
PROMPT = random_prompt(100, seed=7)

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
    "bos_token_id": None,
    "pad_token_id": None,
    "eos_token_id": END,
}
_GROUPED = _COMMON | {"num_key_value_heads": 2, "head_dim": 32}
_YARN = {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 256}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
# llama.cpp has no head size for Qwen2 but the width over the heads.
_QWEN2 = _COMMON | {"hidden_size": 128, "num_key_value_heads": 2}
_GEMMA = _GROUPED | {
    "num_hidden_layers": 6,
    "sliding_window": WINDOW,
    "query_pre_attn_scalar": 32,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "rope_theta": 50000.0, "factor": 8.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
    },
}
_QWEN35 = _GROUPED | {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
_QWEN35_MOE = {key: value for key, value in _QWEN35.items() if key != "intermediate_size"} | _EXPERTS
_QWEN35_MOE |= {"shared_expert_intermediate_size": 64}
_LATENT = _COMMON | {
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 96,
    "n_routed_experts": 12,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.5,
}
_DEEPSEEK = _LATENT | {"first_k_dense_replace": 1}
_GROUPS = {"n_group": 4, "topk_group": 2}
_OMNI = _GROUPED | _EXPERTS
_OMNI["rope_parameters"] = _COMMON["rope_parameters"] | {"mrope_section": [6, 5, 5], "interleaved": True}
_GEMMA4 = _GROUPED | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": WINDOW,
    "global_head_dim": 64,
    "final_logit_softcapping": 3.0,
    "pad_token_id": 256,
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "rope_theta": 50000.0, "partial_rotary_factor": 0.25},
        "sliding_attention": {"rope_type": "default", "rope_theta": 5000.0},
    },
}
_GEMMA4_SMALL = _GEMMA4 | {
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
}
_GEMMA4_LARGE = _GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
_GEMMA4_MOE = _GEMMA4_LARGE | {"hidden_size_per_layer_input": 0, "enable_moe_block": True}
_GEMMA4_MOE |= {"num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 32}
# PROMPT goes past the trained lengths of these two.
_PHI = _COMMON | {"hidden_size": 128, "num_key_value_heads": 2, "original_max_position_embeddings": 32}
_PHI["rope_parameters"] = {
    "rope_type": "longrope",
    "rope_theta": 5000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + index / 8 for index in range(12)],
    "long_factor": [1.0 + index for index in range(12)],
}
_MINISTRAL = _GROUPED | {"model_type": "ministral3"}
_MINISTRAL["rope_parameters"] = _YARN | {"factor": 32.0, "original_max_position_embeddings": 32}
_MINISTRAL["rope_parameters"] |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.4}
_LFM2 = _COMMON | {"hidden_size": 128, "num_key_value_heads": 2, "num_hidden_layers": 3}
_LFM2 |= {"layer_types": ["conv", "conv", "full_attention"]}

_TOWER = {"hidden_size": 16, "intermediate_size": 16}
_SIGLIP = _TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
_QWEN_VISION = _TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 4}
_AUDIO = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16, "d_model": 16}
_THINKER = {
    "text_config": _OMNI,
    "vision_config": _QWEN_VISION | {"deepstack_visual_indexes": [0]},
    "audio_config": _AUDIO | {"output_dim": 64, "downsample_hidden_size": 4},
    "vision_start_token_id": 1000,
}

# Each one's model_type, and its config.
FAMILIES = {
    "qwen2": ("qwen2", _QWEN2 | {"tie_word_embeddings": True}),
    "qwen2-window": (
        "qwen2",
        _QWEN2 | {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", _GROUPED),
    "qwen3-yarn": ("qwen3", _GROUPED | {"rope_parameters": _YARN, "attention_bias": True}),
    "qwen3-moe": ("qwen3_moe", _GROUPED | _EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", _GROUPED | _EXPERTS | {"num_hidden_layers": 3, "mlp_only_layers": [1]}),
    "mistral": ("mistral", _GROUPED | {"sliding_window": None}),
    "mistral-window": ("mistral", _GROUPED | {"sliding_window": WINDOW}),
    "mixtral": ("mixtral", _GROUPED | {"num_local_experts": 5, "num_experts_per_tok": 2}),
    "smollm3": ("smollm3", _COMMON | {"num_key_value_heads": 2, "hidden_size": 128, "num_hidden_layers": 4}),
    "qwen3-next": (
        "qwen3_next",
        _QWEN35_MOE | {"rope_parameters": _COMMON["rope_parameters"] | {"partial_rotary_factor": 0.25}},
    ),
    "gemma3": ("gemma3_text", _GEMMA),
    "gemma3-wrapped": (
        "gemma3",
        {
            "text_config": _GEMMA
            | {
                "num_hidden_layers": 2,
                "layer_types": ["sliding_attention", "full_attention"],
                "query_pre_attn_scalar": 20,
            },
            "vision_config": _SIGLIP,
            "mm_tokens_per_image": 4,
        },
    ),
    "gemma4": ("gemma4_text", _GEMMA4_SMALL),
    "gemma4-moe-wrapped": (
        "gemma4",
        {"text_config": _GEMMA4_MOE, "vision_config": None, "audio_config": None},
    ),
    "gemma4-unified": ("gemma4_unified_text", _GEMMA4_LARGE | {"global_head_dim": 512}),
    "gpt-oss": (
        "gpt_oss",
        _GROUPED
        | {"num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": WINDOW}
        | {"rope_parameters": _YARN | {"truncate": False}},
    ),
    "phi3": ("phi3", _PHI),
    "ministral3-wrapped": (
        "mistral3",
        {"text_config": _MINISTRAL, "vision_config": _SIGLIP | {"head_dim": 8}},
    ),
    "lfm2": ("lfm2", _LFM2 | {"block_multiple_of": 32, "intermediate_size": 120}),
    "lfm2-moe": ("lfm2_moe", _LFM2 | _EXPERTS | {"num_dense_layers": 1}),
    "qwen3.5": ("qwen3_5_text", _QWEN35 | {"tie_word_embeddings": True}),
    "qwen3.5-wrapped": (
        "qwen3_5",
        {
            "text_config": _QWEN35
            | {
                "num_hidden_layers": 2,
                "layer_types": ["full_attention", "linear_attention"],
                "linear_value_head_dim": 48,
                "linear_conv_kernel_dim": 3,
            },
            "vision_config": _QWEN_VISION,
        },
    ),
    "qwen3.5-moe": ("qwen3_5_moe_text", _QWEN35_MOE),
    "qwen3.5-moe-wrapped": ("qwen3_5_moe", {"text_config": _QWEN35_MOE, "vision_config": _QWEN_VISION}),
    "deepseek-v2-lite": (
        "deepseek_v2",
        _DEEPSEEK
        | {"q_lora_rank": None, "rope_parameters": _YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}},
    ),
    "deepseek-v2": ("deepseek_v2", _DEEPSEEK | _GROUPS | {"topk_method": "group_limited_greedy"}),
    "glm4-moe-lite": ("glm4_moe_lite", _LATENT | _GROUPS),
    "omni-thinker": ("qwen3_omni_moe_thinker", _THINKER),
    "omni": ("qwen3_omni_moe", {"thinker_config": _THINKER, "enable_audio_output": False}),
}
_MULTIMODAL = {
    "gemma3": "Gemma3ForConditionalGeneration",
    "gemma4": "Gemma4ForConditionalGeneration",
    "mistral3": "Mistral3ForConditionalGeneration",
    "qwen3_5": "Qwen3_5ForConditionalGeneration",
    "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration",
    "qwen3_omni_moe_thinker": "Qwen3OmniMoeThinkerForConditionalGeneration",
    "qwen3_omni_moe": "Qwen3OmniMoeForConditionalGeneration",
}


def family_folder(name, **changes):
    """Shared between tests and runs, so copy it before changing it. `changes` go into the config."""
    model_type, config = FAMILIES[name]
    config = json.dumps(config | changes)
    return kept(
        lambda folder: _make(folder, model_type, json.loads(config)), Path(__file__), model_type, config
    )


def prompt_logits(folder):
    """transformers' float32 logits after each token of PROMPT. They are stored, which spares its import."""
    return np.load(folder / "logits.npy")


def reference_logits(folder, token_ids):
    """transformers' float32 logits after each token."""
    with torch.no_grad():
        return _reference(folder)(input_ids=torch.tensor([token_ids])).logits[0].numpy()


@cache
def _reference(folder):
    model_type = json.loads((folder / "config.json").read_text())["model_type"]
    model = class_of(model_type).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return getattr(model, "thinker", model)


def class_of(model_type):
    import transformers

    return getattr(transformers, _MULTIMODAL.get(model_type, "AutoModelForCausalLM"))


def _make(folder, model_type, config):
    from transformers import AutoConfig

    kind = class_of(model_type)
    torch.manual_seed(0)
    model = (kind if model_type in _MULTIMODAL else kind.from_config)(
        AutoConfig.for_model(model_type, **config)
    )
    for name, tensor in model.state_dict().items():
        tensor.copy_(_random(name, tensor, model_type))
    model.bfloat16().save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    if model_type == "qwen3_omni_moe":  # these two take seconds to build, even when they are small
        others = {"talker.codec_head.weight": torch.ones(2, 2), "code2wav.decoder.0.conv.bias": torch.ones(2)}
        save_file(load_file(folder / "model.safetensors") | others, folder / "model.safetensors")
    np.save(folder / "logits.npy", reference_logits(folder, PROMPT))


def _random(name, tensor, model_type):
    noise = torch.randn_like(tensor)
    if model_type.startswith("gemma4") and "q_norm" in name:  # it stands in for the scale of the scores
        return (noise * 0.12 + 1) * len(tensor) ** -0.5
    if name.endswith(("sinks", "gate_up_proj_bias")):  # large enough to reach gpt-oss's clamps
        return noise * 3
    if "norm" in name or name.endswith(("scale", "layer_scalar")):
        adds_one = model_type.startswith(("gemma3", "qwen3_5", "qwen3_next")) and "linear_attn" not in name
        return noise * 0.12 + (not adds_one)
    if name.endswith("A_log"):  # from heads that forget in a few tokens to ones that take hundreds
        return noise * 1.5 - 2.5
    return noise * (
        0.4 if name.endswith(("dt_bias", "conv1d.weight", "conv.conv.weight", ".gate.weight")) else 0.12
    )
