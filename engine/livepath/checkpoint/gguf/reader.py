"""A GGUF model, whole or split, as the same description that a folder gives."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType

from livepath.checkpoint.blocks import Blocks, Weight, as_floats
from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.gguf import names
from livepath.checkpoint.gguf.container import Extent, Header, read_header
from livepath.checkpoint.gguf.location import part_names
from livepath.checkpoint.gguf.vocabulary import Vocabulary
from livepath.checkpoint.weights import Stored
from livepath.errors import ModelError

_FLOATS = {
    GGMLQuantizationType.F32: torch.float32,
    GGMLQuantizationType.F16: torch.float16,
    GGMLQuantizationType.BF16: torch.bfloat16,
    GGMLQuantizationType.F64: torch.float64,
}
_YARN_KEYS = {
    "attention_factor": "rope.scaling.yarn_attn_factor",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "truncate": "rope.scaling.yarn_truncate",
}
_MOST_DIVISORS = 4096


class GgufCheckpoint(Checkpoint):
    config_name = generation_config_name = "GGUF metadata"

    def __init__(self, name: str, first_file: Path) -> None:
        self._files = [first_file.with_name(part) for part in part_names(first_file.name)]
        header = _joined(self._files)
        self._metadata, self._tensors = header.metadata, header.tensors
        self._architecture = self._metadata.get("general.architecture")
        if not isinstance(self._architecture, str) or not self._architecture.isprintable():
            raise ModelError(f"{name} has no general.architecture, so it is not a model.")
        self._vocabulary = Vocabulary.of(name, self._metadata)
        sampling = {ours: self._metadata.get(key) for ours, key in names.SAMPLING_KEYS.items()}
        super().__init__(name, self._config(), sampling | {"eos_token_id": self._vocabulary.end_ids()})

    def own_name(self, name: str) -> str:
        key = names.CONFIG_KEYS.get(name) or names.ROPE_KEYS.get(name.removeprefix("rope_parameters."))
        return f"{self._architecture}.{key}" if key else names.gguf_name(name)

    def files(self) -> list[Path]:
        return self._files

    def tokenizer_files(self) -> TokenizerFiles:
        return self._vocabulary.files()

    def stored_tensors(self) -> dict[str, Stored]:
        """The config has been checked by now."""
        config = self.config
        head_dim = int(config["head_dim"] or int(config["hidden_size"]) // int(config["num_attention_heads"]))
        for key in names.HEAD_SIZE_KEYS:
            if (size := self._setting(key)) not in (None, head_dim):
                raise ModelError(
                    f"{self.name} has a {key} of {size!r:.40}; it must be the head size, {head_dim}."
                )
        return {
            names.our_name(label): Stored(label, extent.shape, partial(_read, label, extent, head_dim))
            for label, extent in self._tensors.items()
            if label != names.ROPE_DIVISORS
        }

    def _setting(self, key: str) -> Any:
        """Some may be given for each layer, and can be run if the layers agree."""
        value = self._metadata.get(f"{self._architecture}.{key}")
        return (
            value[0] if isinstance(value, list) and value and value.count(value[0]) == len(value) else value
        )

    def _config(self) -> dict[str, Any]:
        config = {ours: self._setting(key) for ours, key in names.CONFIG_KEYS.items()}
        # To llama.cpp a multiplier of zero is an absent one.
        config |= {key: config[key] or None for key in config if key.endswith("_multiplier")}
        with suppress(TypeError, ArithmeticError):  # the family's own check names what is wrong
            config["head_dim"] = config["head_dim"] or config["hidden_size"] // config["num_attention_heads"]
            config["attention_multiplier"] = config["attention_multiplier"] or config["head_dim"] ** -0.5
        is_mixtral = self._architecture == "llama" and config["num_local_experts"]
        return config | {
            "model_type": "mixtral" if is_mixtral else self._architecture,
            "vocab_size": len(self._vocabulary.tokens),
            "tie_word_embeddings": "output.weight" not in self._tensors,
            "attention_bias": "blk.0.attn_q.bias" in self._tensors,
            "mlp_bias": "blk.0.ffn_up.bias" in self._tensors,
            "rope_parameters": self._rope(),
        }

    def _rope(self) -> dict[str, Any]:
        rope = {ours: self._setting(key) for ours, key in (names.ROPE_KEYS | _YARN_KEYS).items()}
        rope["factor"] = rope["factor"] or self._setting("rope.scale_linear") or None
        if rope["rope_type"] == "none":
            rope["rope_type"] = "default"
        elif rope["rope_type"] is None and rope["factor"]:
            rope["rope_type"] = "linear"
        if self._setting("rope.scaling.attn_factor") not in (None, 1):
            raise ModelError(f"{self._architecture}.rope.scaling.attn_factor is not supported.")
        if extent := self._tensors.get(names.ROPE_DIVISORS):
            if len(extent.shape) > 1 or extent.shape[0] > _MOST_DIVISORS:
                raise ModelError(f"Tensor {names.ROPE_DIVISORS} has the shape {list(extent.shape)}.")
            rope["divisors"] = as_floats(_rows(names.ROPE_DIVISORS, extent), torch.float32)[0].tolist()
        return {key: value for key, value in rope.items() if value is not None}


def _joined(paths: list[Path]) -> Header:
    """The first part's metadata, and every part's tensors."""
    whole = Header({}, {})
    for index, path in enumerate(paths):
        if not path.is_file():
            raise ModelError(f"The GGUF file {path} is missing, or is not an ordinary file.")
        part = read_header(path)
        number, count = part.metadata.get("split.no", 0), part.metadata.get("split.count") or 1
        if (number, count) != (index, len(paths)):
            raise ModelError(
                f"{path} has split.no {number!r:.20} and split.count {count!r:.20}, unlike its name. "
                "The parts of a model must keep their names, as in NAME-00001-of-00002.gguf."
            )
        if repeated := sorted(whole.tensors.keys() & part.tensors.keys()):
            raise ModelError(f"Tensor {repeated[0]} is in {path} and in an earlier part.")
        whole.tensors.update(part.tensors)
        whole.metadata.update({} if index else part.metadata)
    return whole


def _rows(label: str, extent: Extent) -> Weight:
    data = extent.rows()
    if extent.type in _FLOATS:
        return torch.from_numpy(data).view(_FLOATS[extent.type])
    blocks = Blocks(extent.type, data)
    if not blocks.is_readable():
        raise ModelError(f"Tensor {label} has the type {extent.type.name}, which is not supported.")
    return blocks


def _read(label: str, extent: Extent, head_dim: int) -> Weight:
    rows = _rows(label, extent)
    if not names.is_rotated(names.our_name(label)):
        return rows
    order = np.argsort(names.paired_order(extent.shape[0], head_dim))
    return rows[order] if len(extent.shape) > 1 else as_floats(rows, torch.float32)[:, order]
