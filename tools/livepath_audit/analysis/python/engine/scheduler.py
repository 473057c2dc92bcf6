"""Running the partitions in rounds, and running again only those whose input has changed.

Time advances in rounds, as in Valiant's bulk-synchronous model. In a round, each partition takes the messages
that were sent to it in the round before, in a fixed order, and runs to a local fixed point. The scheduler
logs what each partition received, and a hash of what it sent.

After an edit, only the *dirty* partitions start. They read their input from the log. While one sends what it
sent last time, its receivers stay asleep. As soon as it sends anything else, or fails to, the receiver is
woken: it is replayed from its own log up to that round, and then runs on with the new message. By induction
over the rounds, every partition gets exactly the input of a run from scratch. That holds for deletions as for
additions, and does not need the analysis to be monotone.
"""

from __future__ import annotations

import heapq
import marshal
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from livepath_audit.analysis.python.engine.partition import Partition

_EMPTY_LOG = marshal.dumps(({}, {}))


@dataclass(slots=True)
class _Awake:
    # None for a partition that no longer exists, whose messages must be taken back.
    partition: Partition | None
    # By time and then by the other partition: the batches to receive, and the hashes of those sent.
    received: dict[int, dict[int, bytes]]
    sent: dict[int, dict[int, int]]


class Scheduler:
    def __init__(self, logs: Mapping[int, bytes], start: Callable[[int], Partition | None]) -> None:
        """`logs` are those of the last run, and `start` makes a partition. Both go by the id of its home."""
        self._logs, self._start = logs, start
        self._awake: dict[int, _Awake] = {}
        self._agenda: dict[int, set[int]] = {}
        self._times: list[int] = []

    def run(self, dirty: Iterable[int]) -> list[tuple[Partition, bytes]]:
        """Run to the end. Returns the partitions that ran, with their new logs."""
        for home in dirty:
            self._wake(home, 0)
        while self._times:
            time = heapq.heappop(self._times)
            for home in self._agenda.pop(time):
                self._step(home, time)
        ran = self._awake.values()
        return [(each.partition, marshal.dumps((each.received, each.sent))) for each in ran if each.partition]

    def _schedule(self, home: int, time: int) -> None:
        if time not in self._agenda:
            self._agenda[time] = set()
            heapq.heappush(self._times, time)
        self._agenda[time].add(home)

    def _wake(self, home: int, now: int) -> _Awake:
        """Start a partition, and replay it up to a time. Until then, all that it sends is known already."""
        received, sent = marshal.loads(self._logs.get(home, _EMPTY_LOG))
        awake = self._awake[home] = _Awake(partition := self._start(home), received, sent)
        past = sorted((time for time in received if time < now), reverse=True)
        while partition and (time := min([now, *past[-1:], *partition.timers])) < now:
            if past and past[-1] == time:
                past.pop()
            partition.step(time, sorted(received.get(time, {}).items()))
            partition.outbox.clear()
        for time in {*received, *sent, *(partition.timers if partition else ())}:
            if time >= now:
                self._schedule(home, time)
        return awake

    def _step(self, home: int, time: int) -> None:
        awake = self._awake[home]
        before, hashes = awake.sent.pop(time, {}), {}
        if partition := awake.partition:
            partition.step(time, sorted(awake.received.get(time, {}).items()))
            for receiver, messages in partition.outbox.items():
                # Sorted, so that an edit which only changes the order of the work changes no batch.
                messages.sort()
                hashes[receiver] = hash(numbers := tuple(chain.from_iterable(messages)))
                if before.pop(receiver, None) != hashes[receiver]:
                    self._inbox(receiver, time + 1)[home] = array("q", numbers).tobytes()
            partition.outbox.clear()
            if partition.timers:
                self._schedule(home, min(partition.timers))
        for receiver in before:
            del self._inbox(receiver, time + 1)[home]
        if hashes:
            awake.sent[time] = hashes

    def _inbox(self, home: int, time: int) -> dict[int, bytes]:
        awake = self._awake.get(home) or self._wake(home, time)
        self._schedule(home, time)
        return awake.received.setdefault(time, {})
