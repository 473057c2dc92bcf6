"""Checkpoints of 8-bit floats, with a scale for each block, row or whole matrix."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from livepath.checkpoint.blocks import ScaledFp8, Weight, as_floats
from livepath.checkpoint.ranges import FileRange
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

# Despite the first one's name, both multiply.
_SCALE_SUFFIXES = ("_scale_inv", "_scale")
# For hardware that also rounds activations and the KV cache to 8 bits.
_UNUSED_SCALES = (
    ".input_scale",
    ".input_global_scale",
    ".input_zero_point",
    ".output_scale",
    ".q_scale",
    ".activation_scale",
    "_activation_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
)


def with_scales(
    tensors: Mapping[str, StoredTensor], quantization: Mapping[str, Any]
) -> dict[str, StoredTensor]:
    """Joins each matrix to its scales."""
    block = _block_size(quantization)
    joined = {label: stored for label, stored in tensors.items() if not label.endswith(_UNUSED_SCALES)}
    for label, stored in tensors.items():
        suffix = next((each for each in _SCALE_SUFFIXES if label + each in joined), None)
        if suffix and len(stored.shape) > 1:
            scales = joined.pop(label + suffix)
            scales = replace(scales, read=cache(scales.read))
            parts = stored, scales, _covered(stored, scales, block)
            joined[label] = StoredTensor(
                label, stored.shape, partial(_read, *parts), None, partial(_locate, *parts)
            )
    return joined


def _block_size(quantization: Mapping[str, Any]) -> tuple[int, int]:
    size = quantization.get("weight_block_size")
    groups = quantization.get("config_groups")
    for group in groups.values() if isinstance(groups, dict) else ():
        if isinstance(group, dict) and isinstance(group.get("weights"), dict):
            size = size or group["weights"].get("block_structure")
    match size or [128, 128]:
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return rows, columns
    raise ModelError(f"The quantization_config's block size must be two positive integers, not {size!r:.40}.")


def _covered(matrix: StoredTensor, scales: StoredTensor, block: tuple[int, int]) -> tuple[int, int]:
    """Returns how many rows and columns share a scale. Blocks at the far edges may be smaller."""
    *stack, rows, columns = matrix.shape
    grid = (*stack, math.ceil(rows / block[0]), math.ceil(columns / block[1]))
    if scales.shape == grid:
        return min(block[0], rows), min(block[1], columns)
    if scales.shape == (*stack, rows, 1):
        return 1, columns
    if math.prod(scales.shape) == math.prod(stack):
        return rows, columns
    raise ModelError(
        f"Tensor {scales.label} has shape {list(scales.shape)}, "
        f"but blocks of {block[0]} by {block[1]} imply {list(grid)}."
    )


def _read(matrix: StoredTensor, scales: StoredTensor, block: tuple[int, int]) -> ScaledFp8:
    return _scaled(matrix, scales, block, 0, matrix.read())


def _locate(
    matrix: StoredTensor, scales: StoredTensor, block: tuple[int, int], first: int, rows: int
) -> FileRange:
    scales.read()  # now, because the file may have changed by the time that a streamed expert is needed
    return matrix.file_range(first, rows).then(partial(_scaled, matrix, scales, block, first))


def _scaled(
    matrix: StoredTensor, scales: StoredTensor, block: tuple[int, int], first: int, values: Weight
) -> ScaledFp8:
    """Attaches their scales to `values`, which are the matrix's rows from `first` on."""
    *stack, rows, columns = matrix.shape
    grid = as_floats(scales.read(), torch.float32)
    grid = grid.reshape(math.prod(stack), -1, math.ceil(columns / block[1]))
    if not isinstance(values, torch.Tensor) or values.dtype.itemsize != 1:
        raise ModelError(f"Tensor {scales.label} scales {matrix.label}, which is not 8-bit floats.")
    own = torch.arange(first, first + len(values))
    return ScaledFp8(values, grid[own // rows, own % rows // block[0]], block[1])
