"""What the layers that mix tokens have in common: attention, latent attention and the delta net."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from livepath.graph import Step
from livepath.layers.rotary import Rotary
from livepath.ops import Caches, Linear, TokenMap


@dataclass(frozen=True)
class Place:
    """Where a layer stands in its model."""

    index: int
    kind: str  # as in transformers' `layer_types`
    cache: int  # its entry among the caches of its kind
    rotary: Rotary


class Context:
    """What the layers of one forward pass share. `sight` says what a kind of layer sees, if not the past."""

    def __init__(self, step: Step, caches: Caches, sight: Mapping[str, TokenMap] | None = None) -> None:
        self.sight = sight or {}
        self.step = step
        self.caches = caches
        self._angles: dict[Rotary, Tensor] = {}

    def angles(self, rotary: Rotary) -> Tensor:
        if rotary not in self._angles:
            self._angles[rotary] = rotary(self.step.tokens.positions)
        return self._angles[rotary]


class Mixer(ABC):
    output: Linear

    @abstractmethod
    def heads(self, x: Tensor, context: Context) -> Tensor:
        """What `output` takes, which is left to the caller so that it can add to the residual in one op."""
