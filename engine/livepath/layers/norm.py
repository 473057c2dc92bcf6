from torch import Tensor

from livepath.layers.loader import Loader


class RmsNorm:
    def __init__(self, loader: Loader, width: int, epsilon: float) -> None:
        self._ops = loader.ops
        self._gain = loader.gain(width)
        self._epsilon = epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return self._ops.rms_norm(x, self._gain, self._epsilon)
