"""Records the segments of a forward pass as CUDA graphs."""

from contextlib import ExitStack, suppress

import torch
from torch import Tensor

from livepath.ops.base import Recorder, Segment
from livepath.ops.cuda.device import Device


class GraphRecorder(Recorder):
    keeps_torch_ops = True
    skips_padding = False

    def __init__(self, device: Device) -> None:
        self._device = device
        self._open = ExitStack()

    def begin(self) -> None:
        with ExitStack() as opening:
            opening.enter_context(self._device.capturing())
            self._device.begin_graph()
            self._open = opening.pop_all()

    def cut(self) -> Segment:
        replay = self._device.end_graph()
        self._device.begin_graph()
        return lambda live_rows: replay()

    def end(self) -> None:
        # This graph is discarded. It fails to end only after a failure that is being raised already.
        with self._open, suppress(RuntimeError):
            self._device.end_graph()

    def unpinned(self, tensor: Tensor) -> Tensor:
        """Returns a tensor that borrows the memory, which the graphs' pool keeps mapped."""
        owned = tensor.untyped_storage()
        borrowed = torch._C._construct_storage_from_data_pointer(
            owned.data_ptr(), tensor.device, owned.nbytes()
        )
        return tensor.new_empty(0).set_(borrowed, tensor.storage_offset(), tensor.shape, tensor.stride())
