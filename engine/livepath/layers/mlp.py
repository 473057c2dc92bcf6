from torch import Tensor

from livepath.layers.loader import Loader


class GatedMlp:
    def __init__(self, loader: Loader, hidden: int, width: int, bias: bool) -> None:
        self._gate_up = loader.silu_gated("gate_proj", "up_proj", width, hidden, bias)
        self._down = loader.linear({"down_proj": hidden}, width, bias)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self._down.add_to(residual, self._gate_up(x), scale)


class MixtureOfExperts:
    """Each token goes through `chosen` of the `count` experts."""

    def __init__(self, loader: Loader, hidden: int, width: int, count: int, chosen: int) -> None:
        self._ops = loader.ops
        self._chosen = chosen
        self._router = loader.linear({"router": count}, hidden)
        self._experts = loader.at("experts").experts(count, width, hidden)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self._experts.add_to(residual, x, self._ops.route(self._router(x), self._chosen), scale)
