"""The tiny families as GGUF files, some of them in layouts that only other programs write."""

import numpy as np
import torch

from tests.engine.checkpoints import copy_with_weights
from tests.engine.families import PROMPT, family_folder, prompt_logits
from tests.engine.gguf_files import rewritten, written
from tests.engine.probes import every_logprob, open_llm, table

# A family for each of llama.cpp's architectures, and for each of its routers.
GGUF_FAMILIES = [
    "mistral",
    "mixtral",
    "smollm3",
    "qwen3-next",
    "qwen2",
    "qwen3",
    "qwen3-moe",
    "omni",
    "gemma3",
    "gemma4",
    "gemma4-moe-wrapped",
    "gpt-oss",
    "phi3",
    "ministral3-wrapped",
    "lfm2",
    "lfm2-moe",
    "qwen3.5",
    "qwen3.5-moe-wrapped",
    "deepseek-v2-lite",
    "glm4-moe-lite",
]


def prompt_logprobs(model, dtype="float32", **settings):
    """After each token of PROMPT but the last."""
    llm = open_llm(model, dtype=dtype, threads=1, **settings)
    return table(llm.generate([PROMPT], every_logprob(1, prompt_logprobs=-1))[0].prompt_logprobs[1:])


def as_logprobs(logits):
    return torch.tensor(logits[:-1]).log_softmax(-1).numpy()


def assert_is_family(model, name, **settings):
    expected = as_logprobs(prompt_logits(family_folder(name)))
    assert np.abs(prompt_logprobs(model, **settings) - expected).max() < 2e-4


def float32_file(folder, place, edit=lambda keys, tensors: None):
    return rewritten(written(folder, place / "bf16.gguf", "bf16"), place / "f32.gguf", edit)


def with_draft(name, folder):
    """A copy of a Qwen3.5 family with the tensors of a draft model, which transformers does not save."""

    def add(weights):
        for label in [each for each in weights if "layers.3." in each]:
            weights[f"mtp.layers.0.{label.partition('layers.3.')[2]}"] = weights[label] / 2
        for index, norm in enumerate(("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")):
            weights[f"mtp.{norm}.weight"] = torch.full((64,), index / 4)
        weights["mtp.fc.weight"] = torch.ones(64, 128)

    return copy_with_weights(family_folder(name), folder, add)


def _join(tensors, whole, *parts, axis=0):
    for label in [each for each in tensors if f".{parts[0]}." in each]:
        pieces = [tensors.pop(label.replace(parts[0], part)) for part in parts]
        tensors[label.replace(parts[0], whole)] = np.concatenate(pieces, axis)


def fused_attention(keys, tensors):
    _join(tensors, "attn_qkv", "attn_q", "attn_k", "attn_v")


def fused_experts(keys, tensors):
    _join(tensors, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", axis=1)


def fused_delta_net(keys, tensors):
    _join(tensors, "attn_qkv_gate", "attn_qkv", "attn_gate")
    _join(tensors, "ssm_beta_alpha", "ssm_beta", "ssm_alpha")


def whole_latent_matrix(keys, tensors):
    """As DeepSeek's files were before llama.cpp cached the latent."""
    tensors.update({label: data.swapaxes(1, 2) for label, data in tensors.items() if "attn_k_b" in label})
    _join(tensors, "attn_kv_b", "attn_k_b", "attn_v_b", axis=1)
    tensors.update({label: np.vstack(data) for label, data in tensors.items() if "attn_kv_b" in label})
    for kind in ("key", "value"):
        keys[f"deepseek2.attention.{kind}_length"] = keys.pop(f"deepseek2.attention.{kind}_length_mla")
    keys["deepseek2.attention.head_count_kv"] = keys["deepseek2.attention.head_count"]
    del keys["deepseek2.expert_gating_func"]


def as_vision_model(keys, tensors):
    """As llama.cpp converts Qwen3-Omni's thinker."""
    keys.update({key.replace("qwen3moe.", "qwen3vlmoe."): keys.pop(key) for key in list(keys)})
    keys.update({"general.architecture": "qwen3vlmoe", "qwen3vlmoe.rope.dimension_sections": [6, 5, 5, 0]})


OTHER_LAYOUTS = [
    ("qwen2", fused_attention),
    ("qwen3.5-moe", fused_experts),
    ("gemma4-moe-wrapped", fused_experts),
    ("deepseek-v2-lite", whole_latent_matrix),
    ("omni", as_vision_model),
]
