"""The interface to a GPU, which Triton's interpreter also implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from livepath.ops.base import InputBuffer

Replay = Callable[[], None]


class Device(ABC):
    """A device that runs work in the order given, perhaps asynchronously."""

    torch_device: torch.device
    name: str
    programs: int  # how many it takes to keep the device busy
    tile_growth = 1  # a tile is this many times as large as one that fits a GPU's registers

    @abstractmethod
    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None: ...

    @abstractmethod
    def dot_type(self, dtype: torch.dtype) -> torch.dtype:
        """Returns the type that kernels convert `dtype` to before a matrix product."""

    @abstractmethod
    def zeros(self, *shape: int, dtype: torch.dtype) -> Tensor: ...

    @abstractmethod
    def send(self, values: Tensor, target: Tensor) -> None:
        """Starts a copy from the host, where `values` may be overwritten at once."""

    @abstractmethod
    def fetch(self, ids: Tensor) -> Callable[[], list[int]]: ...

    @abstractmethod
    def memory_left(self, share: float) -> int:
        """Returns the bytes that this engine can allocate before it holds that share of the memory."""

    @abstractmethod
    def capturing(self) -> AbstractContextManager[None]:
        """Surrounds the graphs of one forward pass."""

    @abstractmethod
    def begin_graph(self) -> None: ...

    @abstractmethod
    def end_graph(self) -> Replay: ...

    def failure(self) -> str | None:
        return None

    def upload(self, values: ArrayLike, dtype: type[np.number[Any]]) -> Tensor:
        host = torch.from_numpy(np.array(values, dtype))
        self.send(host, target := torch.empty(host.shape, dtype=host.dtype, device=self.torch_device))
        return target


class DeviceInputs(InputBuffer):
    def __init__(self, device: Device, *shape: int) -> None:
        super().__init__(*shape)
        self._owner = device
        self.device = device.zeros(*shape, dtype=torch.int32)

    def send(self, rows: int) -> None:
        self._owner.send(torch.from_numpy(self.host[:rows]), self.device[:rows])
