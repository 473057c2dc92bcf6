from livepath.graph.driver import Driver
from livepath.graph.inputs import DeviceToken, Slots, Span, Step
from livepath.graph.seam import GraphCounters, Mode, Seam, StepListener

__all__ = ["DeviceToken", "Driver", "GraphCounters", "Mode", "Seam", "Slots", "Span", "Step", "StepListener"]
