"""PyTorch's containers of layers."""

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import containers, externals
from livepath_audit.analysis.python.flow.framework import Framework
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import Container


class Torch(Framework):
    def function(self, dotted: str) -> Handler | None:
        return _sequential if dotted == "torch.nn.Sequential" else None


def _sequential(site: Site) -> Values:
    """Calling it calls each layer. It is given the layers, or a dict of them."""
    flow = site.flow

    def layers(value: AbstractValue) -> Values:
        return containers.elements(flow, value) if isinstance(value, Container) else value

    return containers.holding(
        site.frame, flow.map(flow.union(*site.args, externals.starred(site)), layers), "layers"
    )
