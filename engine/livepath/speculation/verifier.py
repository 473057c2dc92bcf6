"""Verifies the drafts of speculative decoding.

The target samples each drafted position just as plain decoding would, since a sample depends only on the
logits, the seed and the position. A draft is accepted if it equals that sample, and the first mismatch ends
the step. So speculation never changes the output. Plain decoding is the case with no drafts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from livepath.errors import GenerationError
from livepath.ops import Ops
from livepath.sampling.logprobs import TokenScore
from livepath.sampling.sampler import PendingSamples, SamplingState


class Candidate(NamedTuple):
    sampling_state: SamplingState
    drafts: Sequence[int]


@dataclass
class Verdict:
    """The accepted drafts and then one more token, unless an error came first."""

    tokens: list[tuple[int, TokenScore | None]] = field(default_factory=list)
    error: Exception | None = None


_Position = tuple[int, Candidate, Verdict]  # with the row of logits to sample


class Verification:
    """Samples one step. Each candidate has a row of `logits` for its newest token, and one for each draft."""

    def __init__(self, ops: Ops, logits: Tensor, candidates: Sequence[Candidate]) -> None:
        self._ops = ops
        self._logits = logits
        self._verdicts = [Verdict() for _ in candidates]
        rows = accumulate((1 + len(candidate.drafts) for candidate in candidates), initial=0)
        self._positions = list(zip(rows, candidates, self._verdicts, strict=False))
        self.first = self._sample(self._positions)  # each candidate's next token, whatever its drafts

    def verdicts(self) -> list[Verdict]:
        # Position by position, because penalties and grammars depend on the token before.
        positions = _verify(self._positions, self.first)
        while positions:
            positions = _verify(positions, self._sample(positions))
        return self._verdicts

    def _sample(self, positions: list[_Position]) -> PendingSamples:
        logits = self._logits
        if len(positions) < len(logits):
            logits = self._ops.take_rows(logits, [row for row, _, _ in positions])
        return PendingSamples(self._ops, logits, [candidate.sampling_state for _, candidate, _ in positions])


def _verify(positions: list[_Position], sample: PendingSamples) -> list[_Position]:
    """Adds a token to each verdict, and returns the next position of those whose draft was accepted."""
    following = []
    for (row, candidate, verdict), result in zip(positions, sample.results(), strict=True):
        if isinstance(result, GenerationError):
            verdict.error = result
            continue
        depth = len(verdict.tokens)
        verdict.tokens.append(result)
        candidate.sampling_state.accept(result[0])
        if depth < len(candidate.drafts) and result[0] == candidate.drafts[depth]:
            following.append((row + 1, candidate, verdict))
    return following
