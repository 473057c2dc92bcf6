"""The expert cache's eviction policy. It handles no tensors and no files."""

import heapq
import math
from dataclasses import dataclass

_DECAY = 0.98  # of a score, with each step
_LOG_DECAY = math.log(_DECAY)


@dataclass(slots=True)
class _Use:
    key: int = -1
    score: float = 0.0
    step: int = 0  # when the score was set
    order: int = 0  # of the last use, among all uses

    def rank(self) -> tuple[float, int]:
        """Returns a sort key that stays valid as time passes, since all scores decay at the same rate."""
        return math.log(self.score) - self.step * _LOG_DECAY if self.score else -math.inf, self.order


class SlotPolicy:
    """Least frequently used (LFU) with decay, and least recently used among equals.

    Using a slot pins it until the step ends.
    """

    def __init__(self, slots: int) -> None:
        self._uses = [_Use() for _ in range(slots)]
        self._slots: dict[int, int] = {}
        self._pinned: dict[int, None] = {}  # oldest first
        self._step = self._order = 0
        # Each slot is in one of these two. A rank in the heap may be out of date, and is then too low.
        self._heap = [(use.rank(), slot) for slot, use in enumerate(self._uses)]
        self._set_aside: set[int] = set()

    def __contains__(self, key: int) -> bool:
        return key in self._slots

    @property
    def unpinned(self) -> int:
        return len(self._uses) - len(self._pinned)

    def hit(self, key: int) -> int | None:
        """Records a use of the key and returns its slot, or returns None if it has none."""
        if (slot := self._slots.get(key)) is not None:
            use = self._uses[slot]
            self._use(slot, use.score * _DECAY ** (self._step - use.step) + 1)
        return slot

    def admit(self, key: int) -> tuple[int, bool]:
        """Returns a slot for a new key, and whether another key was evicted. Some slot must be unpinned."""
        slot = self._lowest()
        use = self._uses[slot]
        was_taken = self._slots.pop(use.key, None) is not None
        use.key, self._slots[key] = key, slot
        self._use(slot, 1.0)
        return slot, was_taken

    def forget(self, key: int) -> None:
        """Frees a slot that was admitted in this step, and could not be filled."""
        self._uses[self._slots.pop(key)] = _Use()

    def release_newest(self, count: int) -> None:
        for _ in range(min(count, len(self._pinned))):
            if (slot := self._pinned.popitem()[0]) in self._set_aside:
                self._set_aside.remove(slot)
                heapq.heappush(self._heap, (self._uses[slot].rank(), slot))

    def end_step(self) -> None:
        self.release_newest(len(self._pinned))
        self._step += 1

    def _use(self, slot: int, score: float) -> None:
        self._order += 1
        use = self._uses[slot]
        use.score, use.step, use.order = score, self._step, self._order
        self._pinned[slot] = None

    def _lowest(self) -> int:
        while True:
            known, slot = heapq.heappop(self._heap)
            if slot not in self._pinned and (rank := self._uses[slot].rank()) != known:
                heapq.heappush(self._heap, (rank, slot))
                continue
            self._set_aside.add(slot)
            if slot not in self._pinned:
                return slot
