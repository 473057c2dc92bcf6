"""GGUF files: from the `gguf` package alone, with none of the engine's tables, and from our own command."""

import json
from unittest import mock

import gguf
import numpy as np
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

from livepath.cli.main import main
from tests.engine.blocks import random_blocks
from tests.engine.checkpoints import END, TEMPLATE, copy_with_weights

_EXPERTS = {"input_linear": ("ffn_gate_exps", "ffn_up_exps"), "output_linear": ("ffn_down_exps",)}


def save_gguf(folder, path, type_of=lambda name: "F32", keys=None, edit=None, **writer_options):
    """Quantised tensors get random blocks. Returns a folder of safetensors that holds the same weights."""
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    labels = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors, twin = {}, {}
    for seed, (name, tensor) in enumerate(load_file(folder / "model.safetensors").items()):
        kinds = _EXPERTS.get(name.split(".")[-2])
        own = [f"blk.{name.split('.')[2]}.{kind}.weight" for kind in kinds or ()]
        own = own or [labels.get_name(name, try_suffixes=(".weight", ".bias"))]
        parts = []
        for label, part in zip(own, tensor.float().chunk(len(own), min(1, tensor.ndim - 1)), strict=True):
            kind = type_of(label) if part.ndim > 1 and "gate_inp" not in label else "F32"
            data, floats = _stored(part.numpy(), kind, 2 * seed + len(parts))
            if "attn_q" in label or "attn_k" in label:
                halves = data.reshape(-1, 2, config["head_dim"] // 2, *data.shape[1:])
                data = halves.swapaxes(1, 2).reshape(data.shape)
            tensors[label] = (np.ascontiguousarray(data), gguf.GGMLQuantizationType[kind])
            parts.append(torch.tensor(floats))
        twin[name] = torch.cat(parts, min(1, tensor.ndim - 1))
    if edit:
        edit(tensors)

    writer = gguf.GGUFWriter(path, family, **writer_options)
    for key, value in (_keys(folder, config) | (keys or {})).items():
        if value is not None:
            writer.add_key_value(key.format(family), value, gguf.GGUFValueType.get_type(value))
    for label, (data, kind) in tensors.items():
        writer.add_tensor(label, data, raw_dtype=kind)
    _finish(writer)
    return copy_with_weights(folder, path.with_suffix(".twin"), lambda weights: weights.update(twin))


def _stored(values, name, seed):
    kind = gguf.GGMLQuantizationType[name]
    if name in ("F32", "F16", "BF16"):
        data = gguf.quantize(values, kind)
    else:
        rows = values.size // values.shape[-1]
        data = random_blocks(name, rows, values.shape[-1], seed).reshape(*values.shape[:-1], -1)
    return data, gguf.dequantize(data, kind)


def _keys(folder, config):
    vocabulary = json.loads((folder / "tokenizer.json").read_text())
    added = [token["content"] for token in vocabulary["added_tokens"]]
    return {
        "{}.context_length": config["max_position_embeddings"],
        "{}.embedding_length": config["hidden_size"],
        "{}.block_count": config["num_hidden_layers"],
        "{}.feed_forward_length": config["intermediate_size"],
        "{}.attention.head_count": config["num_attention_heads"],
        "{}.attention.head_count_kv": config["num_key_value_heads"],
        "{}.attention.key_length": config["head_dim"],
        "{}.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "{}.rope.freq_base": config["rope_parameters"]["rope_theta"],
        "{}.expert_count": config.get("num_local_experts"),
        "{}.expert_used_count": config.get("num_experts_per_tok"),
        "{}.attention.scale": config.get("attention_multiplier"),
        "{}.embedding_scale": config.get("embedding_multiplier"),
        "{}.residual_scale": config.get("residual_multiplier"),
        "{}.logit_scale": config.get("logits_scaling"),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": [*vocabulary["model"]["vocab"], *added],
        "tokenizer.ggml.token_type": [1] * 256 + [3] * len(added),
        "tokenizer.ggml.eos_token_id": END,
        "tokenizer.chat_template": TEMPLATE,
    }


def rewritten(source, target, edit):
    """`edit` gets the file's keys and its tensors, as float32, and changes them in place."""
    reader = gguf.GGUFReader(source)
    keys = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    tensors = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors}
    edit(keys, tensors)
    writer = gguf.GGUFWriter(target, keys.pop("general.architecture"))
    for key, value in keys.items():
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for label, data in tensors.items():
        writer.add_tensor(label, np.ascontiguousarray(data))
    _finish(writer)
    return target


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def livepath(*arguments):
    with mock.patch("signal.signal"):  # the handlers would outlive the command
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def written(model, path, kind):
    """By `livepath quantize`."""
    done = livepath("quantize", model, "-o", path, "--type", kind)
    assert done.exit_code == 0, done.output
    return path
