"""compressed-tensors' NVFP4: 4-bit floats, with an 8-bit float for every 16 and a divisor for them all."""

from collections.abc import Mapping

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from livepath.checkpoint.blocks import QuantizedMatrix, Weight
from livepath.checkpoint.integer_matrix import as_array
from livepath.checkpoint.integers import FLOATS, ModuleParts
from livepath.checkpoint.ranges import FileRange
from livepath.checkpoint.repacking import unpacked
from livepath.checkpoint.sharding import mapped
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

_TYPE = GGMLQuantizationType.NVFP4
_VALUES, _RUN = GGML_QUANT_SIZES[_TYPE][0], 16


def with_nvfp4_joined(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    joined = dict(tensors)
    for label, codes in tensors.items():
        module, _, part = label.rpartition(".")
        if (part, codes.dtype) == ("weight_packed", torch.uint8):
            joined[f"{module}.weight"] = _joined(ModuleParts(joined, module))
    return joined


def _joined(parts: ModuleParts) -> StoredTensor:
    codes = parts.take("weight_packed", (torch.uint8,), (None, None))
    outputs, inputs = codes.shape[0], 2 * codes.shape[1]
    if inputs % _VALUES:
        raise ModelError(
            f"Tensor {codes.label} has {inputs} inputs, but NVFP4 needs a multiple of {_VALUES}."
        )
    scales = parts.take("weight_scale", (torch.float8_e4m3fn,), (outputs, inputs // _RUN))
    divisor = parts.take("weight_global_scale", FLOATS, (1,), ())
    if not 0 < (by := as_array(divisor.read()).item()) < np.inf:
        raise ModelError(f"Tensor {divisor.label} must be a positive number, not {by}.")

    def locate(first: int, rows: int) -> FileRange:
        own_scales = scales.file_range(first, rows)
        return codes.file_range(first, rows).then(lambda own: _repacked(own, mapped(own_scales), by))

    return StoredTensor(
        codes.label, (outputs, inputs), lambda: _repacked(codes.read(), scales.read(), by), _TYPE, locate
    )


def _repacked(codes: Weight, scales: Weight, divisor: float) -> QuantizedMatrix:
    """Safetensors put neighbours in one byte, and GGUF puts value j of a run with value j + 8."""
    assert isinstance(scales, torch.Tensor)
    halves, rows = unpacked(as_array(codes), 4).view(np.uint64).reshape(-1, 2), len(codes)
    pairs = (halves[:, 0] | halves[:, 1] << 4).view(np.uint8).reshape(-1, _VALUES // 2)
    blocks = np.concatenate([scales.view(torch.uint8).numpy().reshape(len(pairs), -1), pairs], axis=1)
    return QuantizedMatrix(_TYPE, blocks.reshape(rows, -1), np.full(rows, 1 / divisor, np.float32))
