"""Decides how many tokens to draft, from how often drafts are right and how busy the engine is."""

import math
from dataclasses import dataclass

from livepath.speculation.proposer import DraftState, Proposer

_MAX_THRESHOLD = 0.9
_STEPS_BETWEEN_PROBES = 60  # at a threshold of 1; so probes that fail cost at most one part in this many


@dataclass(frozen=True)
class Speculator:
    """A proposer, and the costs from which the number of drafts is chosen."""

    proposer: Proposer
    max_drafts: int
    context: int  # the drafter's
    # As shares of a one-token step, what it costs to verify one draft and to make it.
    row_cost: float
    draft_cost: float
    max_running: float  # in a larger batch the proposer is not even called, so it must have no cache

    def threshold(self, running: int) -> float:
        """How likely a draft must be to repay its cost."""
        # One sequence leaves the processor waiting for memory. In a full batch a draft displaces a token.
        row_cost = self.row_cost * running / (1 + self.row_cost * (running - 1))
        return min(row_cost + self.draft_cost, _MAX_THRESHOLD)

    def wanted(self, drafting: DraftState, position: int, allowed: int, threshold: float) -> int:
        """How many drafts are likely to repay their cost. If none is, it sometimes probes with one."""
        chance = min(max(drafting.accepted / drafting.tried, 0.001), 0.999)
        worthwhile = int(math.log(threshold) / math.log(chance)) or int(
            drafting.rest >= threshold * _STEPS_BETWEEN_PROBES
        )
        wanted = min(worthwhile, self.max_drafts, allowed, self.context - 1 - position)
        return wanted if wanted > 0 and position + self.proposer.reach(wanted) < self.context else 0
