"""Reads a GGUF model, in one file or split, as a `Checkpoint`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType, PoolingType
from numpy.typing import NDArray

from livepath.checkpoint.base import Checkpoint, TokenizerFiles
from livepath.checkpoint.blocks import QuantizedMatrix, Weight, as_floats, is_readable
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.gguf.architecture import GgufArchitecture
from livepath.checkpoint.gguf.header import Header, TensorInfo, read_header
from livepath.checkpoint.gguf.location import part_names
from livepath.checkpoint.gguf.metadata import ROPE_KEYS, SAMPLING_KEYS, GgufMetadata, full_rope
from livepath.checkpoint.gguf.names import BLOCK, ROPE_TENSORS, TensorNames
from livepath.checkpoint.gguf.vocabulary import Vocabulary
from livepath.checkpoint.layouts import add_once, cut_rows
from livepath.checkpoint.pooling import Mode, PoolingSpec
from livepath.checkpoint.ranges import FileRange, floats_of
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

_FLOATS = {
    GGMLQuantizationType.F32: torch.float32,
    GGMLQuantizationType.F16: torch.float16,
    GGMLQuantizationType.BF16: torch.bfloat16,
    GGMLQuantizationType.F64: torch.float64,
}
_MODES: dict[int, Mode] = {PoolingType.MEAN: "mean", PoolingType.CLS: "cls", PoolingType.LAST: "lasttoken"}
_MAX_DIVISORS = 4096


class IsAnAdapter(Exception):
    """The GGUF file that was opened as a model holds a LoRA adapter."""


class GgufCheckpoint(Checkpoint):
    config_name = generation_config_name = "GGUF metadata"
    stored_as = ("gguf",)

    def __init__(self, name: str, first_file: Path, families: Sequence[FamilyFormat]) -> None:
        self._files = [first_file.with_name(part) for part in part_names(first_file.name)]
        header = _joined(self._files)
        self._model_type, self._architecture = _architecture_of(name, header, families)
        self._metadata = GgufMetadata(self._architecture.name, header)
        self._vocabulary = Vocabulary.of(name, header.metadata)
        self._names = TensorNames(self._architecture.tensor_names, self._metadata.layers())
        sampling = {ours: header.metadata.get(key) for ours, key in SAMPLING_KEYS.items()}
        super().__init__(name, self._config(), sampling | {"eos_token_id": self._vocabulary.end_ids()})

    def stored_name(self, name: str) -> str:
        keys = self._architecture.config_keys | {
            "num_hidden_layers": "block_count",
            "head_dim": "attention.key_length",
        }
        key = keys.get(name) or ROPE_KEYS.get(name.rpartition(".")[2])
        return f"{self._architecture.name}.{key}" if key else self._names.to_gguf(name)

    def pooling(self) -> PoolingSpec:
        kind = self._metadata.count("pooling_type", 0)
        if kind == PoolingType.RANK:
            return PoolingSpec(task="rerank")
        return PoolingSpec(task="embedding", modes=(_MODES[kind],)) if kind in _MODES else PoolingSpec()

    def files(self) -> list[Path]:
        return self._files

    def weight_files(self) -> list[Path]:
        return self._files

    def tokenizer_files(self) -> TokenizerFiles:
        return self._vocabulary.files()

    def stored_tensors(self) -> dict[str, StoredTensor]:
        """Lists the tensors under transformers' names. The config must have been validated first."""
        tensors: dict[str, StoredTensor] = {}
        for stored in _with_tensor_scales(self._metadata.header.tensors):
            if stored.label not in ROPE_TENSORS:
                add_once(tensors, self._named(stored))
        return dict(self._architecture.from_gguf(tensors, self.config))

    def _named(self, stored: StoredTensor) -> Iterator[tuple[str, StoredTensor]]:
        parts, is_draft = {stored.label: stored}, False
        if found := BLOCK.fullmatch(stored.label):
            block, (stem, _, kind) = int(found[2]), found[3].rpartition(".")
            is_draft = self._metadata.layers() <= block < self._metadata.count("block_count")
            if is_draft and not self._architecture.keeps_draft:
                return
            if sizes := self._architecture.fused_tensors(self.config, block).get(stem):
                parts = dict(
                    cut_rows(stored, {f"{found[1]}{own}.{kind}": rows for own, rows in sizes.items()})
                )
        for label, part in parts.items():
            yield self._names.draft_from_gguf(label) if is_draft else self._names.from_gguf(label), part

    def _config(self) -> dict[str, Any]:
        config: dict[str, Any] = {"model_type": self._model_type}
        config |= self._architecture.read_config(self._metadata)
        config["vocab_size"] = len(self._vocabulary.tokens)
        for label, key in ROPE_TENSORS.items():
            if info := self._metadata.header.tensors.get(label):
                if len(info.shape) > 1 or info.shape[0] > _MAX_DIVISORS:
                    raise ModelError(f"Tensor {label} has the shape {list(info.shape)}.")
                full_rope(config)[key] = as_floats(_rows(label, info), torch.float32)[0].tolist()
        return config


def gguf_tokenizer(name: str, first_file: Path) -> TokenizerFiles:
    return Vocabulary.of(name, read_header(first_file).metadata).files()


def _architecture_of(
    name: str, header: Header, families: Sequence[FamilyFormat]
) -> tuple[str, GgufArchitecture]:
    """Returns the model_type that the file is read as, and its architecture."""
    stated = header.metadata.get("general.architecture")
    if not isinstance(stated, str) or not stated.isprintable():
        raise ModelError(f"{name} has no general.architecture, so it is not a model.")
    if header.metadata.get("general.type") == "adapter":
        raise IsAnAdapter
    if stated == "clip":
        raise ModelError(f"{name} holds only a model's tower for images or sound. Name the file beside it.")
    for family in families:
        for architecture in family.gguf:
            if architecture.describes(header):
                return family.model_type, architecture
    known = ", ".join(dict.fromkeys(each.name for family in families for each in family.gguf))
    raise ModelError(f"{name} has the unsupported architecture {stated:.80}. Supported in GGUF: {known}.")


def _joined(paths: list[Path]) -> Header:
    """Combines the first part's metadata with every part's tensors."""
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


def _with_tensor_scales(infos: dict[str, TensorInfo]) -> Iterator[StoredTensor]:
    """Joins each NVFP4 matrix to its `.scale`. Its `.input_scale` serves only FP4 activations."""
    tensors = {label: stored_tensor(label, info) for label, info in infos.items()}
    for label, stored in list(tensors.items()):
        if stored.type is GGMLQuantizationType.NVFP4 and label.endswith(".weight"):
            tensors.pop(label.removesuffix("weight") + "input_scale", None)
            if scale := tensors.pop(label.removesuffix("weight") + "scale", None):
                if scale.type is not None or scale.shape not in ((1,), stored.shape[:-2]):
                    raise ModelError(f"Tensor {scale.label} must hold one float, or one for each expert.")
                tensors[label] = replace(stored, read=partial(_scaled, stored, scale), locate=None)
    return iter(tensors.values())


def _scaled(stored: StoredTensor, scale: StoredTensor) -> Weight:
    matrix, scales = stored.read(), as_floats(scale.read(), torch.float32).numpy().ravel()
    assert isinstance(matrix, QuantizedMatrix)
    return replace(matrix, row_scales=scales.repeat(len(matrix) // len(scales)))


def stored_tensor(label: str, info: TensorInfo) -> StoredTensor:
    row_bytes = info.size // math.prod(info.shape[:-1])

    def locate(first: int, rows: int) -> FileRange:
        decode = partial(_decoded, label, info, rows)
        return FileRange(info.path, info.identity, info.offset + first * row_bytes, rows * row_bytes, decode)

    kind = None if info.type in _FLOATS else info.type
    return StoredTensor(label, info.shape, partial(_rows, label, info), kind, locate, has_whole_rows=True)


def _rows(label: str, info: TensorInfo) -> Weight:
    return _decoded(label, info, math.prod(info.shape[:-1]), info.rows())


def _decoded(label: str, info: TensorInfo, rows: int, data: NDArray[np.uint8]) -> Weight:
    if info.type in _FLOATS:
        return floats_of(data, _FLOATS[info.type], rows)
    if not is_readable(info.type):
        raise ModelError(f"Tensor {label} has the type {info.type.name}, which is not supported.")
    return QuantizedMatrix(info.type, data.reshape(rows, -1))
