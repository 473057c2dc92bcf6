"""A GGUF model, whole or split, as the same description that a folder gives."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from livepath.checkpoint.blocks import Blocks, Weight, as_floats, is_readable
from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.gguf.architectures import ARCHITECTURES, Architecture
from livepath.checkpoint.gguf.container import Extent, Header, read_header
from livepath.checkpoint.gguf.location import part_names
from livepath.checkpoint.gguf.names import BLOCK, ROPE_DIVISORS, Names
from livepath.checkpoint.gguf.settings import ROPE_KEYS, SAMPLING_KEYS, Settings
from livepath.checkpoint.gguf.vocabulary import Vocabulary
from livepath.checkpoint.layouts import add_once, cut_rows
from livepath.checkpoint.places import Place, floats_of
from livepath.checkpoint.weights import Stored
from livepath.errors import ModelError

_FLOATS = {
    GGMLQuantizationType.F32: torch.float32,
    GGMLQuantizationType.F16: torch.float16,
    GGMLQuantizationType.BF16: torch.bfloat16,
    GGMLQuantizationType.F64: torch.float64,
}
_MOST_DIVISORS = 4096


class GgufCheckpoint(Checkpoint):
    config_name = generation_config_name = "GGUF metadata"

    def __init__(self, name: str, first_file: Path) -> None:
        self._files = [first_file.with_name(part) for part in part_names(first_file.name)]
        header = _joined(self._files)
        self._architecture = _architecture_of(name, header)
        self._settings = Settings(self._architecture.name, header)
        self._vocabulary = Vocabulary.of(name, header.metadata)
        self._names = Names(self._architecture.tensors, self._settings.layers())
        sampling = {ours: header.metadata.get(key) for ours, key in SAMPLING_KEYS.items()}
        super().__init__(name, self._config(), sampling | {"eos_token_id": self._vocabulary.end_ids()})

    def own_name(self, name: str) -> str:
        keys = self._architecture.keys | {
            "num_hidden_layers": "block_count",
            "head_dim": "attention.key_length",
        }
        key = keys.get(name) or ROPE_KEYS.get(name.rpartition(".")[2])
        return f"{self._architecture.name}.{key}" if key else self._names.in_gguf(name)

    def files(self) -> list[Path]:
        return self._files

    def tokenizer_files(self) -> TokenizerFiles:
        return self._vocabulary.files()

    def stored_tensors(self) -> dict[str, Stored]:
        """The config has been checked by now."""
        tensors: dict[str, Stored] = {}
        for label, extent in self._settings.header.tensors.items():
            if label != ROPE_DIVISORS:
                add_once(tensors, self._named(_stored(label, extent)))
        return dict(self._architecture.from_gguf(tensors, self.config))

    def _named(self, stored: Stored) -> Iterator[tuple[str, Stored]]:
        parts, is_draft = {stored.label: stored}, False
        if found := BLOCK.fullmatch(stored.label):
            block, (stem, _, kind) = int(found[2]), found[3].rpartition(".")
            is_draft = self._settings.layers() <= block < self._settings.count("block_count")
            if is_draft and not self._architecture.keeps_draft:
                return
            if sizes := self._architecture.fused(self.config, block).get(stem):
                parts = dict(
                    cut_rows(stored, {f"{found[1]}{own}.{kind}": rows for own, rows in sizes.items()})
                )
        for label, part in parts.items():
            yield self._names.of_draft(label) if is_draft else self._names.ours(label), part

    def _config(self) -> dict[str, Any]:
        config = self._architecture.config(self._settings)
        config["vocab_size"] = len(self._vocabulary.tokens)
        if extent := self._settings.header.tensors.get(ROPE_DIVISORS):
            if len(extent.shape) > 1 or extent.shape[0] > _MOST_DIVISORS:
                raise ModelError(f"Tensor {ROPE_DIVISORS} has the shape {list(extent.shape)}.")
            divisors = as_floats(_rows(ROPE_DIVISORS, extent), torch.float32)
            config["rope_parameters"]["divisors"] = divisors[0].tolist()
        return config


def _architecture_of(name: str, header: Header) -> Architecture:
    stated = header.metadata.get("general.architecture")
    if not isinstance(stated, str) or not stated.isprintable():
        raise ModelError(f"{name} has no general.architecture, so it is not a model.")
    if stated == "llama" and header.metadata.get("llama.expert_count"):
        stated = "mixtral"
    if header.metadata.get("general.type") == "adapter":
        raise ModelError(f"{name} is a LoRA adapter, not a model. Merge it with llama-export-lora.")
    if stated == "clip":
        raise ModelError(f"{name} holds only a model's tower for images or sound. Name the file beside it.")
    for architecture in ARCHITECTURES:
        if architecture.name == stated:
            return architecture
    known = ", ".join(each.name for each in ARCHITECTURES)
    raise ModelError(f"{name} has the unsupported architecture {stated:.80}. Supported in GGUF: {known}.")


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


def _stored(label: str, extent: Extent) -> Stored:
    row_bytes = extent.size // math.prod(extent.shape[:-1])

    def locate(first: int, rows: int) -> Place:
        decode = partial(_decoded, label, extent, rows)
        return Place(
            extent.path, extent.identity, extent.offset + first * row_bytes, rows * row_bytes, decode
        )

    kind = None if extent.type in _FLOATS else extent.type
    return Stored(label, extent.shape, partial(_rows, label, extent), kind, locate)


def _rows(label: str, extent: Extent) -> Weight:
    return _decoded(label, extent, math.prod(extent.shape[:-1]), extent.rows())


def _decoded(label: str, extent: Extent, rows: int, data: NDArray[np.uint8]) -> Weight:
    if extent.type in _FLOATS:
        return floats_of(data, _FLOATS[extent.type], rows)
    if not is_readable(extent.type):
        raise ModelError(f"Tensor {label} has the type {extent.type.name}, which is not supported.")
    return Blocks(extent.type, data.reshape(rows, -1))
