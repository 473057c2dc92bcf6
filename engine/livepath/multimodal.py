"""Audio as a part of a prompt."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class MultimodalItem:
    """One window, at positions `start` to `end`."""

    start: int
    end: int
    mel: NDArray[np.float32]

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.mel.data).digest()
