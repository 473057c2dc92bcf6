from torch import Tensor

from livepath.layers.loader import Loader


class GatedMlp:
    def __init__(self, loader: Loader, hidden: int, width: int, bias: bool) -> None:
        self._gate_up = loader.silu_gated("gate_proj", "up_proj", width, hidden, bias)
        self._down = loader.linear({"down_proj": hidden}, width, bias)

    def add_to(self, residual: Tensor, x: Tensor) -> None:
        self._down.add_to(residual, self._gate_up(x))
