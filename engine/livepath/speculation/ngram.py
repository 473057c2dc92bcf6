"""Prompt lookup decoding: finds the sequence's last n-gram earlier in it, and drafts what followed."""

from collections.abc import Sequence
from itertools import cycle, islice

from livepath.speculation.proposer import DraftInput, Proposer

_EVEN_ODDS_MATCH = 3  # after a match of this many tokens, the next is right about half the time


class NgramProposer(Proposer):
    def __init__(self, shortest: int, longest: int) -> None:
        self._shortest = shortest
        self._longest = longest

    def propose(self, batch: Sequence[DraftInput]) -> None:
        for progress in batch:
            if progress.wanted:
                drafting = progress.drafting
                drafting.text += "".join(map(chr, progress.token_ids[len(drafting.text) :]))
                drafting.tokens = self._continuation(drafting.text, progress.wanted, progress.threshold)

    def reach(self, wanted: int) -> int:
        return 0

    def _continuation(self, text: str, wanted: int, threshold: float) -> list[int]:
        matched, after = 0, len(text) - 1
        for length in range(self._shortest, min(self._longest, len(text) - 1) + 1):
            start = text.rfind(text[-length:], 0, after)
            if start < 0:
                break
            matched, after = length, start + length
        # A short match is often chance, so it earns a short draft, and none where drafts are costly.
        if matched < self._longest and matched / (matched + _EVEN_ODDS_MATCH) <= threshold:
            return []
        count = wanted if matched == self._longest else min(wanted, matched - self._shortest + 1)
        return list(islice(cycle(map(ord, text[after : after + count])), count))
