"""Refuses torch ops inside a capture: they would run once, on garbage, and be skipped on replay."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from livepath.errors import CaptureError

# These describe a tensor or hand its memory to a kernel, and read none of its values.
_INSPECTIONS = frozenset({"shape", "dtype", "device", "ndim", "size", "dim", "stride", "__len__", "numpy"})
# These are harmless exactly when they return views.
_VIEWS = frozenset({"__getitem__", "view", "reshape", "flatten", "unflatten", "narrow", "split", "chunk"})


class RefuseTorchOps(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # A property arrives as the `__get__` of its descriptor.
        name = getattr(func, "__self__", func).__name__ if func.__name__ == "__get__" else func.__name__
        if name in _INSPECTIONS:
            return func(*args, **kwargs or {})
        if name in _VIEWS and not any(isinstance(argument, Tensor) for argument in args[1:]):
            result = func(*args, **kwargs or {})
            if all(
                _shares_memory(part, args[0]) for part in (result if isinstance(result, tuple) else [result])
            ):
                return result
        raise CaptureError(
            f"the torch op {name!r} would be skipped on replay; use `ops`, or a piecewise break"
        )


def _shares_memory(view: Tensor, base: Tensor) -> bool:
    return view.untyped_storage().data_ptr() == base.untyped_storage().data_ptr()
