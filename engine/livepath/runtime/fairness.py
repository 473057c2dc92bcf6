"""The order in which requests get room in the batch, and which sequences give theirs up.

A `SequenceGroup` is the sequences of one client request: all the choices of all its prompts. Each one has a
`Claim` on a place in the batch and on cache blocks. Claims compare by priority, and then by how many of the
request's other sequences are running already. So every request's first sequence comes before any request's
second, and a waiting sequence may preempt those whose claims are weaker than its own.

Two rules keep priority from starving anyone. A request's priority does not apply to the last eighth of the
batch. And a request that has been overtaken for `PATIENCE` steps is promoted: its first sequence has the
strongest claim of all until it finishes. Only one request is promoted at a time.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from livepath.runtime.sequence import Sequence

PATIENCE = 32
_arrival = attrgetter("arrival")


class Claim(NamedTuple):
    """A sequence's right to a place in the batch and to cache blocks. A lower claim is stronger."""

    priority: float
    siblings: int


@dataclass(eq=False)
class SequenceGroup:
    """The sequences of one client request, which share their turns."""

    priority: int
    arrival: int
    turn: int  # its place in line, which it loses each time that one of its sequences is served
    waiting: list[Sequence] = field(default_factory=list)  # both lists are in the order of arrival
    running: list[Sequence] = field(default_factory=list)
    prefilling: Sequence | None = None  # a request's prompts are computed one after another
    overtaken: int = 0  # steps, since its last token, in which it got nothing and a later request started

    @property
    def shares_a_prompt(self) -> bool:
        """Whether its next sequence is another choice for a prompt that has been computed, and is running."""
        if self.prefilling or not (self.waiting and self.running):
            return False
        return self.waiting[0].prompt_ids is self.running[-1].prompt_ids


class GroupQueue:
    """The waiting and running sequences, by group."""

    def __init__(self, batch_size: int) -> None:
        self._places_by_priority = batch_size - batch_size // 8
        self._clock = itertools.count()
        self._promoted: SequenceGroup | None = None
        self.groups: dict[SequenceGroup, None] = {}  # in the order of arrival
        self.waiting: dict[Sequence, SequenceGroup] = {}
        self.running: dict[Sequence, SequenceGroup] = {}

    def add(self, sequences: Iterable[Sequence]) -> None:
        """They become one request, or one for each priority if theirs differ."""
        arrival = next(self._clock)
        by_priority: dict[int, SequenceGroup] = {}
        for sequence in sequences:
            if (group := by_priority.get(sequence.request.priority)) is None:
                group = by_priority[sequence.request.priority] = SequenceGroup(
                    sequence.request.priority, arrival, arrival
                )
                self.groups[group] = None
            sequence.arrival = next(self._clock)
            group.waiting.append(sequence)
            self.waiting[sequence] = group

    def start(self, sequence: Sequence) -> None:
        group = self.running[sequence] = self._take_out(sequence)
        insort(group.running, sequence, key=_arrival)
        group.prefilling = sequence

    def end_prefill(self, group: SequenceGroup) -> None:
        group.prefilling = None
        if group.waiting:
            group.turn = next(self._clock)

    def preempt(self, sequence: Sequence) -> None:
        group = self.waiting[sequence] = self._take_out(sequence)
        insort(group.waiting, sequence, key=_arrival)

    def remove(self, sequence: Sequence) -> None:
        if sequence not in self.waiting and sequence not in self.running:
            return
        group = self._take_out(sequence)
        group.turn = next(self._clock)
        if group is self._promoted:
            self._promoted = None
        if not (group.waiting or group.running):
            del self.groups[group]

    def next_claim(self, group: SequenceGroup) -> Claim:
        """The claim of the sequence that it is prefilling, or else of the next one that it would start."""
        return self._claim(group, len(group.running) - (group.prefilling is not None))

    def weakest(self) -> Sequence:
        """The running sequence that should be the first to give up its blocks."""
        return self._weakest_first()[0][1]

    def preemptible_for(self, group: SequenceGroup) -> list[Sequence]:
        """The running sequences that must make room for its next prompt, the weakest first."""
        own = self.next_claim(group)
        return [
            sequence
            for claim, sequence in self._weakest_first()
            if claim > own
            # A promotion makes up for being overtaken, and does not stop a request that was there before.
            and (own.priority > -math.inf or claim.siblings or sequence.arrival > group.arrival)
        ]

    def preemptible_for_blocks(
        self,
        group: SequenceGroup,
        weaker: list[Sequence],
        blocks: int,
        held_by: Callable[[Sequence], list[int]],
    ) -> list[Sequence]:
        """Those of the `weaker` sequences that must also give up their part of a cache of this many `blocks`.

        Among equals, that is only what one request holds beyond half of the cache. Dividing a full cache
        evenly would leave each request with its prompt, and with no room to generate from it.
        """
        within_half: set[Sequence] = set()
        for other in {self.running[sequence] for sequence in weaker}:
            held: set[int] = set()
            for sequence in other.running if other.priority <= self.next_claim(group).priority else ():
                held.update(held_by(sequence))
                if len(held) > blocks // 2:
                    break
                within_half.add(sequence)
        return [sequence for sequence in weaker if sequence not in within_half]

    def record_step(self, started: Collection[SequenceGroup], served: Collection[SequenceGroup]) -> None:
        """Counts who was overtaken by the requests that `started` a sequence, and promotes one if need be."""
        if not started:
            return
        most_urgent = min(group.priority for group in started)
        for group in self.groups:
            if group in served:
                continue
            if any(other.turn > group.turn and other.arrival != group.arrival for other in started):
                group.overtaken += 1
            # Among equals, the line's own order is enough.
            if self._promoted is None and group.overtaken >= PATIENCE and group.priority > most_urgent:
                self._promoted = group

    def _claim(self, group: SequenceGroup, siblings: int) -> Claim:
        if group is self._promoted and siblings == 0:
            return Claim(-math.inf, 0)
        return Claim(group.priority if siblings < self._places_by_priority else math.inf, siblings)

    def _weakest_first(self) -> list[tuple[Claim, Sequence]]:
        """Of equal claims, the later one has had less work done."""
        claims = [
            (self._claim(group, siblings), sequence)
            for group in set(self.running.values())
            for siblings, sequence in enumerate(group.running)
        ]
        return sorted(claims, key=lambda entry: (entry[0], entry[1].arrival), reverse=True)

    def _take_out(self, sequence: Sequence) -> SequenceGroup:
        if group := self.running.pop(sequence, None):
            sequences = group.running
        else:
            group = self.waiting.pop(sequence)
            sequences = group.waiting
        del sequences[bisect_left(sequences, sequence.arrival, key=_arrival)]
        if group.prefilling is sequence:
            group.prefilling = None
        return group
