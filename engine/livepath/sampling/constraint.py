"""Constrained decoding: masks the tokens that a grammar, or another set of rules, forbids."""

import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from livepath.errors import GrammarError

if TYPE_CHECKING:
    from llguidance import LLMatcher


class TokenFilter(ABC):
    """Follows one sequence's tokens, and says which may come next."""

    @abstractmethod
    def accept(self, token: int) -> None: ...

    @abstractmethod
    def allowed(self, logits: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which tokens may come next."""


class GrammarFilter(TokenFilter):
    def __init__(self, matcher: "LLMatcher", max_seconds: float) -> None:
        self._max_seconds = max_seconds
        self._matcher = matcher

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)  # a failure shows in the next mask

    def allowed(self, logits: NDArray[np.float32]) -> NDArray[np.bool_]:
        started = time.thread_time()
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if time.thread_time() - started > self._max_seconds:  # every other sequence waits meanwhile
            raise GrammarError("one token took longer than --max-grammar-seconds")
        allowed = np.unpackbits(mask, count=len(logits), bitorder="little").view(np.bool_)
        if self._matcher.is_error() or not allowed.any():
            raise GrammarError(self._matcher.get_error() or "no token fits")
        return allowed
