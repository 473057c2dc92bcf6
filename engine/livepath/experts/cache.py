"""Brings the experts that a layer's tokens chose into slots, reading those that are not there."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from livepath.checkpoint import FileRange
from livepath.config import EngineSettings
from livepath.experts.counters import ExpertCounters
from livepath.experts.policy import SlotPolicy
from livepath.experts.reading import ExpertReader
from livepath.graph import StepListener
from livepath.ops import NO_SLOT, ExpertSlots, ExpertSpecs


@dataclass(frozen=True)
class LayerExperts:
    """Where one layer's experts are on disk."""

    first_key: int  # experts are numbered through the whole model
    specs: ExpertSpecs
    ranges: Sequence[Sequence[FileRange]]  # of each expert's gate, up and down
    chosen: int  # how many experts each token uses


@dataclass(frozen=True)
class SlotPool:
    """Slots of one size, shared by the layers whose experts have the same shape and type."""

    slots: ExpertSlots
    policy: SlotPolicy
    holds_all: bool


class ExpertCache(StepListener):
    def __init__(
        self, pools: Mapping[ExpertSpecs, SlotPool], reader: ExpertReader, settings: EngineSettings
    ) -> None:
        self.pools = pools
        self.counters = ExpertCounters()
        self._reader = reader
        self._steps_between_reports = settings.expert_log_steps
        self._prefetching: list[int] = []  # keys being read for the layer that comes next
        weakref.finalize(self, self.counters.report)  # also runs at exit

    def end_step(self) -> None:
        self._prefetching = []
        self._reader.drop_all()
        for pool in self.pools.values():
            pool.policy.end_step()
        self.counters.steps += 1
        if self._steps_between_reports and self.counters.steps % self._steps_between_reports == 0:
            self.counters.report()

    def find(
        self, layer: LayerExperts, pool: SlotPool, experts: Iterable[int], slots: NDArray[np.int32]
    ) -> list[int]:
        """Writes the slots of the cached experts into `slots`.

        Starts reading the others, and returns them.
        """
        slots.fill(NO_SLOT)
        missing = []
        for expert in experts:
            if (slot := pool.policy.hit(layer.first_key + expert)) is None:
                missing.append(expert)
            else:
                slots[expert] = slot
                self.counters.hits += 1
        self.counters.misses += len(missing)
        prefetching, self._prefetching = self._prefetching, []
        self._reader.drop([key for key in prefetching if key - layer.first_key not in missing])
        for expert in missing:
            if layer.first_key + expert in prefetching:
                self.counters.advised_used += 1
            else:
                self._reader.request(layer.first_key + expert, layer.ranges[expert])
        return missing

    def prefetch(self, layer: LayerExperts, experts: Iterable[int]) -> None:
        """Starts reading the first few experts that are not cached.

        They take no slot until they are chosen.
        """
        policy = self.pools[layer.specs].policy
        # Buffers stay free for the experts that were not guessed, which may be needed first.
        for expert in islice(
            (each for each in experts if layer.first_key + each not in policy), self._reader.buffers // 2
        ):
            self._prefetching.append(layer.first_key + expert)
            self._reader.request(layer.first_key + expert, layer.ranges[expert])
            self.counters.advised += 1

    def fill(
        self, layer: LayerExperts, missing: list[int], slots: NDArray[np.int32], multiply: Callable[[], None]
    ) -> None:
        """Loads the missing experts into slots, while overlapping reads with computation.

        Whenever it would have to wait, it calls `multiply` to run the experts that are in `slots` so far. The
        caller runs those that arrive last.
        """
        policy = self.pools[layer.specs].policy

        def finish() -> None:
            if slots.max() != NO_SLOT:
                multiply()
                slots.fill(NO_SLOT)

        while missing:
            if not policy.unpinned:
                finish()
                # Older pins stay: releasing them all would leave the next step nothing of its first layers.
                policy.release_newest(layer.chosen)
                self.counters.exhausted += 1
            group, missing = missing[: policy.unpinned], missing[policy.unpinned :]
            self._fill_group(layer, group, slots, finish)

    def _fill_group(
        self, layer: LayerExperts, group: list[int], slots: NDArray[np.int32], finish: Callable[[], None]
    ) -> None:
        pool, unfilled = self.pools[layer.specs], {}
        try:
            for expert in group:
                unfilled[layer.first_key + expert], has_evicted = pool.policy.admit(layer.first_key + expert)
                self.counters.evictions += has_evicted
            while unfilled:
                if not (keys := self._reader.completed(unfilled)):
                    finish()
                    self._reader.wait_for_one(unfilled)
                    continue
                pool.slots.fill({unfilled[key]: self._reader.matrices(key) for key in keys})
                self._reader.drop(keys)
                for key in keys:
                    slots[expert := key - layer.first_key] = unfilled.pop(key)
                    self.counters.fills += 1
                    self.counters.read_bytes += sum(source.size for source in layer.ranges[expert])
        finally:
            for key in unfilled:  # or the next hit would find part of one expert and part of another
                pool.policy.forget(key)
