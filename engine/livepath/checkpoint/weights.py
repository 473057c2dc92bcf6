"""A model's tensors under transformers' names, read one at a time and quantised as they load."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from livepath.checkpoint.blocks import QuantizedMatrix, Weight, as_floats, quantize
from livepath.checkpoint.ranges import ExpertStack, FileRange, MatrixSpec, RangeFinder, matrix_spec
from livepath.checkpoint.sharding import Axis, ShardRange, columns_of, joined, mapped
from livepath.errors import ModelError

EMBEDDING_TENSORS = ("model.embed_tokens.weight", "lm_head.weight")
# Small matrices whose outputs steer everything else.
_NEVER_QUANTIZED = (
    ".router.",
    ".shared_expert_gate.",
    ".in_proj_a.",
    ".in_proj_b.",
    ".in_proj_ba.",
    ".conv1d.",
)
DRAFT_PREFIX = "mtp."
# Gemma 4's second table of tokens is half of a small model, and a token needs only one row of it.
_PER_LAYER_TABLE = "model.embed_tokens_per_layer.weight"
_FEWEST_VALUES_ON_DISK = 1 << 24


@dataclass(frozen=True)
class StoredTensor:
    """A tensor that has not been read yet."""

    label: str  # its name in its file
    shape: tuple[int, ...]
    read: Callable[[], Weight]  # with every axis but the last flattened into rows
    type: GGMLQuantizationType | None = None  # None unless it is quantised
    locate: RangeFinder | None = None  # None if `read` rearranges the file's rows
    dtype: torch.dtype | None = None  # in a safetensors file
    reordered_type: GGMLQuantizationType | None = None  # of its blocks, if it reads as a `ReorderedMatrix`
    is_optional: bool = False  # leaving it unused changes nothing
    has_whole_rows: bool = False  # a row's bytes are all that it takes to decode it

    def file_range(self, first_row: int, rows: int) -> FileRange:
        if self.locate is None:
            raise ModelError(f"Tensor {self.label} is rearranged as it loads, so it cannot be streamed.")
        return self.locate(first_row, rows)

    def read_shard(self, *shares: ShardRange) -> Weight:
        """Reads a range of each axis of a matrix, or of a stack of matrices."""
        if all(share.size == share.whole for share in shares):
            return self.read()
        stack, rows, columns = (ShardRange.of(1), *shares)[-3:]
        firsts = [index * rows.whole + rows.start for index in range(stack.start, stack.stop)]
        if self.locate is None:
            whole = self.read()
            return joined([columns_of(whole[first : first + rows.size], columns) for first in firsts])
        return joined([columns_of(mapped(self.locate(first, rows.size)), columns) for first in firsts])


def is_token_table(name: str) -> bool:
    return name in (*EMBEDDING_TENSORS, _PER_LAYER_TABLE)


def stays_float32(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) < 2 or name.endswith(".bias") or any(part in name for part in _NEVER_QUANTIZED)


def _quantized(label: str, kind: GGMLQuantizationType | None, matrix: Weight) -> Weight:
    if kind is None or isinstance(matrix, QuantizedMatrix):
        return matrix
    if (blocks := quantize(matrix, kind)) is None:
        raise ModelError(f"Tensor {label} has a value that is not finite, or too large for {kind.name}.")
    return blocks


class Weights:
    """Hands out each tensor once, checked against the shape that the model expects."""

    def __init__(
        self,
        stored: dict[str, StoredTensor],
        config_name: str,
        stored_name: Callable[[str], str],
        quantization: str | None,
    ) -> None:
        self._stored = stored
        self._config_name = config_name
        self._stored_name = stored_name
        self._type = GGMLQuantizationType[quantization.upper()] if quantization else None

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: stored.shape for name, stored in self._stored.items()}

    def vector(self, name: str, length: int) -> torch.Tensor:
        return self.floats(name, length)

    def floats(self, name: str, *shape: int) -> torch.Tensor:
        """Reads a tensor as float32, whatever the quantisation."""
        return as_floats(self._take(name, shape).read(), torch.float32).reshape(shape)

    def matrix(self, name: str, *axes: Axis) -> Weight:
        """Reads a matrix.

        A stack of them, such as a layer's experts, comes as one matrix of all their rows.
        """
        shares = [ShardRange.of(axis) for axis in axes]
        stored = self._take(name, shape := tuple(share.whole for share in shares))
        return _quantized(stored.label, self.quantized_type(name, shape), stored.read_shard(*shares))

    def skip(self, name: str, *shape: int) -> None:
        """Marks a tensor that only other ranks hold as used."""
        self._take(name, shape)

    def block(self, name: str) -> int:
        """Returns how many of a matrix's columns are quantised together."""
        kind = self.spec(name).type if name in self else None
        return 1 if kind is None else GGML_QUANT_SIZES[kind][0]

    def digest(self) -> str:
        """Hashes every tensor's name, shape, type and first row, which is enough to tell fine-tunes apart."""
        digest = hashlib.sha256()
        for name, stored in sorted(self._stored.items()):
            digest.update(f"{name} {stored.shape} {stored.type}".encode())
            if stored.locate is not None and len(stored.shape) > 1:
                digest.update(as_floats(mapped(stored.locate(0, 1)), torch.float32).numpy().tobytes())
        return digest.hexdigest()[:16]

    def stack(self, name: str, count: int, rows: int, columns: int) -> ExpertStack:
        """Locates each matrix of a stack in its file, for streaming, instead of reading them."""
        shape, kind = (count, rows, columns), self.quantized_type(name, (count, rows, columns))
        stored = self._take(name, shape)
        first_row = stored.file_range(0, 1)
        sample = first_row.decode(np.zeros(first_row.size, np.uint8))  # refuses a type that cannot be read
        ranges = [stored.file_range(index * rows, rows) for index in range(count)]
        if kind is not None:
            ranges = [source.then(partial(_quantized, stored.label, kind)) for source in ranges]
        is_float16 = kind is None and matrix_spec(sample).is_float16
        return ExpertStack(MatrixSpec(stored.type or kind, rows, columns, is_float16), ranges)

    def may_stay_on_disk(self, name: str) -> bool:
        """Whether it is a large table whose rows a CPU had better read as tokens need them."""
        if name != _PER_LAYER_TABLE or (stored := self._stored.get(name)) is None:
            return False
        is_large = math.prod(stored.shape) >= _FEWEST_VALUES_ON_DISK
        return is_large and stored.has_whole_rows and stored.locate is not None

    def rows_on_disk(self, name: str, rows: int, columns: int) -> RangeFinder:
        """Locates a matrix's rows in its file, instead of reading them."""
        return self._take(name, (rows, columns)).file_range

    def spec(self, name: str) -> MatrixSpec:
        """Describes the matrix that `matrix` would return, without reading it."""
        stored = self._stored[name]
        kind = stored.type or self.quantized_type(name, stored.shape)
        rows, columns = math.prod(stored.shape[:-1]), math.prod(stored.shape[-1:])
        return MatrixSpec(kind, rows, columns, reordered_type=None if kind else stored.reordered_type)

    def quantized_type(self, name: str, shape: tuple[int, ...]) -> GGMLQuantizationType | None:
        """Returns the type to quantise a tensor to.

        Routers and embeddings are sensitive, and keep more bits.
        """
        if self._type is None or stays_float32(name, shape):
            return None
        kind = (
            GGMLQuantizationType.Q8_0
            if is_token_table(name) or name.startswith("embeddings.")
            else self._type
        )
        return None if shape[-1] % GGML_QUANT_SIZES[kind][0] else kind

    def reject_unused_tensors(self, spare: tuple[str, ...] = (DRAFT_PREFIX,)) -> None:
        """Raises if a tensor was never loaded, unless it has a `spare` prefix: the model would be wrong."""
        unused = (
            s.label for name, s in self._stored.items() if not (name.startswith(spare) or s.is_optional)
        )
        if leftovers := sorted(unused):
            more = f" (and {len(leftovers) - 1} more)" if len(leftovers) > 1 else ""
            raise ModelError(
                f"The checkpoint's tensor {leftovers[0]}{more} has no place in this architecture."
            )

    def _take(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        if name not in self._stored:
            label = self._stored_name(name)
            raise ModelError(f"The checkpoint has no tensor {label}, which {self._config_name} calls for.")
        stored = self._stored.pop(name)
        if stored.shape != shape:
            raise ModelError(
                f"Tensor {stored.label} has shape {list(stored.shape)}, "
                f"but {self._config_name} implies {list(shape)}."
            )
        return stored
