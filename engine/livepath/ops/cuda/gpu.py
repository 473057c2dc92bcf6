"""An NVIDIA GPU. No other file uses `torch.cuda`'s streams, graphs or pinned memory."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from livepath.errors import CaptureError
from livepath.ops.cuda.device import Device, Replay

# More than run at once, because sequences differ in length.
_PROGRAMS_PER_PROCESSOR = 8
# The driver takes memory of its own as kernels are first loaded and graphs are made.
_SHARE_FOR_THE_DRIVER = 1 / 64


class Gpu(Device):
    """The GPU that is current when this is created. Later calls name it, since each thread has its own."""

    def __init__(self) -> None:
        self.torch_device = torch.device("cuda", torch.cuda.current_device())
        properties = torch.cuda.get_device_properties(self.torch_device)
        self.name, self.programs = properties.name, _PROGRAMS_PER_PROCESSOR * properties.multi_processor_count
        gc.collect()  # an engine that was dropped holds its memory until then
        torch.cuda.empty_cache()
        self._held_by_others = torch.cuda.memory_reserved(self.torch_device)
        # The default stream cannot be captured. Graphs share memory only if they have one stream and pool.
        self._capture_stream = torch.cuda.Stream(self.torch_device)
        self._pool = torch.cuda.graph_pool_handle()
        # Discarded ones are kept too: torch cannot add to a pool whose last graph has gone.
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._is_capturing = False
        self._mark = self.zeros(1, dtype=torch.int32)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        with torch.cuda.device(self.torch_device.index):
            kernel[grid](*arguments, **constants, enable_fp_fusion=True)  # the default varies by release

    def dot_type(self, dtype: torch.dtype) -> torch.dtype:
        return dtype

    def zeros(self, *shape: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.torch_device)

    def send(self, values: Tensor, target: Tensor) -> None:
        if self._is_capturing:
            raise CaptureError("a copy from the host cannot be captured")
        # Torch's allocator reuses pinned memory only once the copies from it have run.
        target.copy_(_pinned_like(values).copy_(values), non_blocking=True)

    def fetch(self, ids: Tensor) -> Callable[[], list[int]]:
        host, copied = _pinned_like(ids).copy_(ids, non_blocking=True), torch.cuda.Event()
        copied.record(torch.cuda.current_stream(self.torch_device))

        def wait() -> list[int]:
            copied.synchronize()
            return host.tolist()

        return wait

    def memory_left(self, share: float) -> int:
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(self.torch_device)
        held = torch.cuda.memory_reserved(self.torch_device) - self._held_by_others
        return min(int(share * total) - held, free - int(_SHARE_FOR_THE_DRIVER * total))

    def failure(self) -> str | None:
        try:
            torch.cuda.current_stream(self.torch_device).query()
        except RuntimeError as error:  # after a fault in a kernel, every call fails until the process ends
            return f"{self.name} has failed, and needs a new process: {str(error).splitlines()[0]}"
        return None

    @contextmanager
    def capturing(self) -> Iterator[None]:
        was_collecting = gc.isenabled()
        gc.disable()  # freeing another engine's graphs would break the capture
        try:
            with torch.cuda.device(self.torch_device.index), torch.cuda.stream(self._capture_stream):
                torch.cuda.current_blas_handle()  # a thread's first one cannot be made while capturing
                self._is_capturing = True
                yield
        finally:
            self._is_capturing = False
            if was_collecting:
                gc.enable()

    def begin_graph(self) -> None:
        self._graphs.append(torch.cuda.CUDAGraph())
        # Other threads, such as NCCL's, may use the GPU meanwhile.
        self._graphs[-1].capture_begin(pool=self._pool, capture_error_mode="thread_local")
        self._mark.zero_()  # torch warns of a graph that is empty

    def end_graph(self) -> Replay:
        try:
            self._graphs[-1].capture_end()
        except RuntimeError:
            self._pool = (
                torch.cuda.graph_pool_handle()
            )  # torch may think that it still records to the old one
            raise
        return self._graphs[-1].replay


def _pinned_like(values: Tensor) -> Tensor:
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True)
