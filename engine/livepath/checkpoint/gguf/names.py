"""What GGUF calls transformers' settings and tensors. Reading and writing share these tables."""

import re

import numpy as np
from numpy.typing import NDArray

# These follow the architecture's name, which is transformers' `model_type` for every family so far.
CONFIG_KEYS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}
# These must equal the head size.
HEAD_SIZE_KEYS = ("attention.value_length", "rope.dimension_count")
ROPE_KEYS = {
    "rope_theta": "rope.freq_base",
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
}
ROPE_DIVISORS = "rope_freqs.weight"
SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}

_TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers.#.input_layernorm": "blk.#.attn_norm",
    "model.layers.#.self_attn.q_proj": "blk.#.attn_q",
    "model.layers.#.self_attn.k_proj": "blk.#.attn_k",
    "model.layers.#.self_attn.v_proj": "blk.#.attn_v",
    "model.layers.#.self_attn.o_proj": "blk.#.attn_output",
    "model.layers.#.post_attention_layernorm": "blk.#.ffn_norm",
    "model.layers.#.mlp.gate_proj": "blk.#.ffn_gate",
    "model.layers.#.mlp.up_proj": "blk.#.ffn_up",
    "model.layers.#.mlp.down_proj": "blk.#.ffn_down",
    "model.layers.#.mlp.router": "blk.#.ffn_gate_inp",
    "model.layers.#.mlp.experts.gate_proj": "blk.#.ffn_gate_exps",
    "model.layers.#.mlp.experts.up_proj": "blk.#.ffn_up_exps",
    "model.layers.#.mlp.experts.down_proj": "blk.#.ffn_down_exps",
}
_FROM_GGUF = {theirs: ours for ours, theirs in _TENSORS.items()}


def gguf_name(name: str) -> str:
    return _translated(name, _TENSORS)


def our_name(name: str) -> str:
    return _translated(name, _FROM_GGUF)


def _translated(name: str, table: dict[str, str]) -> str:
    """An unknown name is kept, and is then refused as a leftover."""
    stem, _, kind = name.rpartition(".")
    layer = re.search(r"\d+", stem)
    other = table.get(re.sub(r"\d+", "#", stem, count=1))
    return name if other is None else f"{other.replace('#', layer[0] if layer else '')}.{kind}"


def is_rotated(name: str) -> bool:
    return ".q_proj." in name or ".k_proj." in name


def paired_order(outputs: int, head_dim: int) -> NDArray[np.intp]:
    """Which of our outputs each of GGUF's is. It keeps the two that RoPE turns together side by side."""
    return np.arange(outputs).reshape(-1, 2, head_dim // 2).swapaxes(1, 2).flatten()
