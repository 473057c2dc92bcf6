"""A few layers of published models, at full width, as GGUF files of random weights."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

QWEN35 = "random/Qwen3.5-35B-A3B-4-layers"
DEEPSEEK = "random/DeepSeek-V2-Lite-5-layers"
DENSE = "random/SmolLM2-1.7B-8-layers"
GEMMA4 = "random/gemma-4-E4B-12-layers"
GPT_OSS = "random/gpt-oss-20b-4-layers"

_HIDDEN = 2048
# With the whole vocabulary, the head would be most of so few layers' work.
_TOKENS = 49_152
# Where each type's block keeps its float16 scales.
_SCALES_AT = {"Q4_K": (0, 2), "Q6_K": (208,), "Q5_0": (0,), "Q8_0": (0,), "IQ3_S": (0,), "IQ2_S": (0,)}
_DISTINCT_BLOCKS = 65_521  # a prime, so that no two rows are alike

Tensors = Iterator[tuple[str, tuple[int, ...], str]]


def _qwen35_layer(layer: int) -> Tensors:
    if layer % 4 == 3:
        yield "attn_q.weight", (8192, _HIDDEN), "Q4_K"
        yield "attn_k.weight", (512, _HIDDEN), "Q4_K"
        yield "attn_v.weight", (512, _HIDDEN), "Q6_K"
        yield "attn_output.weight", (_HIDDEN, 4096), "Q4_K"
        yield from ((f"attn_{kind}_norm.weight", (256,), "F32") for kind in "qk")
    else:
        yield "attn_qkv.weight", (8192, _HIDDEN), "Q6_K" if layer % 2 else "Q4_K"
        yield "attn_gate.weight", (4096, _HIDDEN), "Q4_K"
        yield from ((f"ssm_{kind}.weight", (32, _HIDDEN), "Q4_K") for kind in ("alpha", "beta"))
        yield from ((name, (32,), "F32") for name in ("ssm_a", "ssm_dt.bias"))
        yield "ssm_conv1d.weight", (8192, 4), "F32"
        yield "ssm_norm.weight", (128,), "F32"
        yield "ssm_out.weight", (_HIDDEN, 4096), "Q4_K"
    yield from (
        (f"{name}.weight", (_HIDDEN,), "F32") for name in ("post_attention_norm", "ffn_gate_inp_shexp")
    )
    yield "ffn_gate_inp.weight", (256, _HIDDEN), "F32"
    yield from _mlp(layer, "_exps", 256, 512)
    yield from _mlp(layer, "_shexp", 512)


def _deepseek_layer(layer: int) -> Tensors:
    yield "attn_q.weight", (16 * 192, _HIDDEN), "Q4_K"
    yield "attn_kv_a_mqa.weight", (576, _HIDDEN), "Q4_K"
    yield "attn_kv_a_norm.weight", (512,), "F32"
    yield "attn_k_b.weight", (16, 512, 128), "Q5_0"
    yield "attn_v_b.weight", (16, 128, 512), "Q4_K"
    yield "attn_output.weight", (_HIDDEN, 16 * 128), "Q4_K"
    yield "ffn_norm.weight", (_HIDDEN,), "F32"
    if layer == 0:
        yield from _mlp(layer, "", 10944)
        return
    yield "ffn_gate_inp.weight", (64, _HIDDEN), "F32"
    yield from _mlp(layer, "_exps", 64, 1408)
    yield from _mlp(layer, "_shexp", 2816)


def _dense_layer(layer: int) -> Tensors:
    yield from ((f"attn_{kind}.weight", (_HIDDEN, _HIDDEN), "Q4_K") for kind in ("q", "k", "v", "output"))
    yield "ffn_norm.weight", (_HIDDEN,), "F32"
    yield from _mlp(layer, "", 8192)


def _gemma4_layer(layer: int) -> Tensors:
    hidden, head = 2560, 512 if layer % 6 == 5 else 256
    yield "attn_q.weight", (8 * head, hidden), "Q4_K"
    yield "attn_q_norm.weight", (head,), "F32"
    if layer < 6:
        yield from ((f"attn_{kind}.weight", (2 * head, hidden), "Q4_K") for kind in "kv")
        yield "attn_k_norm.weight", (head,), "F32"
    yield "attn_output.weight", (hidden, 8 * head), "Q4_K"
    for name in ("post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"):
        yield f"{name}.weight", (hidden,), "F32"
    yield "inp_gate.weight", (256, hidden), "Q4_K"
    yield "proj.weight", (hidden, 256), "Q4_K"
    yield "layer_output_scale.weight", (1,), "F32"
    yield from _mlp(layer, "", 10240, hidden=hidden)


def _gpt_oss_layer(layer: int) -> Tensors:
    matrices = {
        "attn_q": ((4096, 2880), "Q8_0"),
        "attn_k": ((512, 2880), "Q8_0"),
        "attn_v": ((512, 2880), "Q8_0"),
        "attn_output": ((2880, 4096), "Q8_0"),
        "ffn_gate_inp": ((32, 2880), "F32"),
        **{f"ffn_{kind}_exps": ((32, 2880, 2880), "MXFP4") for kind in ("gate", "up", "down")},
    }
    for name, (shape, kind) in matrices.items():
        yield f"{name}.weight", shape, kind
        yield f"{name}.bias", shape[:-1], "F32"
    yield "attn_sinks.weight", (64,), "F32"
    yield "post_attention_norm.weight", (2880,), "F32"


def _mlp(layer: int, suffix: str, *shape: int, hidden: int = _HIDDEN) -> Tensors:
    """Every other layer's down projection has more bits. K types need a width of whole 256s."""
    *experts, width = shape
    yield from ((f"ffn_{kind}{suffix}.weight", (*shape, hidden), "Q4_K") for kind in ("gate", "up"))
    kinds = ("Q5_0", "Q8_0") if width % 256 else ("Q4_K", "Q6_K")
    yield f"ffn_down{suffix}.weight", (*experts, hidden, width), kinds[layer % 2]


_HEAD_KEYS = ("attention.key_length", "attention.value_length", "rope.dimension_count")
_QWEN35_KEYS = {
    "block_count": 4,
    "context_length": 262_144,
    "attention.head_count_kv": 2,
    "attention.key_length": 256,
    "attention.value_length": 256,
    "rope.freq_base": 1e7,
    "rope.dimension_sections": [11, 11, 10, 0],
    "expert_count": 256,
    "expert_used_count": 8,
    "expert_feed_forward_length": 512,
    "expert_shared_feed_forward_length": 512,
    "ssm.conv_kernel": 4,
    "ssm.state_size": 128,
    "ssm.group_count": 16,
    "ssm.time_step_rank": 32,
    "ssm.inner_size": 4096,
}
_DEEPSEEK_KEYS = {
    "block_count": 5,
    "context_length": 163_840,
    "feed_forward_length": 10944,
    "leading_dense_block_count": 1,
    "attention.head_count_kv": 1,
    "attention.q_lora_rank": 0,
    "attention.kv_lora_rank": 512,
    "attention.key_length": 576,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "attention.value_length_mla": 128,
    "rope.freq_base": 1e4,
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 40.0,
    "rope.scaling.original_context_length": 4096,
    "rope.scaling.yarn_log_multiplier": 0.0707,
    "expert_count": 64,
    "expert_used_count": 6,
    "expert_shared_count": 2,
    "expert_feed_forward_length": 1408,
}
_DENSE_KEYS = {
    "block_count": 8,
    "context_length": 8192,
    "feed_forward_length": 8192,
    "attention.head_count": 32,
}
_GEMMA4_KEYS = {
    "block_count": 12,
    "context_length": 131_072,
    "embedding_length": 2560,
    "embedding_length_per_layer_input": 256,
    "feed_forward_length": 10240,
    "final_logit_softcapping": 30.0,
    "attention.head_count": 8,
    "attention.head_count_kv": 2,
    "attention.shared_kv_layers": 6,
    "attention.sliding_window": 512,
    "attention.sliding_window_pattern": [layer % 6 != 5 for layer in range(12)],
    **dict.fromkeys(_HEAD_KEYS, 512),
    **{f"{key}_swa": 256 for key in _HEAD_KEYS},
}
_GEMMA4_TENSORS = [
    ("per_layer_token_embd.weight", (_TOKENS, 12 * 256), "Q6_K"),
    ("per_layer_model_proj.weight", (12 * 256, 2560), "Q8_0"),
    ("per_layer_proj_norm.weight", (256,), "F32"),
    ("rope_freqs.weight", (256,), "F32"),
]
_GPT_OSS_KEYS = {
    "block_count": 4,
    "context_length": 131_072,
    "embedding_length": 2880,
    "feed_forward_length": 2880,
    "attention.head_count": 64,
    "attention.head_count_kv": 8,
    "attention.sliding_window": 128,
    "expert_count": 32,
    "expert_used_count": 4,
    "expert_feed_forward_length": 2880,
    **dict.fromkeys(_HEAD_KEYS, 64),
}
_SHARED_KEYS = {
    "embedding_length": _HIDDEN,
    "attention.head_count": 16,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.dimension_count": 64,
}
_MODELS: dict[str, tuple[str, dict[str, Any], Any]] = {
    QWEN35: ("qwen35moe", _QWEN35_KEYS, _qwen35_layer),
    DEEPSEEK: ("deepseek2", _DEEPSEEK_KEYS, _deepseek_layer),
    DENSE: ("llama", _DENSE_KEYS, _dense_layer),
    GEMMA4: ("gemma4", _GEMMA4_KEYS, _gemma4_layer),
    GPT_OSS: ("gpt-oss", _GPT_OSS_KEYS, _gpt_oss_layer),
}


def write_random_model(model: str, path: Path, layers: int | None = None, file_type: str = "Q4_K_M") -> None:
    """The dense model has `file_type` in every matrix. The others have their published files' mixtures."""
    architecture, keys, layer_tensors = _MODELS[model]
    keys = _SHARED_KEYS | keys | {"block_count": layers or keys["block_count"]}
    hidden = keys["embedding_length"]
    tensors: list[tuple[str, tuple[int, ...], str]] = [
        ("token_embd.weight", (_TOKENS, hidden), "Q8_0" if hidden % 256 else "Q4_K"),
        ("output_norm.weight", (hidden,), "F32"),
        ("output.weight", (_TOKENS, hidden), "Q8_0" if hidden % 256 else "Q6_K"),
        *(_GEMMA4_TENSORS if model == GEMMA4 else ()),
    ]
    for layer in range(keys["block_count"]):
        own = [("attn_norm.weight", (hidden,), "F32"), *layer_tensors(layer)]
        tensors += [(f"blk.{layer}.{name}", shape, kind) for name, shape, kind in own]
    if model == DENSE:
        tensors = [(name, shape, kind if kind == "F32" else file_type) for name, shape, kind in tensors]

    with closing(gguf.GGUFWriter(path, architecture)) as writer:
        for key, value in keys.items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"{architecture}.{key}", value, kind)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(
            [*sorted(ByteLevel.alphabet()), *(f"t{index}" for index in range(256, _TOKENS))]
        )
        writer.add_token_merges(["t t"])
        for name, shape, type_name in tensors:
            values, size = gguf.GGML_QUANT_SIZES[raw := gguf.GGMLQuantizationType[type_name]]
            writer.add_tensor_info(name, shape, np.dtype(np.float32), math.prod(shape) // values * size, raw)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for seed, tensor in enumerate(tensors):
            writer.write_tensor_data(_random_data(np.random.default_rng(seed), *tensor))


def _random_data(random: np.random.Generator, name: str, shape: tuple[int, ...], kind: str) -> NDArray[Any]:
    """The embedding outweighs what the layers add, so that tokens choose different experts."""
    spread = 8.0 if name.startswith("token_embd") else 0.02
    if kind == "F32":
        is_gain = any(part in name for part in ("norm", "output_scale", "rope_freqs"))
        centre = 1.0 if is_gain else -0.2 if name.endswith("ssm_a") else 0.0
        return random.normal(centre, 0.3 if "conv1d" in name else spread, shape).astype(np.float32)
    values, size = gguf.GGML_QUANT_SIZES[raw := gguf.GGMLQuantizationType[kind]]
    blocks = random.integers(256, size=(_DISTINCT_BLOCKS, size), dtype=np.uint8)

    def set_scales(scale: float) -> None:
        for at in _SCALES_AT[kind]:
            blocks[:, at : at + 2] = random.choice(
                np.array([-scale, scale], np.float16), (len(blocks), 1)
            ).view(np.uint8)

    if kind == "MXFP4":  # Its scale is an exponent, and its codes stand for values of about 6.
        blocks[:, 0] = 128 + round(math.log2(spread / 6))
    else:
        set_scales(1)
        set_scales(spread / gguf.dequantize(blocks[:1000], raw).std())
    return np.resize(blocks, (math.prod(shape) // values, size))
