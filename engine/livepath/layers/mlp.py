from abc import ABC, abstractmethod
from typing import Literal

from torch import Tensor

from livepath.layers.loader import Loader
from livepath.ops import Router


class Mlp(ABC):
    @abstractmethod
    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None: ...


class GatedMlp(Mlp):
    def __init__(
        self,
        loader: Loader,
        hidden: int,
        width: int,
        bias: bool,
        activation: Literal["silu", "gelu"] = "silu",
    ) -> None:
        outputs = {"gate_proj": width, "up_proj": width}
        gate, up = loader.matrices(outputs, hidden)
        gated = loader.ops.gelu_gated if activation == "gelu" else loader.ops.silu_gated
        self.widen = gated(gate, up, loader.bias(outputs) if bias else None)
        self.narrow = loader.linear({"down_proj": hidden}, width, bias)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self.narrow.add_to(residual, self.widen(x), scale)


class MixtureOfExperts(Mlp):
    """Each token goes through `chosen` of the `count` experts, whose sum is multiplied by `gain`."""

    def __init__(
        self,
        loader: Loader,
        hidden: int,
        width: int,
        count: int,
        chosen: int,
        router: Router | None = None,
        gain: float = 1.0,
    ) -> None:
        self._ops = loader.ops
        self._chosen = chosen
        self._router = router or Router()
        self._gain = gain
        self._logits = loader.linear({"router": count}, hidden)
        self._experts = loader.at("experts").experts(count, width, hidden)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        routing = self._ops.route(self._logits(x), self._chosen, self._router)
        self._experts.add_to(residual, x, routing, scale * self._gain)


class SelfGatedMlp(Mlp):
    """A shared expert whose share of each token is the sigmoid of one more projection."""

    def __init__(self, loader: Loader, hidden: int, width: int) -> None:
        self._ops = loader.ops
        self._mlp = GatedMlp(loader.at("shared_expert"), hidden, width, bias=False)
        self._gate = loader.linear({"shared_expert_gate": 1}, hidden)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        wide = self._mlp.widen(x)
        self._ops.gate(wide, self._gate(x), "sigmoid")
        self._mlp.narrow.add_to(residual, wide, scale)


class MlpSum(Mlp):
    def __init__(self, *parts: Mlp) -> None:
        self._parts = parts

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        for part in self._parts:
            part.add_to(residual, x, scale)
