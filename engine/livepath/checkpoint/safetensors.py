"""The tensors of a model's safetensors files."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path, PurePosixPath

import torch
from safetensors import SafetensorError, safe_open

from livepath.checkpoint.files import read_object
from livepath.checkpoint.source import Source
from livepath.checkpoint.weights import Stored
from livepath.errors import ModelError

_FLOAT_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
_GATE_AND_UP = ("mlp.experts.gate_proj.weight", "mlp.experts.up_proj.weight")
# Other families' names for a layer's tensors. Two names mean that each expert's rows are two halves.
_RENAMED = {
    "block_sparse_moe.router.layer.weight": ("mlp.router.weight",),
    "block_sparse_moe.router.weight": ("mlp.router.weight",),
    "block_sparse_moe.input_linear.weight": _GATE_AND_UP,
    "block_sparse_moe.experts.gate_up_proj": _GATE_AND_UP,
    "block_sparse_moe.output_linear.weight": ("mlp.experts.down_proj.weight",),
    "block_sparse_moe.experts.down_proj": ("mlp.experts.down_proj.weight",),
    "self_attn.rotary_emb.inv_freq": (),
}


def stored_tensors(source: Source) -> dict[str, Stored]:
    tensors: dict[str, Stored] = {}
    for filename in _shard_names(source):
        path = source.fetch(filename)
        try:
            # Unlike a mapping, pread does not keep a second copy of the weights resident.
            shard = safe_open(path, framework="pt", backend="pread")
            for label in shard.keys():  # noqa: SIM118  (it is not a dict)
                tensors.update(_named(path, shard, label))
        except (SafetensorError, OSError) as error:
            raise _damaged(path, error) from error
    return tensors


def _named(path: Path, shard: safe_open, label: str) -> Iterator[tuple[str, Stored]]:
    *layer, inner = label.split(".", 3)
    names = _RENAMED.get(inner, (inner,))
    shape = list(shard.get_slice(label).get_shape())
    if len(names) > 1 and len(shape) > 1 and shape[-2] % len(names) == 0:
        shape[-2] //= len(names)

    @cache
    def whole() -> torch.Tensor:
        try:
            tensor: torch.Tensor = shard.get_tensor(label)
        except (SafetensorError, OSError) as error:
            raise _damaged(path, error) from error
        if tensor.dtype not in _FLOAT_TYPES:
            raise ModelError(f"Tensor {label} is {tensor.dtype}; quantised safetensors are not supported.")
        return tensor

    def read(index: int) -> torch.Tensor:
        part = whole().chunk(len(names), -2)[index] if len(names) > 1 else whole()
        return part.reshape(-1, shape[-1])

    for index, name in enumerate(names):
        yield ".".join([*layer, name]), Stored(label, tuple(shape), partial(read, index))


def _shard_names(source: Source) -> list[str]:
    index = source.folder / "model.safetensors.index.json"
    if index.exists():
        weight_map = read_object(index).get("weight_map")
        if not isinstance(weight_map, dict) or not all(map(_stays_in_folder, weight_map.values())):
            raise ModelError(f"{index} must have a weight_map from tensor names to files in its folder.")
        return sorted(set(weight_map.values()))
    if source.repository is None and not (source.folder / "model.safetensors").exists():
        unindexed = [path.name for path in source.folder.iterdir() if path.suffix.lower() == ".safetensors"]
        return sorted(unindexed) or ["model.safetensors"]
    return ["model.safetensors"]


def _stays_in_folder(name: object) -> bool:
    return isinstance(name, str) and not name.startswith("/") and ".." not in PurePosixPath(name).parts


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(f"The weight file {path} is truncated or damaged ({error}). Download or copy it again.")
