"""Feed-forward blocks: the gated MLP, and mixtures of experts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Literal

from torch import Tensor

from livepath.layers.loader import Loader, MoeSpec
from livepath.ops import Activation, Linear, Ops, RouterSpec, Routing


class Mlp(ABC):
    @abstractmethod
    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        """Computes `residual += scale * mlp(x)` in place."""


class GatedMlp(Mlp):
    """`down_proj(activation(gate_proj(x)) * up_proj(x))`. `gate_up_proj` includes the activation."""

    def __init__(
        self,
        loader: Loader,
        hidden: int,
        intermediate: int,
        bias: bool,
        activation: Literal["silu", "gelu"] = "silu",
    ) -> None:
        local = loader.local_width(intermediate)
        outputs = {"gate_proj": local, "up_proj": local}
        self.gate_up_proj: Callable[[Tensor], Tensor]
        if loader.is_adapted(
            outputs
        ):  # an adapter's updates come before the activation, so that is not fused
            both = loader.linear(outputs, hidden, bias)
            self.gate_up_proj = partial(
                _gated, loader.ops, both, "gelu_tanh" if activation == "gelu" else "silu"
            )
        else:
            gate, up = loader.matrices(outputs, hidden)
            gated = loader.ops.gelu_gated if activation == "gelu" else loader.ops.silu_gated
            self.gate_up_proj = gated(gate, up, loader.bias(outputs) if bias else None)
        self.down_proj = loader.row_parallel_linear("down_proj", hidden, local, bias)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self.down_proj.add_to(residual, self.gate_up_proj(x), scale)


def _gated(ops: Ops, both: Linear, activation: Activation, x: Tensor) -> Tensor:
    gates, values = both(x).chunk(2, 1)
    ops.gate(values, gates, activation)
    return values


class MixtureOfExperts(Mlp):
    """Routes each token to `top_k` experts, and scales their weighted sum by `routed_scale`."""

    def __init__(
        self, loader: Loader, spec: MoeSpec, router: RouterSpec | None = None, routed_scale: float = 1.0
    ) -> None:
        ops, logits = loader.ops, loader.linear({"router": spec.experts}, spec.hidden, spec.bias)

        def route(x: Tensor) -> Routing:
            return ops.route(logits(x), spec.top_k, router or RouterSpec())

        self._route = route
        self._routed_scale = routed_scale
        self._experts = loader.at("experts").experts(spec, route)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        self._experts.add_to(residual, x, self._route(x), scale * self._routed_scale)

    def add_routed_by(self, residual: Tensor, x: Tensor, router_input: Tensor) -> None:
        """For a model whose router has an input of its own."""
        self._experts.add_to(residual, x, self._route(router_input), self._routed_scale)


class GatedSharedExpert(Mlp):
    """A shared expert whose output is scaled, for each token, by a sigmoid gate."""

    def __init__(self, loader: Loader, hidden: int, intermediate: int) -> None:
        self._ops = loader.ops
        self._mlp = GatedMlp(loader.at("shared_expert"), hidden, intermediate, bias=False)
        self._gate = loader.linear({"shared_expert_gate": 1}, hidden)

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        activated = self._mlp.gate_up_proj(x)
        self._ops.gate(activated, self._gate(x), "sigmoid")
        self._mlp.down_proj.add_to(residual, activated, scale)


class MlpSum(Mlp):
    """The sum of several blocks, such as the routed experts and a shared expert."""

    def __init__(self, *parts: Mlp) -> None:
        self._parts = parts

    def add_to(self, residual: Tensor, x: Tensor, scale: float) -> None:
        for part in self._parts:
            part.add_to(residual, x, scale)
