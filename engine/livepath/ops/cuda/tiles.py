"""Sizes and types, as Triton takes them."""

from typing import Any

import torch
import triton.language as tl

MIN_DOT_SIZE = 16


def next_power_of_two(count: int, least: int = 1) -> int:
    """Returns the lowest power of two that is at least `count` and at least `least`."""
    return 1 << (max(count, least) - 1).bit_length()


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def triton_type(dtype: torch.dtype) -> Any:
    return getattr(tl, str(dtype).removeprefix("torch."))


def with_stride(rows: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Kernels take a matrix as its address and the distance between its rows."""
    if rows.shape[1] > 1 and rows.stride(1) != 1:
        raise ValueError("a row's values must be next to each other")
    return rows, rows.stride(0)
