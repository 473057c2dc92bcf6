"""Keeps one sequence's tokens within a grammar."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from livepath.errors import GenerationError

if TYPE_CHECKING:
    from llguidance import LLMatcher


class Constraint:
    def __init__(self, matcher: "LLMatcher") -> None:
        self._matcher = matcher

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)  # a failure shows in the next mask

    def allowed(self, vocab_size: int) -> NDArray[np.bool_]:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(mask, count=vocab_size, bitorder="little").view(np.bool_)
        if self._matcher.is_error() or not allowed.any():
            reason = self._matcher.get_error() or "no token fits"
            raise GenerationError(f"The output's grammar cannot go on: {reason:.300}")
        return allowed
