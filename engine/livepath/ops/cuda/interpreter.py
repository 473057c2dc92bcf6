"""`--device triton-cpu`: the GPU back end on host tensors, under Triton's interpreter."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from livepath.errors import CaptureError
from livepath.machine import memory_left_of_share
from livepath.ops.cuda.device import Device, Replay
from livepath.ops.cuda.tape import Tape


class Interpreter(Device):
    torch_device = torch.device("cpu")
    name = "the CPU, interpreted"
    programs = 1
    tile_growth = 16  # it takes about as long for a program of any size

    def __init__(self) -> None:
        self._tape: Tape | None = None
        _patch_loop_bounds()

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        run = partial(_interpret, kernel[grid], *arguments, **constants)
        if self._tape is None:
            run()
        else:
            self._tape.add(run)

    def dot_type(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32  # its bfloat16 arithmetic is silently wrong

    def zeros(self, *shape: int, dtype: torch.dtype) -> Tensor:
        # From NumPy, whose pages are committed when they are first written.
        return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)

    def send(self, values: Tensor, target: Tensor) -> None:
        if self._tape is not None:
            raise CaptureError("a copy from the host cannot be captured")
        target.copy_(values)

    def fetch(self, ids: Tensor) -> Callable[[], list[int]]:
        return ids.clone().tolist

    def memory_left(self, share: float) -> int:
        return memory_left_of_share(share)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        self._tape = Tape()
        try:
            with self._tape.recording():
                yield
        finally:
            self._tape = None

    def begin_graph(self) -> None:
        """Does nothing, since the tape is already recording."""

    def end_graph(self) -> Replay:
        assert self._tape is not None
        return self._tape.cut()


@cache
def _patch_loop_bounds() -> None:
    """Older Tritons, which CUDA builds of torch pin, call `int` on a one-element array. NumPy 2.4 refuses."""
    from triton.runtime import interpreter

    patch = interpreter._patch_lang_tensor

    def mended(tensor: Any, *scope: Any) -> None:
        patch(tensor, *scope)
        tensor.__index__ = lambda value: int(value.handle.data.item())

    interpreter._patch_lang_tensor = mended


def _interpret(kernel: Callable[..., None], *arguments: Any, **constants: Any) -> None:
    with np.errstate(all="ignore"):  # padding rows may hold anything
        kernel(*arguments, **constants)
