"""Repacks integer weights, which are `scale * (code - zero)`, into the GGUF blocks that the kernels read.

A block has 32 weights and one float16 scale, so it fits if its weights are all in one group. It has no zero
point, so it holds `code - zero`, which takes one more bit than the code unless the zero is in the middle.
"""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

BLOCK = 32
_TYPES = ((4, GGMLQuantizationType.Q4_0), (5, GGMLQuantizationType.Q5_0), (8, GGMLQuantizationType.Q8_0))
_BITS = {kind: bits for bits, kind in _TYPES}

Bytes = NDArray[np.uint8]


def block_type(bits: int, is_symmetric: bool, groups: NDArray[np.intp]) -> GGMLQuantizationType | None:
    """The smallest type that loses nothing, if there is one. `groups` has the group of each column."""
    if len(groups) % BLOCK or (groups.reshape(-1, BLOCK) != groups[::BLOCK, None]).any():
        return None
    return next((kind for room, kind in _TYPES if bits + (not is_symmetric) <= room), None)


def unpacked(words: NDArray[np.integer], bits: int) -> Bytes:
    """The codes in each row of words. The first is in the lowest bits, and a code may span two words."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return data
    if bits == 4:
        wide = data.astype("<u2")
        wide |= wide << 4
        wide &= 0x0F0F
        return wide.view(np.uint8)
    each = np.unpackbits(data, axis=1, count=data.shape[1] * 8 // bits * bits, bitorder="little")
    return np.packbits(each.reshape(len(data), -1, bits), axis=2, bitorder="little")[..., 0]


def as_blocks(kind: GGMLQuantizationType, codes: Bytes, zeros: Bytes, scales: NDArray[np.float16]) -> Bytes:
    """`zeros` and `scales` have a value for each block of each row."""
    bits, size = _BITS[kind], GGML_QUANT_SIZES[kind][1]
    # Q8_0 is signed, and the others count from their lowest value. Bytes wrap round, so the sum is right.
    shifts = np.uint8(0 if bits == 8 else 1 << bits - 1) - zeros
    values = codes.reshape(*scales.shape, BLOCK)
    values = (values + shifts[..., None] if shifts.any() else np.ascontiguousarray(values)).reshape(-1, BLOCK)
    fields = [("scale", "<f2"), ("fifth_bits", "<u4")][: 1 + (bits == 5)]
    blocks = np.empty(scales.size, [*fields, ("codes", f"V{BLOCK if bits == 8 else BLOCK // 2}")])
    blocks["scale"] = scales.ravel()
    if bits == 5:
        blocks["fifth_bits"] = np.packbits(values.ravel() & 0x10, bitorder="little").view("<u4")
    if bits < 8:  # value j shares a byte with value j + 16
        halves = (values & 0x0F).view(blocks.dtype["codes"])
        low, high = (halves[:, half].copy().view(np.uint64) for half in (0, 1))
        values = (low | high << 4).view(np.uint8)
    blocks["codes"] = values.ravel().view(blocks.dtype["codes"])
    return blocks.view(np.uint8).reshape(len(codes), scales.shape[1] * size)
