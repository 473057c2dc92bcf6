"""Imitates CUDA graphs for the interpreter: recording computes nothing, and a replay reuses the memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from livepath.errors import CaptureError
from livepath.ops.cuda.device import Replay

# On a GPU, these would synchronise to read a value, or a shape that depends on one.
_READS = frozenset({"tolist", "numpy", "cpu", "item", "__bool__", "__int__", "__float__", "__index__"})
_WAITS = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})


class Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._work: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _RefuseReads(), self:
            yield

    def add(self, work: Callable[[], object]) -> None:
        self._work.append(work)

    def cut(self) -> Replay:
        work, self._work = self._work, []
        return partial(_run, work)

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = partial(func, *args, **kwargs or {})
        if _WAITS.intersection(func.tags) or func is torch.ops.aten.lift_fresh.default:
            raise CaptureError(f"{func} needs the host, so it cannot be captured")
        if func.is_view or torch.Tag.inplace_view in func.tags or func is torch.ops.aten._unsafe_view.default:
            return call()
        if func._schema.is_mutable:
            self.add(call)
            return (kwargs or {}).get("out", args[0])
        results = call()  # only for their shapes
        for result in _each(results):
            result.fill_(torch.nan if result.is_floating_point() else 0)
        # An empty tensor is on the tape only to stay alive.
        self.add(partial(_each, results) if "empty" in func.__name__ else partial(_refill, results, call))
        return results


class _RefuseReads(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.__name__ in _READS:
            raise CaptureError(f"{func.__name__} needs the host, so it cannot be captured")
        return func(*args, **kwargs or {})


def _each(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


def _refill(results: Tensor | Sequence[Tensor], call: Callable[[], Any]) -> None:
    for result, fresh in zip(_each(results), _each(call()), strict=True):
        result.copy_(fresh)


def _run(work: Sequence[Callable[[], object]]) -> None:
    for each in work:
        each()
