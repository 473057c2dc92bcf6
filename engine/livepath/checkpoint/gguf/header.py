"""A GGUF file's header. Every count, offset and size is checked against the file before it is used.

The `gguf` package's reader takes seconds over a vocabulary, and trusts the counts that it finds.
"""

import math
import os
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType
from numpy.typing import NDArray

from livepath.checkpoint.identity import FileIdentity
from livepath.errors import ModelError

_MAX_HEADER_BYTES = 256 << 20
_MAX_ENTRIES = 1 << 16  # of keys, and of tensors
_MAX_ARRAY_ITEMS = 1 << 22  # in all arrays together
_MAX_NESTING = 8
_NUMBERS = {
    GGUFValueType[name].value: struct.Struct(f"<{code}")
    for name, code in {
        "UINT8": "B",
        "INT8": "b",
        "UINT16": "H",
        "INT16": "h",
        "UINT32": "I",
        "INT32": "i",
        "UINT64": "Q",
        "INT64": "q",
        "FLOAT32": "f",
        "FLOAT64": "d",
        "BOOL": "?",
    }.items()
}


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's type, shape and offset. The shape is outermost first, as in torch."""

    path: Path
    identity: FileIdentity
    type: GGMLQuantizationType
    shape: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        values, size = GGML_QUANT_SIZES[self.type]
        return math.prod(self.shape) // values * size

    def rows(self) -> NDArray[np.uint8]:
        """Memory-maps the tensor, so that it is packed straight from the page cache."""
        count = math.prod(self.shape[:-1])
        try:
            return np.asarray(np.memmap(self.path, np.uint8, "c", self.offset, (count, self.size // count)))
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot read {self.path}: {error}") from error


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            return _Parser(path, file).header()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}") from error


class _Parser:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._identity = FileIdentity.of(os.fstat(file.fileno()))
        self._size = self._identity.size
        self._position = 0
        self._array_items = 0

    def header(self) -> Header:
        if self._size < 4 or self._bytes(4) != b"GGUF":
            raise ModelError(
                f"{self._path} is not a GGUF file. For safetensors, give the folder that holds config.json."
            )
        if (version := self._integer(4)) not in (2, 3):
            what = "is big-endian" if version and version % 65536 == 0 else f"has version {version}"
            raise ModelError(
                f"The GGUF file {self._path} {what}; little-endian versions 2 and 3 are supported."
            )
        tensor_count, key_count = self._integer(8), self._integer(8)
        if max(tensor_count, key_count) > _MAX_ENTRIES:
            self._refuse(
                f"it claims {tensor_count} tensors and {key_count} keys; the limit is {_MAX_ENTRIES}"
            )
        metadata: dict[str, Any] = {}
        for _ in range(key_count):
            if (key := self._string()) in metadata:
                self._refuse(f"it has the key {key!r:.80} twice")
            metadata[key] = self._value(key, self._integer(4))
        infos = [self._tensor() for _ in range(tensor_count)]
        return Header(
            metadata, self._placed(infos, metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT))
        )

    def _tensor(self) -> tuple[str, TensorInfo]:
        name, axes = self._string(), self._integer(4)
        if not (name.isprintable() and len(name) <= 200):
            self._refuse(f"it has a tensor named {name!r:.80}")
        if not 1 <= axes <= 4:
            self._refuse(f"tensor {name} has {axes} axes")
        shape = tuple(reversed([self._integer(8) for _ in range(axes)]))
        number = self._integer(4)
        if number not in GGML_QUANT_SIZES:
            raise ModelError(f"Tensor {name} in {self._path} has the unknown type number {number}.")
        kind = GGMLQuantizationType(number)
        if 0 in shape or shape[-1] % GGML_QUANT_SIZES[kind][0]:
            self._refuse(f"tensor {name} has the shape {list(shape)}, which is not whole {kind.name} blocks")
        return name, TensorInfo(self._path, self._identity, kind, shape, self._integer(8))

    def _placed(self, infos: list[tuple[str, TensorInfo]], alignment: object) -> dict[str, TensorInfo]:
        """Checks the tensors' offsets, which count from the aligned end of the header, and makes them
        absolute.
        """
        if type(alignment) is not int or alignment <= 0 or alignment.bit_count() != 1:
            self._refuse(f"general.alignment is {alignment!r:.40}, not a power of two")
        start = end = self._position + -self._position % alignment
        tensors: dict[str, TensorInfo] = {}
        for name, info in sorted(infos, key=lambda entry: entry[1].offset):
            if name in tensors:
                self._refuse(f"it has the tensor {name} twice")
            if info.offset % alignment or start + info.offset < end:
                self._refuse(f"tensor {name} is misaligned, or overlaps another")
            tensors[name] = replace(info, offset=start + info.offset)
            end = start + info.offset + info.size
            if end > self._size:
                self._refuse(f"tensor {name} ends at byte {end:,} of {self._size:,}")
        return tensors

    def _value(self, key: str, kind: int, depth: int = 0) -> Any:
        if kind == GGUFValueType.STRING:
            return self._string()
        if kind != GGUFValueType.ARRAY:
            return self._numbers(key, kind, 1)[0]
        kind, count = self._integer(4), self._integer(8)
        self._array_items += count
        if self._array_items > _MAX_ARRAY_ITEMS:
            self._refuse(f"{key!r:.80} claims {count} items; the limit for all arrays is {_MAX_ARRAY_ITEMS}")
        if kind == GGUFValueType.STRING:
            return self._strings(count)
        if kind == GGUFValueType.ARRAY:
            if depth == _MAX_NESTING:
                self._refuse(f"{key!r:.80} has arrays nested more than {_MAX_NESTING} deep")
            return [self._value(key, kind, depth + 1) for _ in range(count)]
        return self._numbers(key, kind, count)

    def _numbers(self, key: str, kind: int, count: int) -> list[Any]:
        if kind not in _NUMBERS:
            self._refuse(f"{key!r:.80} has values of the unknown type {kind}")
        return [number for (number,) in _NUMBERS[kind].iter_unpack(self._bytes(count * _NUMBERS[kind].size))]

    def _string(self) -> str:
        return self._bytes(self._integer(8)).decode(errors="replace")

    def _strings(self, count: int) -> list[str]:
        """The same as `_string`, without the calls that would slow down a vocabulary."""
        read, strings = self._file.read, []
        room = min(self._size, _MAX_HEADER_BYTES) - self._position
        for _ in range(count):
            length = int.from_bytes(read(8), "little")
            if (room := room - 8 - length) < 0:
                break
            strings.append(read(length).decode(errors="replace"))
        self._advance(min(self._size, _MAX_HEADER_BYTES) - self._position - room)
        return strings

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._bytes(size), "little")

    def _bytes(self, count: int) -> bytes:
        self._advance(count)
        return self._file.read(count)

    def _advance(self, count: int) -> None:
        self._position += count
        if self._position > self._size:
            self._refuse(f"its header runs past its {self._size:,} bytes")
        if self._position > _MAX_HEADER_BYTES:
            self._refuse(f"its header is over the limit of {_MAX_HEADER_BYTES >> 20} MiB")

    def _refuse(self, cause: str) -> NoReturn:
        raise ModelError(f"The GGUF file {self._path} is truncated or damaged: {cause}.")
