"""Livepath's engine: `LLM(model).generate(prompts, SamplingParams(...))`."""

from typing import TYPE_CHECKING

from livepath.sampling.params import SamplingParams, StructuredOutputsParams

if TYPE_CHECKING:
    from livepath.llm import LLM
    from livepath.music.synthesizer import Synthesizer
    from livepath.outputs.results import CompletionOutput, RequestOutput

__all__ = [
    "LLM",
    "CompletionOutput",
    "RequestOutput",
    "SamplingParams",
    "StructuredOutputsParams",
    "Synthesizer",
]


def __getattr__(name: str) -> object:
    # These import torch, which `--help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module 'livepath' has no attribute {name!r}")
    if name == "Synthesizer":
        from livepath.music.synthesizer import Synthesizer

        return Synthesizer
    from livepath.llm import LLM
    from livepath.outputs.results import CompletionOutput, RequestOutput

    return {"LLM": LLM, "CompletionOutput": CompletionOutput, "RequestOutput": RequestOutput}[name]
