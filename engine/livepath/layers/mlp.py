from abc import ABC, abstractmethod
from typing import Literal

from torch import Tensor

from livepath.layers.loader import Loader
from livepath.ops import RouterSpec, Routing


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
        own = loader.local_width(width)
        outputs = {"gate_proj": own, "up_proj": own}
        gate, up = loader.matrices(outputs, hidden)
        gated = loader.ops.gelu_gated if activation == "gelu" else loader.ops.silu_gated
        self.gate_up_proj = gated(gate, up, loader.bias(outputs) if bias else None)
        self.down_proj = loader.row_parallel_linear("down_proj", hidden, own, bias)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self.down_proj.add_to(residual, self.gate_up_proj(x), scale)


class MixtureOfExperts(Mlp):
    """Each token goes through `chosen` of the `count` experts, whose sum is multiplied by `gain`."""

    def __init__(
        self,
        loader: Loader,
        hidden: int,
        width: int,
        count: int,
        chosen: int,
        router: RouterSpec | None = None,
        gain: float = 1.0,
    ) -> None:
        ops, logits = loader.ops, loader.linear({"router": count}, hidden)

        def route(x: Tensor) -> Routing:
            return ops.route(logits(x), chosen, router or RouterSpec())

        self._route = route
        self._gain = gain
        self._experts = loader.at("experts").experts(count, width, hidden, chosen, route)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self._experts.add_to(residual, x, self._route(x), scale * self._gain)


class GatedSharedExpert(Mlp):
    """A shared expert whose share of each token is the sigmoid of one more projection."""

    def __init__(self, loader: Loader, hidden: int, width: int) -> None:
        self._ops = loader.ops
        self._mlp = GatedMlp(loader.at("shared_expert"), hidden, width, bias=False)
        self._gate = loader.linear({"shared_expert_gate": 1}, hidden)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        wide = self._mlp.gate_up_proj(x)
        self._ops.gate(wide, self._gate(x), "sigmoid")
        self._mlp.down_proj.add_to(residual, wide, scale)


class MlpSum(Mlp):
    def __init__(self, *parts: Mlp) -> None:
        self._parts = parts

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        for part in self._parts:
            part.add_to(residual, x, scale)
