"""Decides how many tokens to draft, from how often drafts are right and how busy the engine is."""

import math
from dataclasses import dataclass

from livepath.speculation.proposer import Drafting, Proposer

_HIGHEST_BAR = 0.9
_STEPS_BETWEEN_PROBES = 40  # at a bar of 1; so probes that fail cost at most one part in this many


@dataclass(frozen=True)
class Speculator:
    proposer: Proposer
    most_tokens: int
    context: int  # the drafter's
    # As shares of a one-token step, what it costs to verify one draft and to make it.
    row_cost: float
    draft_cost: float

    def wanted(self, drafting: Drafting, position: int, allowed: int, running: int) -> int:
        """As many drafts as are each likely enough to repay their cost, or now and then one to find out."""
        # One sequence leaves the processor waiting for memory. In a full batch a draft displaces a token.
        row_cost = self.row_cost * running / (1 + self.row_cost * (running - 1))
        bar = min(row_cost + self.draft_cost, _HIGHEST_BAR)
        chance = min(max(drafting.accepted / drafting.tried, 0.001), 0.999)
        worthwhile = int(math.log(bar) / math.log(chance)) or int(
            drafting.rest >= bar * _STEPS_BETWEEN_PROBES
        )
        wanted = min(worthwhile, self.most_tokens, allowed, self.context - 1 - position)
        return wanted if wanted > 0 and position + self.proposer.reach(wanted) < self.context else 0
