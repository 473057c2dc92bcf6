"""The one verifier. A draft is kept only where it equals the target's own sample, so output never changes.

A sample depends on the seed and the position alone. Plain decoding is the case of no drafts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from livepath.errors import GenerationError
from livepath.ops import Ops
from livepath.sampling.logprobs import TokenScore
from livepath.sampling.sampler import Sample, SamplingState


class Candidate(NamedTuple):
    sampling: SamplingState
    drafts: Sequence[int]


@dataclass
class Verdict:
    """The drafts that were right and then one more token, unless an error came first."""

    tokens: list[tuple[int, TokenScore | None]] = field(default_factory=list)
    error: Exception | None = None


_Trial = tuple[int, Candidate, Verdict]  # with the row of logits to sample


class Verification:
    """Each candidate has a row of `logits` for its newest token, and one for each draft."""

    def __init__(self, ops: Ops, logits: Tensor, candidates: Sequence[Candidate]) -> None:
        self._ops = ops
        self._logits = logits
        self._verdicts = [Verdict() for _ in candidates]
        rows = accumulate((1 + len(candidate.drafts) for candidate in candidates), initial=0)
        self._trials = list(zip(rows, candidates, self._verdicts, strict=False))
        self.first = self._sample(self._trials)  # each candidate's next token, whatever its drafts

    def verdicts(self) -> list[Verdict]:
        # Position by position, because penalties and grammars depend on the token before.
        trials = _judge(self._trials, self.first)
        while trials:
            trials = _judge(trials, self._sample(trials))
        return self._verdicts

    def _sample(self, trials: list[_Trial]) -> Sample:
        logits = self._logits
        if len(trials) < len(logits):
            logits = self._ops.take_rows(logits, [row for row, _, _ in trials])
        return Sample(self._ops, logits, [candidate.sampling for _, candidate, _ in trials])


def _judge(trials: list[_Trial], sample: Sample) -> list[_Trial]:
    """Gives each verdict its token, and returns the next trials of those whose draft was right."""
    following = []
    for (row, candidate, verdict), result in zip(trials, sample.results(), strict=True):
        if isinstance(result, GenerationError):
            verdict.error = result
            continue
        depth = len(verdict.tokens)
        verdict.tokens.append(result)
        candidate.sampling.accept(result[0])
        if depth < len(candidate.drafts) and result[0] == candidate.drafts[depth]:
            following.append((row + 1, candidate, verdict))
    return following
