from livepath.graph.driver import Driver
from livepath.graph.inputs import Span, Step
from livepath.graph.seam import GraphCounters, Mode, Seam

__all__ = ["Driver", "GraphCounters", "Mode", "Seam", "Span", "Step"]
