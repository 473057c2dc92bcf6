"""Safetensors in MXFP4, as gpt-oss is published: 4-bit floats, with a power of two for every 32."""

from collections.abc import Mapping

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from livepath.checkpoint.blocks import QuantizedMatrix, Weight
from livepath.checkpoint.ranges import FileRange
from livepath.checkpoint.sharding import mapped
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

_TYPE = GGMLQuantizationType.MXFP4
_VALUES = GGML_QUANT_SIZES[_TYPE][0]
_LOW_NIBBLES = np.uint64(0x0F0F0F0F0F0F0F0F)
_BLOCKS_AT_ONCE = 1 << 14  # so that each pass stays in the processor's cache


def with_mxfp4_joined(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Joins each NAME_blocks and NAME_scales into NAME, which is in GGUF's blocks."""
    joined = dict(tensors)
    for label in tensors:
        name = label.removesuffix("_blocks")
        if name != label and f"{name}_scales" in tensors:
            joined[name] = _joined(name, joined.pop(label), joined.pop(f"{name}_scales"))
    return joined


def _joined(name: str, codes: StoredTensor, scales: StoredTensor) -> StoredTensor:
    if len(scales.shape) < 2 or codes.shape != (*scales.shape, _VALUES // 2):
        raise ModelError(
            f"Tensors {codes.label} and {scales.label} have the shapes {list(codes.shape)} and "
            f"{list(scales.shape)}, but MXFP4 has {_VALUES // 2} bytes for each scale."
        )
    *outputs, blocks = scales.shape

    def locate(first: int, rows: int) -> FileRange:
        own_scales = scales.file_range(first, rows)
        return codes.file_range(first * blocks, rows * blocks).then(
            lambda own: _repacked(name, own, mapped(own_scales))
        )

    shape = (*outputs, blocks * _VALUES)
    return StoredTensor(name, shape, lambda: _repacked(name, codes.read(), scales.read()), _TYPE, locate)


def _repacked(name: str, codes: Weight, scales: Weight) -> QuantizedMatrix:
    """Safetensors put neighbours in one byte, and GGUF puts value j with value j + 16."""
    halves, exponents = _bytes(name, codes).view("<u8").reshape(-1, 2), _bytes(name, scales)
    blocks = np.empty(len(halves), [("scale", np.uint8), ("codes", f"V{_VALUES // 2}")])
    blocks["scale"] = exponents.ravel()
    for start in range(0, len(halves), _BLOCKS_AT_ONCE):
        first, second = halves[start : start + _BLOCKS_AT_ONCE].T.copy()
        even = (first & _LOW_NIBBLES) | (second & _LOW_NIBBLES) << 4
        odd = (first >> 4 & _LOW_NIBBLES) | (second & ~_LOW_NIBBLES)
        pairs = even.view(np.uint8).astype("<u2") | odd.view(np.uint8).astype("<u2") << 8
        blocks["codes"][start : start + _BLOCKS_AT_ONCE] = pairs.view(blocks.dtype["codes"])
    return QuantizedMatrix(_TYPE, blocks.view(np.uint8).reshape(len(exponents), -1))


def _bytes(name: str, tensor: Weight) -> NDArray[np.uint8]:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype != torch.uint8:
        raise ModelError(f"The blocks and scales of {name} must be unsigned bytes, as MXFP4's are.")
    return tensor.numpy()
