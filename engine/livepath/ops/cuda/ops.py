"""Triton kernels where a step's contents steer the work, and torch for the rest. No op waits for the card."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from livepath.checkpoint import Form, Weight
from livepath.config import EngineSettings
from livepath.ops.cuda.cache import reserve_cache
from livepath.ops.cuda.device import Device, DeviceInputs
from livepath.ops.cuda.experts import CudaExpertSlots
from livepath.ops.cuda.graphs import GraphRecorder
from livepath.ops.cuda.headroom import Headroom
from livepath.ops.cuda.linear import CudaLinear
from livepath.ops.cuda.matrices import Shelves
from livepath.ops.cuda.sampling import draw
from livepath.ops.cuda.state import CudaLayerState
from livepath.ops.history import CacheShape, LayerCache, LayerState, StateShape
from livepath.ops.torch_ops import TorchOps
from livepath.ops.vocabulary import Draws, ExpertForms, ExpertSlots, HeadLinear, InputBuffer, Linear, RowEdit


class CudaOps(TorchOps):
    is_asynchronous = True

    def __init__(self, device: Device, dtype: torch.dtype, settings: EngineSettings) -> None:
        super().__init__(dtype, device.place)
        self._card = device
        self._shelves = Shelves(device, dtype, self.weight_bytes)
        self._headroom = Headroom(settings, dtype.itemsize)
        self._share = settings.gpu_memory_fraction
        self.recorder = GraphRecorder(device)

    @property
    def description(self) -> str:
        formats = " + ".join(name for name, _ in self.weight_bytes.most_common())
        return f"Triton kernels, {formats}, on {self._card.name}"

    def device_memory_left(self) -> int:
        return max(0, self._card.memory_left(self._share) - self._headroom.bytes)

    def failure(self) -> str | None:
        return self._card.failure()

    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        self._headroom.note_matrix(sum(map(len, parts)), parts[0].shape[1])
        return CudaLinear(self._shelves, parts, bias)

    def head_linear(self, weight: Weight, heads: int) -> HeadLinear:
        self._headroom.note_width(len(weight) + heads * weight.shape[1])
        return super().head_linear(weight, heads)

    def expert_slots(self, forms: ExpertForms, count: int) -> ExpertSlots:
        self._headroom.note_experts(forms.gate, count)
        return CudaExpertSlots(self._shelves, forms, count)

    def matrix_bytes(self, form: Form) -> int:
        return form.outputs * self._shelves.row_bytes(form)

    def constant(self, values: Tensor) -> Tensor:
        return super().constant(values).contiguous()

    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        return reserve_cache(self._card, shape, blocks, self._dtype)

    def states(self, shape: StateShape, slots: int) -> list[LayerState]:
        return [CudaLayerState(self._card, shape, slots) for _ in range(shape.layers)]

    def indices(self, values: ArrayLike) -> Tensor:
        return self._card.upload(values, np.int32)

    def inputs(self, *shape: int) -> InputBuffer:
        return DeviceInputs(self._card, *shape)

    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        return x.index_select(0, self.indices(rows))

    def move_ids(self, source: Tensor, picks: list[int], target: Tensor, rows: list[int]) -> None:
        sources, targets = self._card.upload([picks, rows], np.int64)
        target.index_copy_(0, targets, source.index_select(0, sources).clamp_(min=0))

    def edited(self, logits: Tensor, rows: list[int], edit: RowEdit) -> Tensor:
        if logits.device != self.device:
            return super().edited(logits, rows, edit)
        # Only these rows make the journey, or one request's grammar would slow a whole batch.
        places = self._card.upload(rows, np.int64)
        visiting = logits.index_select(0, places).float()
        on_host = visiting.cpu()
        for row, values in zip(rows, on_host.numpy(), strict=True):
            edit(row, values)
        self._card.send(on_host, visiting)
        return logits.float().index_copy_(0, places, visiting)

    def draw(self, logits: Tensor, draws: Draws) -> Tensor:
        return draw(self._card, logits, draws)

    def fetch(self, ids: Tensor) -> Callable[[], list[int]]:
        return self._card.fetch(ids)
