"""Writes a model as one GGUF file, a tensor at a time."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import (
    GGML_QUANT_SIZES,
    GGML_QUANT_VERSION,
    GGMLQuantizationType,
    GGUFValueType,
    GGUFWriter,
    LlamaFileType,
)
from numpy.typing import NDArray

from livepath.checkpoint.base import Checkpoint
from livepath.checkpoint.blocks import QuantizedMatrix, as_floats
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.gguf.architecture import GgufArchitecture
from livepath.checkpoint.gguf.metadata import SAMPLING_KEYS, full_rope
from livepath.checkpoint.gguf.names import ROPE_TENSORS, TensorNames
from livepath.checkpoint.gguf.vocabulary import PREFIX, TEMPLATE_KEY
from livepath.checkpoint.gguf.vocabulary_writer import vocabulary_of
from livepath.checkpoint.weights import DRAFT_PREFIX, Weights, stays_float32
from livepath.errors import ModelError

_F32, _BF16 = GGMLQuantizationType.F32, GGMLQuantizationType.BF16


def write_gguf(
    path: Path,
    checkpoint: Checkpoint,
    family: FamilyFormat,
    config: Mapping[str, Any],
    file_type: str,
    progress: Callable[[int, int], None],
) -> None:
    """Writes the file. `config` has its defaults filled in, and `progress` gets the bytes done and in all."""
    architecture = family.gguf[0]
    names = TensorNames(architecture.tensor_names, config["num_hidden_layers"])
    tensors = {
        name: stored
        for name, stored in checkpoint.stored_tensors().items()
        if not name.startswith(DRAFT_PREFIX) or (architecture.keeps_draft and names.to_gguf(name) != name)
    }
    drafts = len({name.split(".")[2] for name in tensors if name.startswith("mtp.layers.")})
    config = {**config, "model_type": family.model_type, "mtp_num_hidden_layers": drafts}
    metadata = _metadata(checkpoint, architecture, config, file_type)
    weights = Weights(
        dict(architecture.to_gguf(tensors, config)),
        checkpoint.config_name,
        checkpoint.stored_name,
        None if file_type == "bf16" else file_type,
    )
    del tensors  # or the halves of a tensor would keep the whole in memory
    shapes = weights.shapes()
    types = {name: _type_of(weights, name, shape) for name, shape in shapes.items()}
    sizes = {
        name: math.prod(shapes[name]) * GGML_QUANT_SIZES[kind][1] // GGML_QUANT_SIZES[kind][0]
        for name, kind in types.items()
    }
    rope = full_rope(config)
    divisors = {label: np.array(rope[key], np.float32) for label, key in ROPE_TENSORS.items() if key in rope}

    with closing(GGUFWriter(path, architecture.name)) as writer:
        for key, value in metadata.items():
            is_count = type(value) is int and key != SAMPLING_KEYS["top_k"]
            writer.add_key_value(
                key, value, GGUFValueType.UINT32 if is_count else GGUFValueType.get_type(value)
            )
        for label, values in divisors.items():
            writer.add_tensor_info(label, values.shape, values.dtype, values.nbytes)
        for name, shape in shapes.items():
            label = names.to_gguf(_tied_name(name, shapes))
            writer.add_tensor_info(label, shape, np.dtype(np.float32), sizes[name], types[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for values in divisors.values():
            writer.write_tensor_data(values)
        done, total = 0, sum(sizes.values())
        for name, shape in shapes.items():
            writer.write_tensor_data(_bytes_of(weights, name, shape, types[name]))
            progress(done := done + sizes[name], total)


def _tied_name(name: str, shapes: Mapping[str, object]) -> str:
    """Tied weights may be saved as the head alone, but GGUF keeps them as the embedding."""
    embedding = "model.embed_tokens.weight"
    return embedding if name == "lm_head.weight" and embedding not in shapes else name


def _type_of(weights: Weights, name: str, shape: tuple[int, ...]) -> GGMLQuantizationType:
    """llama.cpp wants vectors and routers as float32. Matrices that were trained in MXFP4 stay so."""
    if weights.spec(name).type is GGMLQuantizationType.MXFP4:
        return GGMLQuantizationType.MXFP4
    return weights.quantized_type(name, shape) or (_F32 if stays_float32(name, shape) else _BF16)


def _bytes_of(
    weights: Weights, name: str, shape: tuple[int, ...], kind: GGMLQuantizationType
) -> NDArray[np.uint8]:
    """Returns a tensor's bytes, with a row for each output."""
    rows = weights.vector(name, *shape)[:, None] if len(shape) == 1 else weights.matrix(name, *shape)
    if isinstance(rows, QuantizedMatrix):
        if rows.type != kind:
            raise ModelError(
                f"Tensor {name} is {rows.type.name} already. Quantise the original model instead."
            )
        return rows.data
    return (
        as_floats(rows, torch.float32 if kind == _F32 else torch.bfloat16)
        .contiguous()
        .view(torch.uint8)
        .numpy()
    )


def _metadata(
    checkpoint: Checkpoint, architecture: GgufArchitecture, config: Mapping[str, Any], file_type: str
) -> dict[str, Any]:
    settings = architecture.metadata(config) | {
        "vocab_size": config["vocab_size"],
        "block_count": config["num_hidden_layers"] + config["mtp_num_hidden_layers"],
        "nextn_predict_layers": config["mtp_num_hidden_layers"] or None,
    }
    vocabulary = vocabulary_of(checkpoint.tokenizer_files(), config["vocab_size"], checkpoint.end_token_ids())
    sampling = {ours: checkpoint.generation_config.get(ours) for ours in SAMPLING_KEYS}
    if checkpoint.generation_config.get("do_sample") is False:
        sampling["temperature"] = 0
    metadata = {
        "general.name": Path(checkpoint.name).name or architecture.name,
        "general.file_type": LlamaFileType[f"MOSTLY_{file_type.upper()}"].value,
        "general.quantization_version": GGML_QUANT_VERSION,
        **{f"{architecture.name}.{key}": value for key, value in settings.items()},
        **{
            SAMPLING_KEYS[ours]: value if ours == "top_k" else float(value)
            for ours, value in sampling.items()
            if value is not None
        },
        **{
            PREFIX + key: value
            for key, value in vocabulary.model_dump(exclude_unset=True, exclude={"chat_template"}).items()
        },
        TEMPLATE_KEY: vocabulary.chat_template,
    }
    return {key: value for key, value in metadata.items() if value not in (None, [], "")}
