from livepath.graph.capture import GraphCapturer, GraphCounters, GraphMode, StepListener
from livepath.graph.inputs import ForwardBatch, PendingToken, SequenceInput, StateSlots
from livepath.graph.runner import GraphRunner

__all__ = [
    "ForwardBatch",
    "GraphCapturer",
    "GraphCounters",
    "GraphMode",
    "GraphRunner",
    "PendingToken",
    "SequenceInput",
    "StateSlots",
    "StepListener",
]
