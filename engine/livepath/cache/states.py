"""Which slots hold recurrent states: one for each running sequence, and copies saved for later prompts.

A state cannot be cut back as keys and values can, so a prompt resumes only where a copy was saved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from livepath.cache.pool import BlockPool
from livepath.graph import StateSlots
from livepath.ops import BLOCK_TOKENS, NO_SLOT


@dataclass
class StateLease:
    """The slots that one running sequence holds."""

    own: int
    source: int  # where its state is now: in `own`, in a saved copy, or nowhere yet
    known: int  # how many tokens it had when it started
    marks: set[int]  # the lengths, among those, at which to save a copy
    saves: dict[int, int] = field(default_factory=dict)  # the copies that the step in flight is making
    latest: bytes | None = None  # names the one copy kept from its own output


class StateManager:
    """Allocates the slots of recurrent state, and chooses where to save copies for prefix caching."""

    def __init__(self, slots: int, saves_copies: bool) -> None:
        self.pool = BlockPool(slots)
        self._saves_copies = saves_copies

    def resumable(self, hashes: Sequence[bytes]) -> int:
        """How many of these blocks the deepest saved state covers."""
        return next((count for count in range(len(hashes), 0, -1) if self._saved([hashes[count - 1]])), 0)

    def hold(self, resumed: Sequence[bytes], shared: int, length: int) -> StateLease | None:
        """Slots for a sequence whose first `shared` blocks were seen before. None if there is no room."""
        slots = self.pool.acquire(1, self._saved(resumed))
        if slots is None:
            return None
        wanted = (count for count in _likely_branches(shared, length) if count > len(resumed))
        marks = {count * BLOCK_TOKENS for count in islice(wanted, max(3, self.pool.capacity // 4))}
        return StateLease(slots[-1], slots[0] if resumed else NO_SLOT, length, marks)

    def resume_from_own(self, hold: StateLease, digest: bytes) -> None:
        """Its own slot has been given the state after a block. If there is a spare, others may use it too."""
        self.move_to(hold, hold.own)
        if not self._saved([digest]) and (spare := self.pool.acquire(1)):
            self.pool.publish(hold.own, digest)
            hold.own = spare[0]

    def plan(self, hold: StateLease, start: int, end: int, drafts: int, leave: int) -> tuple[StateSlots, int]:
        """A step's slots, and how many drafts after `end` it could take back.

        Copies are made only while that leaves `leave` slots for others.
        """

        def save(length: int) -> bool:
            if length not in hold.saves and self.pool.fits(1 + leave, ()) and (spare := self.pool.acquire(1)):
                hold.saves[length] = spare[0]
            return length in hold.saves

        drafts = len(list(takewhile(save, range(end, end + drafts))))
        end += drafts
        for length in range(end - end % BLOCK_TOKENS, start, -BLOCK_TOKENS) if self._saves_copies else ():
            if length in hold.marks or length >= hold.known:
                save(length)
        return StateSlots(hold.source, hold.own, hold.saves), drafts

    def complete(self, hold: StateLease, kept: int, hashes: Sequence[bytes]) -> None:
        """Offers later prompts the copies that were made of the first `kept` tokens."""
        for length, slot in sorted(hold.saves.items()):
            count, within = divmod(length, BLOCK_TOKENS)
            if within or length > kept or count > len(hashes):
                continue
            if self.pool.publish(slot, hashes[count - 1]) and length > hold.known:
                if hold.latest is not None:
                    self.pool.forget(hold.latest)
                hold.latest = hashes[count - 1]

    def move_to(self, hold: StateLease, slot: int) -> None:
        """Ends a step. The sequence goes on from `slot`, and lets go of its other copies."""
        copies = [hold.source, *(copy for _, copy in sorted(hold.saves.items(), reverse=True))]
        self.pool.release([copy for copy in copies if copy not in (slot, hold.own, NO_SLOT)])
        hold.source, hold.saves = slot, {}

    def release(self, hold: StateLease) -> None:
        self.move_to(hold, hold.own)
        self.pool.release([hold.own])

    def _saved(self, hashes: Sequence[bytes]) -> list[int]:
        return self.pool.cached_prefix(hashes[-1:])


def _likely_branches(shared: int, length: int) -> Iterator[int]:
    """Counts of blocks after which a later prompt may differ from this one, the likeliest first.

    That is where this one left an earlier prompt, and then at doubling distances from either end.
    """
    last = (length - 1) // BLOCK_TOKENS
    yield from (shared, last)
    for power in range(last.bit_length()):
        yield from (last - 2**power, 2**power)
