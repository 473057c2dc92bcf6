import torch
from torch import Tensor

from livepath.layers.loader import Loader


class RmsNorm:
    """RMSNorm with a gain of `offset + weight`. An input that holds several heads is normalised by head."""

    def __init__(
        self, loader: Loader, width: int, epsilon: float, offset: float = 0.0, gain: Tensor | None = None
    ) -> None:
        """A given `gain` is used in place of the checkpoint's weight."""
        self._ops = loader.ops
        self._weight = loader.ops.constant(loader.floats("weight", width) + offset if gain is None else gain)
        self._epsilon = epsilon

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        return self._ops.rms_norm(x, self._weight, self._epsilon, out)


class LayerNorm:
    def __init__(self, loader: Loader, width: int, epsilon: float = 1e-5, bias: bool = True) -> None:
        self._ops = loader.ops
        self._weight = loader.ops.constant(loader.floats("weight", width))
        self._bias = loader.ops.constant(loader.floats("bias", width) if bias else torch.zeros(width))
        self._epsilon = epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return self._ops.layer_norm(x, self._weight, self._bias, self._epsilon)
