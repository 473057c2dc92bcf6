"""Audio as a part of a prompt."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Ear:
    """How a model hears: in windows of `frames` by `bins`, each `tokens` long in a prompt."""

    bins: int
    frames: int
    tokens: int
    token_id: int  # what holds those places


@dataclass(frozen=True, eq=False)
class Sound:
    """One window, at positions `start` to `end`."""

    start: int
    end: int
    mel: NDArray[np.float32]

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.mel.data).digest()
