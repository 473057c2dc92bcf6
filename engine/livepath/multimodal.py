"""The part of a prompt that is not text."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class MultimodalItem:
    """One input of a model's encoder, such as a window of audio.

    It fills the prompt's positions from `start` up to `end`, which hold placeholder tokens.
    """

    start: int
    end: int
    features: NDArray[np.float32]

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.features.data).digest()

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end
