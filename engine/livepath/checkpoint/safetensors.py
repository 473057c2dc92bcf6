"""The tensors of a model's safetensors files."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from livepath.checkpoint.blocks import Weight
from livepath.checkpoint.files import read_object
from livepath.checkpoint.fp8 import with_scales
from livepath.checkpoint.source import Source
from livepath.checkpoint.weights import Stored
from livepath.errors import ModelError


def stored_tensors(
    source: Source, is_wanted: Callable[[str], bool], fp8: Mapping[str, Any] | None
) -> dict[str, Stored]:
    """By label. `fp8` is the `quantization_config`, if it is of that kind."""
    tensors: dict[str, Stored] = {}
    for filename in _shard_names(source, is_wanted):
        path = source.fetch(filename)
        try:
            # Unlike a mapping, pread does not keep a second copy of the weights resident.
            shard = safe_open(path, framework="pt", backend="pread")
            for label in filter(is_wanted, shard.keys()):
                shape = tuple(shard.get_slice(label).get_shape())
                tensors[label] = Stored(label, shape, partial(_read, path, shard, label))
        except (SafetensorError, OSError) as error:
            raise _damaged(path, error) from error
    joined = tensors if fp8 is None else with_scales(tensors, fp8)
    return {label: replace(each, read=partial(_checked, each)) for label, each in joined.items()}


def _read(path: Path, shard: safe_open, label: str) -> torch.Tensor:
    try:
        tensor: torch.Tensor = shard.get_tensor(label)
    except (SafetensorError, OSError) as error:
        raise _damaged(path, error) from error
    if not tensor.is_floating_point():
        raise ModelError(
            f"Tensor {label} is {tensor.dtype}; of quantised safetensors, only FP8 is supported."
        )
    return tensor.flatten(0, -2) if tensor.ndim > 1 else tensor.reshape(1, -1)


def _checked(stored: Stored) -> Weight:
    weight = stored.read()
    if isinstance(weight, torch.Tensor) and weight.dtype.itemsize == 1:
        raise ModelError(
            f"Tensor {stored.label} is {weight.dtype}, which needs the tensor {stored.label}_scale_inv "
            "and a quantization_config whose quant_method is fp8."
        )
    return weight


def _shard_names(source: Source, is_wanted: Callable[[str], bool]) -> list[str]:
    index = source.folder / "model.safetensors.index.json"
    if index.exists():
        weight_map = read_object(index).get("weight_map")
        if not isinstance(weight_map, dict) or not all(map(_stays_in_folder, weight_map.values())):
            raise ModelError(f"{index} must have a weight_map from tensor names to files in its folder.")
        return sorted({shard for label, shard in weight_map.items() if is_wanted(label)})
    if source.repository is None and not (source.folder / "model.safetensors").exists():
        unindexed = [path.name for path in source.folder.iterdir() if path.suffix.lower() == ".safetensors"]
        # Mistral's repositories hold a second copy, under other tensor names.
        return sorted(name for name in unindexed if not name.startswith("consolidated")) or [
            "model.safetensors"
        ]
    return ["model.safetensors"]


def _stays_in_folder(name: object) -> bool:
    return isinstance(name, str) and not name.startswith("/") and ".." not in PurePosixPath(name).parts


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(f"The weight file {path} is truncated or damaged ({error}). Download or copy it again.")
