from livepath.graph.capture import GraphCapturer, GraphCounters, GraphMode, StepListener
from livepath.graph.inputs import DeviceToken, ForwardBatch, SequenceInput, StateSlots
from livepath.graph.runner import GraphRunner

__all__ = [
    "DeviceToken",
    "ForwardBatch",
    "GraphCapturer",
    "GraphCounters",
    "GraphMode",
    "GraphRunner",
    "SequenceInput",
    "StateSlots",
    "StepListener",
]
