"""Log-probabilities of the model's raw output, before temperature, penalties or bias."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from livepath.errors import GenerationError

# Stands for the logarithm of zero, which JSON cannot carry. vLLM uses the same value.
_IMPOSSIBLE = -9999.0


@dataclass(frozen=True)
class TokenScore:
    logprob: float
    rank: int
    top: list[tuple[int, float]]  # the likeliest tokens, in order


def score_token(logits: NDArray[np.float32], token: int, alternatives: int) -> TokenScore:
    peak = logits.max()
    if not np.isfinite(peak):
        raise GenerationError("The model produced logits that are not finite.")
    shifted = logits - peak
    logprobs = np.maximum(shifted - np.log(np.exp(shifted).sum()), _IMPOSSIBLE)
    count = len(logits) if alternatives < 0 else min(alternatives, len(logits))
    top: list[tuple[int, float]] = []
    if count:
        # Ties go to the lower id, as they do in greedy sampling.
        contenders = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
        best = contenders[np.argsort(-logits[contenders], kind="stable")[:count]]
        top = list(zip(best.tolist(), logprobs[best].tolist(), strict=True))
    return TokenScore(float(logprobs[token]), int(np.count_nonzero(logits > logits[token])) + 1, top)
