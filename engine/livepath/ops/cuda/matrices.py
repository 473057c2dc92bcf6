"""Weight matrices on a device. Quantised ones keep the bytes that their file has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from torch import Tensor

from livepath.checkpoint import MatrixSpec, QuantizedMatrix, Weight, as_floats
from livepath.errors import ModelError, SettingsError
from livepath.ops.cuda.device import Device
from livepath.ops.cuda.kernels import codebooks, formats
from livepath.ops.cuda.tiles import MIN_DOT_SIZE, next_power_of_two, triton_type

DECODERS = {
    "Q8_0": formats.q8_0,
    "Q4_0": formats.q4_0,
    "Q4_1": formats.q4_1,
    "Q5_0": formats.q5_0,
    "Q5_1": formats.q5_1,
    "Q2_K": formats.q2_k,
    "Q3_K": formats.q3_k,
    "Q4_K": formats.q4_k,
    "Q5_K": formats.q5_k,
    "Q6_K": formats.q6_k,
    "TQ1_0": formats.tq1_0,
    "TQ2_0": formats.tq2_0,
    "IQ4_NL": codebooks.iq4_nl,
    "IQ4_XS": codebooks.iq4_xs,
    "IQ3_S": codebooks.iq3_s,
    "IQ3_XXS": codebooks.iq3_xxs,
    "IQ2_S": codebooks.iq2_s,
    "IQ2_XS": codebooks.iq2_xs,
    "IQ2_XXS": codebooks.iq2_xxs,
    "IQ1_S": codebooks.iq1_s,
    "IQ1_M": codebooks.iq1_m,
    "MXFP4": codebooks.mxfp4,
    "NVFP4": codebooks.nvfp4,
}
# Pinned memory is kept once it has been used, so a large matrix goes through it in pieces.
_VALUES_AT_ONCE = 16 << 20


@dataclass(frozen=True)
class Matrix:
    """The rows of one or more matrices that have the same shape and type."""

    spec: MatrixSpec
    data: Tensor
    table: Tensor  # what its codes stand for, if they are looked up
    decode: Any

    @property
    def arguments(self) -> tuple[Tensor, int, Tensor]:
        return self.data, self.data.stride(0), self.table


class MatrixStore:
    """Allocates matrices on the device, and counts their bytes."""

    def __init__(self, device: Device, dtype: torch.dtype, bytes_by_format: Counter[str]) -> None:
        self.device = device
        self.dtype = dtype
        self._bytes_by_format = bytes_by_format
        self._tables: dict[GGMLQuantizationType | None, Tensor] = {}

    def row_bytes(self, spec: MatrixSpec) -> int:
        values, size = (1, self.dtype.itemsize) if spec.type is None else GGML_QUANT_SIZES[spec.type]
        return spec.inputs // values * size

    def reserve(self, spec: MatrixSpec, count: int = 1) -> Matrix:
        name = str(self.dtype).removeprefix("torch.") if spec.type is None else spec.type.name
        if spec.type is not None and name not in DECODERS:
            raise ModelError(f"The tensor type {name} has no CUDA kernel. Use --device cpu.")
        try:
            data = self.device.zeros(count * spec.outputs, self.row_bytes(spec), dtype=torch.uint8)
        except torch.OutOfMemoryError as error:
            raise SettingsError(
                f"The weights do not fit on {self.device.name}, which took {self._bytes_by_format.total():,} "
                "bytes of them. Use --quantization, --tensor-parallel-size, --expert-cache or --device cpu."
            ) from error
        self._bytes_by_format[name] += data.nbytes
        if spec.type not in self._tables:
            self._tables[spec.type] = self.device.upload(_codebook(name), np.float32)
        data = data.view(self.dtype) if spec.type is None else data
        return Matrix(spec, data, self._tables[spec.type], DECODERS.get(name))

    def fill(self, matrix: Matrix, first_row: int, parts: Sequence[Weight]) -> None:
        step = max(1, _VALUES_AT_ONCE // matrix.spec.inputs)
        for piece in (part[start : start + step] for part in parts for start in range(0, len(part), step)):
            if isinstance(piece, QuantizedMatrix):
                if piece.row_scales is not None:
                    raise ModelError("NVFP4 tensors with a .scale have no CUDA kernel. Use --device cpu.")
                rows = torch.from_numpy(np.require(piece.data, requirements="W"))
            else:
                rows = as_floats(piece, self.dtype)
            self.device.send(rows, matrix.data[first_row : first_row + len(rows)])
            first_row += len(rows)

    def tiling(self, matrix: Matrix, tokens: int) -> dict[str, Any]:
        """Returns a GEMM's constants. Few tokens get narrow tiles, so that there are enough programs."""
        spec, growth = matrix.spec, self.device.tile_growth
        tile_tokens, rows, depth = (16, 32, 128) if tokens <= 32 else (64, 64, 64)
        if self.dtype == torch.float32:
            depth //= 4  # with no tensor cores, a deeper tile spills its registers
        return {
            "INPUTS": spec.inputs,
            "DECODE": matrix.decode,
            "DOT": triton_type(self.device.dot_type(self.dtype)),
            "TOKENS": tile_tokens,
            "ROWS": min(rows * growth, next_power_of_two(spec.outputs, MIN_DOT_SIZE)),
            "DEPTH": min(depth * growth, next_power_of_two(spec.inputs, MIN_DOT_SIZE)),
        }


def _codebook(name: str) -> Any:
    kind = getattr(quants, "IQ4_NL" if name == "IQ4_XS" else name, None)
    if getattr(kind, "grid_hex", None):
        assert kind is not None
        kind.init_grid()
        return kind.grid.ravel()
    return getattr(kind, "kvalues", [0])
