"""A model's tensors, read one at a time from safetensors files."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath

import torch
from safetensors import SafetensorError, safe_open

from livepath.checkpoint.files import read_object
from livepath.checkpoint.source import Source
from livepath.errors import ModelError

_FLOAT_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Weights:
    """Hands out each tensor once, checked against the shape that the model expects."""

    def __init__(self, source: Source) -> None:
        self._readers: dict[str, tuple[Path, Callable[[str], torch.Tensor]]] = {}
        for filename in _shard_names(source):
            path = source.fetch(filename)
            try:
                # Unlike a mapping, pread does not keep a second copy of the weights resident.
                shard = safe_open(path, framework="pt", backend="pread")
            except (SafetensorError, OSError) as error:
                raise _damaged(path, error) from error
            self._readers |= dict.fromkeys(shard.keys(), (path, shard.get_tensor))

    def __contains__(self, name: str) -> bool:
        return name in self._readers

    def take(self, name: str, *shape: int) -> torch.Tensor:
        if name not in self._readers:
            raise ModelError(f"The checkpoint has no tensor {name}, which config.json calls for.")
        path, read = self._readers.pop(name)
        try:
            tensor = read(name)
        except (SafetensorError, OSError) as error:
            raise _damaged(path, error) from error
        if tensor.shape != shape:
            raise ModelError(
                f"Tensor {name} has shape {list(tensor.shape)}, but config.json implies {list(shape)}."
            )
        if tensor.dtype not in _FLOAT_TYPES:
            raise ModelError(f"Tensor {name} is {tensor.dtype}; quantised checkpoints are not supported.")
        return tensor

    def refuse_leftovers(self) -> None:
        """A tensor that nothing used means that the model would compute something else."""
        leftovers = sorted(name for name in self._readers if not name.endswith("rotary_emb.inv_freq"))
        if leftovers:
            more = f" (and {len(leftovers) - 1} more)" if len(leftovers) > 1 else ""
            raise ModelError(
                f"The checkpoint's tensor {leftovers[0]}{more} has no place in this architecture."
            )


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
