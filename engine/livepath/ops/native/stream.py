"""The queue for native kernel launches. It runs them on the thread pool, or records them for a graph."""

import copy
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath import _native
from livepath.errors import CaptureError
from livepath.ops.base import Recorder, Segment
from livepath.ops.native.memory import Arena

_EVERY_ROW = 2**31 - 1
_Result = TypeVar("_Result")
_HostWork = Callable[[int], object]  # takes the number of live rows
_Executors = dict[tuple[int, str], _native.Executor]
_shared: ContextVar[_Executors] = ContextVar("shared_executors")


def _in_turn(steps: list[_HostWork], live_rows: int) -> None:
    for step in steps:
        step(live_rows)


class SharedThreadPool:
    """Gives the models that load through `run` one pool of threads, on which their launches take turns."""

    def __init__(self) -> None:
        self._executors: _Executors = {}

    def run(self, load: Callable[[], _Result]) -> _Result:
        previous = _shared.set(self._executors)
        try:
            return load()
        finally:
            _shared.reset(previous)


class Stream(Recorder):
    def __init__(self, threads: int, instruction_set: str) -> None:
        executors = _shared.get({})
        if (threads, instruction_set) not in executors:
            executors[threads, instruction_set] = _native.Executor(threads, instruction_set)
        self._executor = executors[threads, instruction_set]
        self._start_empty()

    def sibling(self) -> "Stream":
        """Returns a stream on the same threads, which is never recorded when this one is."""
        sibling = copy.copy(self)
        sibling._start_empty()
        return sibling

    def _start_empty(self) -> None:
        self._recorded: list[_native.Launch | _HostWork] | None = None
        self._eager_arena = Arena()
        # Graphs share one arena, so a graph's output lasts until the next replay of any graph.
        self._graph_arena = Arena()

    def launch(self, *launches: _native.Launch) -> None:
        if self._recorded is None:
            self._executor.run(_native.LaunchList(list(launches)), _EVERY_ROW)
        else:
            self._recorded.extend(launches)

    def call(self, work: _HostWork) -> None:
        """Runs Python in its turn among the launches, for work that no kernel does."""
        if self._recorded is None:
            work(_EVERY_ROW)
        else:
            self._recorded.append(work)

    def empty(self, rows: int, width: int, dtype: type[np.float32 | np.int32] = np.float32) -> Tensor:
        arena = self._eager_arena if self._recorded is None else self._graph_arena
        return torch.from_numpy(arena.lease(rows, width, dtype))

    def array(self, tensor: Tensor) -> NDArray[Any]:
        """Converts a tensor to the NumPy view that a kernel takes."""
        return tensor.numpy() if self._recorded is None else self._graph_arena.unpinned(tensor.numpy())

    def refuse_capture(self, op: str) -> None:
        if self._recorded is not None:
            raise CaptureError(f"{op} reads its inputs at once, so it cannot be captured")

    def begin(self) -> None:
        self._recorded = []

    def cut(self) -> Segment:
        recorded, self._recorded = self._recorded or [], []
        steps: list[_HostWork] = []
        launches: list[_native.Launch] = []
        for each in recorded:
            if isinstance(each, _native.Launch):
                launches.append(each)
            else:
                steps += [partial(self._executor.run, _native.LaunchList(launches)), each]
                launches = []
        last = partial(self._executor.run, _native.LaunchList(launches))
        return partial(_in_turn, [*steps, last]) if steps else last

    def end(self) -> None:
        self._recorded = None

    def unpinned(self, tensor: Tensor) -> Tensor:
        return torch.from_numpy(self.array(tensor))
