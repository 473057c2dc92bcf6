"""The tensors of a model's safetensors files."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from livepath.checkpoint.blocks import Weight
from livepath.checkpoint.files import read_object
from livepath.checkpoint.fp8 import with_scales
from livepath.checkpoint.identity import FileIdentity
from livepath.checkpoint.integer_config import method_of, read_integer_config
from livepath.checkpoint.integers import with_integers_joined
from livepath.checkpoint.mxfp4 import with_mxfp4_joined
from livepath.checkpoint.nvfp4 import with_nvfp4_joined
from livepath.checkpoint.ranges import FileRange, floats_of
from livepath.checkpoint.source import Source
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

_DTYPES = {
    "U8": torch.uint8,
    "I8": torch.int8,
    "I32": torch.int32,
    "I64": torch.int64,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
}
# In the order in which transformers and diffusers look for them, so that a stale index is passed over.
_ENTRY_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
)


def has_weights(source: Source) -> bool:
    return bool(_entry_file(source) or _unindexed(source))


def shard_files(source: Source, is_wanted: Callable[[str], bool]) -> list[Path]:
    return [source.fetch(filename) for filename in _shard_names(source, is_wanted)]


def stored_tensors(
    source: Source, is_wanted: Callable[[str], bool], quantization: Mapping[str, Any] | None
) -> dict[str, StoredTensor]:
    """Lists the tensors by their names in the files. Quantised ones are joined to their scales."""
    tensors: dict[str, StoredTensor] = {}
    for path in shard_files(source, is_wanted):
        tensors |= tensors_in(path, is_wanted, takes_integers=method_of(quantization) is not None)
    if quantization is not None and method_of(quantization):
        tensors = with_nvfp4_joined(with_integers_joined(tensors, read_integer_config(quantization)))
    joined = with_mxfp4_joined(tensors) if quantization is None else with_scales(tensors, quantization)
    return {label: _checked(each) for label, each in joined.items()}


def tensors_in(
    path: Path, is_wanted: Callable[[str], bool], takes_integers: bool = False
) -> dict[str, StoredTensor]:
    """Lists the tensors of one file by name."""
    try:
        identity = FileIdentity.of(path.stat())
        # Unlike a mapping, pread does not keep a second copy of the weights resident.
        shard = safe_open(path, framework="pt", backend="pread")
        locate = partial(_locate, path, identity, cache(partial(_header, path)), takes_integers)
        return {
            label: StoredTensor(
                label,
                tuple(shard.get_slice(label).get_shape()),
                partial(_read, path, shard, takes_integers, label),
                None,
                partial(locate, label),
                _DTYPES.get(shard.get_slice(label).get_dtype()),
                has_whole_rows=True,
            )
            for label in filter(is_wanted, shard.keys())
        }
    except (SafetensorError, OSError) as error:
        raise _damaged(path, error) from error


def _read(path: Path, shard: safe_open, takes_integers: bool, label: str) -> torch.Tensor:
    try:
        tensor: torch.Tensor = shard.get_tensor(label)
    except (SafetensorError, OSError) as error:
        raise _damaged(path, error) from error
    if label == "d2t":  # a draft's token offsets, which float32 holds exactly
        tensor = tensor.float()
    if not (tensor.is_floating_point() or takes_integers or _is_mxfp4_part(label, tensor.dtype)):
        raise _not_floats(label, tensor.dtype)
    return tensor.flatten(0, -2) if tensor.ndim > 1 else tensor.reshape(1, -1)


def _header(path: Path) -> tuple[int, dict[str, Any]]:
    """Returns where the data starts, and each tensor's entry. The library checks offsets but hides them."""
    try:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            return 8 + size, json.loads(file.read(size))
    except (ValueError, OSError) as error:
        raise _damaged(path, error) from error


def _locate(
    path: Path,
    identity: FileIdentity,
    header: Callable[[], tuple[int, dict[str, Any]]],
    takes_integers: bool,
    label: str,
    first: int,
    rows: int,
) -> FileRange:
    start, entries = header()
    entry = entries[label]
    if (dtype := _DTYPES.get(entry["dtype"])) is None or not (
        dtype.is_floating_point or takes_integers or _is_mxfp4_part(label, dtype)
    ):
        raise _not_floats(label, entry["dtype"])
    row_bytes = (entry["shape"] or [1])[-1] * dtype.itemsize
    offset = start + entry["data_offsets"][0] + first * row_bytes
    return FileRange(path, identity, offset, rows * row_bytes, partial(floats_of, dtype=dtype, rows=rows))


def _is_mxfp4_part(label: str, dtype: torch.dtype) -> bool:
    return dtype == torch.uint8 and label.endswith(("_blocks", "_scales"))


def _not_floats(label: str, dtype: object) -> ModelError:
    return ModelError(
        f"Tensor {label} is {dtype}, which needs its scales, and a quantization_config that explains them."
    )


def _checked(stored: StoredTensor) -> StoredTensor:
    check = partial(_with_its_scale, stored)
    return replace(
        stored,
        read=lambda: check(stored.read()),
        locate=lambda first, rows: stored.file_range(first, rows).then(check),
    )


def _with_its_scale(stored: StoredTensor, weight: Weight) -> Weight:
    if isinstance(weight, torch.Tensor) and not weight.is_floating_point():
        raise _not_floats(stored.label, weight.dtype)
    if isinstance(weight, torch.Tensor) and weight.dtype.itemsize == 1:
        raise ModelError(
            f"Tensor {stored.label} is {weight.dtype}, which needs the tensor {stored.label}_scale_inv "
            "and a quantization_config whose quant_method is fp8."
        )
    return weight


def _shard_names(source: Source, is_wanted: Callable[[str], bool]) -> list[str]:
    entry = _entry_file(source)
    if entry is None:
        if names := _unindexed(source):
            return names
        try:
            source.fetch(entry := "model.safetensors")  # the source knows why it is missing
        except ModelError as error:
            raise ModelError(f"{error} Weights must be in safetensors or GGUF format.") from error
    if not entry.endswith(".json"):
        return [entry]
    weight_map = read_object(index := source.fetch(entry)).get("weight_map")
    if not isinstance(weight_map, dict) or not all(map(_stays_in_folder, weight_map.values())):
        raise ModelError(f"{index} must have a weight_map from tensor names to files in its folder.")
    return sorted({shard for label, shard in weight_map.items() if is_wanted(label)})


def _entry_file(source: Source) -> str | None:
    """Finds the single weight file, or the index of the shards. The config may name it."""
    named = source.read_object("config.json").get("transformers_weights")
    if isinstance(named, str) and _stays_in_folder(named):
        return named
    return next(filter(source.has, _ENTRY_FILES), None)


def _unindexed(source: Source) -> list[str]:
    names = [path.name for path in source.local_files() if path.suffix.lower() == ".safetensors"]
    # Mistral's repositories hold a second copy, under other tensor names.
    return [name for name in names if not name.startswith(("consolidated", "adapter_model"))]


def _stays_in_folder(name: object) -> bool:
    return isinstance(name, str) and not name.startswith("/") and ".." not in PurePosixPath(name).parts


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(f"The weight file {path} is truncated or damaged ({error}). Download or copy it again.")
