"""The CUDA back end: Triton kernels for data-dependent work, and torch for the rest. No op synchronises."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from livepath.checkpoint import MatrixSpec, Weight
from livepath.config import EngineSettings
from livepath.ops.base import (
    ExpertSlots,
    ExpertSpecs,
    HeadLinear,
    InputBuffer,
    Linear,
    RowEdit,
    SamplingBatch,
)
from livepath.ops.cache import CacheShape, ConvolutionShape, LayerCache, LayerState, StateShape
from livepath.ops.cuda.cache import reserve_cache
from livepath.ops.cuda.device import Device, DeviceInputs
from livepath.ops.cuda.experts import CudaExpertSlots
from livepath.ops.cuda.graphs import GraphRecorder
from livepath.ops.cuda.headroom import ActivationReserve
from livepath.ops.cuda.linear import CudaLinear
from livepath.ops.cuda.matrices import MatrixStore
from livepath.ops.cuda.sampling import sample
from livepath.ops.cuda.state import CudaConvolutionState, CudaDeltaState
from livepath.ops.torch_ops import TorchOps


class CudaOps(TorchOps):
    is_asynchronous = True

    def __init__(self, device: Device, dtype: torch.dtype, settings: EngineSettings) -> None:
        super().__init__(dtype, device.torch_device)
        self._device = device
        self._store = MatrixStore(device, dtype, self.weight_bytes)
        self._reserve = ActivationReserve(settings, dtype.itemsize)
        self._share = settings.gpu_memory_fraction
        self.recorder = GraphRecorder(device)

    @property
    def description(self) -> str:
        formats = " + ".join(name for name, _ in self.weight_bytes.most_common())
        return f"Triton kernels, {formats}, on {self._device.name}"

    def device_memory_left(self) -> int:
        return max(0, self._device.memory_left(self._share) - self._reserve.bytes)

    def failure(self) -> str | None:
        return self._device.failure()

    def linear(self, parts: Sequence[Weight], bias: Tensor | None = None) -> Linear:
        self._reserve.note_matrix(sum(map(len, parts)), parts[0].shape[1])
        return CudaLinear(self._store, parts, bias)

    def head_linear(self, weight: Weight, heads: int) -> HeadLinear:
        self._reserve.note_width(len(weight) + heads * weight.shape[1])
        return super().head_linear(weight, heads)

    def expert_slots(self, specs: ExpertSpecs, count: int) -> ExpertSlots:
        self._reserve.note_experts(specs.gate, count)
        return CudaExpertSlots(self._store, specs, count)

    def matrix_bytes(self, spec: MatrixSpec) -> int:
        return spec.outputs * self._store.row_bytes(spec)

    def constant(self, values: Tensor) -> Tensor:
        return super().constant(values).contiguous()

    def cache(self, shape: CacheShape, blocks: int) -> list[LayerCache]:
        return reserve_cache(self._device, shape, blocks, self._dtype)

    def states(self, shape: StateShape, slots: int) -> list[LayerState[Any]]:
        if isinstance(shape, ConvolutionShape):
            return [CudaConvolutionState(self._device, shape, slots) for _ in range(shape.layers)]
        return [CudaDeltaState(self._device, shape, slots) for _ in range(shape.layers)]

    def indices(self, values: ArrayLike) -> Tensor:
        return self._device.upload(values, np.int32)

    def inputs(self, *shape: int) -> InputBuffer:
        return DeviceInputs(self._device, *shape)

    def take_rows(self, x: Tensor, rows: Sequence[int]) -> Tensor:
        return x.index_select(0, self.indices(rows))

    def copy_token_ids(self, source: Tensor, picks: list[int], target: Tensor, rows: list[int]) -> None:
        sources, targets = self._device.upload([picks, rows], np.int64)
        target.index_copy_(0, targets, source.index_select(0, sources).clamp_(min=0))

    def edit_on_host(self, logits: Tensor, rows: list[int], edit: RowEdit) -> Tensor:
        if logits.device != self.device:
            return super().edit_on_host(logits, rows, edit)
        # Only these rows are copied to the host, or one request's grammar would slow a whole batch.
        indices = self._device.upload(rows, np.int64)
        selected = logits.index_select(0, indices).float()
        on_host = selected.cpu()
        for row, values in zip(rows, on_host.numpy(), strict=True):
            edit(row, values)
        self._device.send(on_host, selected)
        return logits.float().index_copy_(0, indices, selected)

    def sample(self, logits: Tensor, params: SamplingBatch) -> Tensor:
        return sample(self._device, logits, params)

    def fetch(self, ids: Tensor) -> Callable[[], list[int]]:
        return self._device.fetch(ids)
