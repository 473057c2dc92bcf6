"""The one verifier. A draft is kept only where it equals the target's own sample, so output never changes.

A sample depends on the seed and the position alone. Plain decoding is the case of no drafts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from livepath.errors import GenerationError
from livepath.ops import Ops
from livepath.sampling.logprobs import TokenScore
from livepath.sampling.sampler import SamplingState, sample


class Candidate(NamedTuple):
    sampling: SamplingState
    drafts: Sequence[int]


@dataclass
class Verdict:
    """The drafts that were right and then one more token, unless an error came first."""

    tokens: list[tuple[int, TokenScore | None]] = field(default_factory=list)
    error: Exception | None = None


def verify(ops: Ops, logits: Tensor, candidates: Sequence[Candidate]) -> list[Verdict]:
    """Each candidate has a row of `logits` for its newest token, and one for each draft."""
    verdicts = [Verdict() for _ in candidates]
    alive, row = [], 0
    for candidate, verdict in zip(candidates, verdicts, strict=True):
        alive.append((row, candidate, verdict))
        row += 1 + len(candidate.drafts)
    # Position by position, because penalties and grammars depend on the token before.
    while alive:
        rows = logits if len(alive) == len(logits) else ops.take_rows(logits, [row for row, _, _ in alive])
        results = sample(ops, rows, [candidate.sampling for _, candidate, _ in alive])
        tried, alive = alive, []
        for (row, candidate, verdict), result in zip(tried, results, strict=True):
            if isinstance(result, GenerationError):
                verdict.error = result
                continue
            depth = len(verdict.tokens)
            verdict.tokens.append(result)
            candidate.sampling.accept(result[0])
            if depth < len(candidate.drafts) and result[0] == candidate.drafts[depth]:
                alive.append((row + 1, candidate, verdict))
    return verdicts
