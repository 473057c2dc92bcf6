"""Decides which tokens each step computes. It counts tokens and blocks, and sees no tensors."""

import itertools
import time
from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import NamedTuple

from livepath.cache import BlockPool, Hold, StateKeeper, blocks_for, extend_hashes
from livepath.config import EngineSettings
from livepath.graph import Slots
from livepath.ops import BLOCK_TOKENS
from livepath.runtime.sequence import Sequence


class Chunk(NamedTuple):
    """Positions `start` to `end` of a sequence: one new token, or a piece of a prompt."""

    sequence: Sequence
    start: int
    end: int
    slots: Slots | None = None

    @property
    def is_final(self) -> bool:
        return self.end == len(self.sequence.token_ids)


@dataclass
class SchedulerCounters:
    preemptions: int = 0
    prefix_queries: int = 0
    prefix_hits: int = 0


def _place(sequence: Sequence) -> tuple[int, int]:
    return sequence.priority, sequence.ticket


class Scheduler:
    """By priority, then first come, first served. When blocks run out, the last in line gives its own up."""

    def __init__(self, settings: EngineSettings, pool: BlockPool, states: StateKeeper | None = None) -> None:
        self._settings = settings
        self.pool = pool
        self.states = states  # only a model with recurrent layers has them
        self._holds: dict[Sequence, Hold] = {}
        self.waiting: list[Sequence] = []  # always in order
        self.running: list[Sequence] = []
        self.counters = SchedulerCounters()
        self._tickets = itertools.count()

    def add(self, sequence: Sequence) -> None:
        sequence.ticket = next(self._tickets)
        insort(self.waiting, sequence, key=_place)

    def remove(self, sequence: Sequence) -> None:
        index = bisect_left(self.waiting, _place(sequence), key=_place)
        if self.waiting[index : index + 1] == [sequence]:
            del self.waiting[index]
        elif sequence in self.running:
            self.running.remove(sequence)
            self.pool.release(sequence.blocks)
            sequence.blocks, sequence.computed = [], 0
            if self.states:
                self.states.release(self._holds.pop(sequence))

    def plan(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        budget = self._settings.max_num_batched_tokens
        self.running.sort(key=_place)
        while budget > 0:
            if len(chunks) == len(self.running) and not self._admit_next():
                break
            sequence = self.running[len(chunks)]
            if not self._grow(sequence):
                break
            end = min(len(sequence.token_ids), sequence.computed + budget)
            slots = self.states.plan(self._holds[sequence], sequence.computed, end) if self.states else None
            chunks.append(Chunk(sequence, sequence.computed, end, slots))
            budget -= end - sequence.computed
        return chunks

    def complete(self, chunk: Chunk) -> None:
        """Records that a chunk is in the cache, and offers the blocks it filled to later prompts."""
        sequence = chunk.sequence
        sequence.computed = chunk.end
        if self._settings.enable_prefix_caching:
            extend_hashes(sequence.block_hashes, sequence.token_ids, chunk.end, sequence.cache_salt)
            for index in range(chunk.start // BLOCK_TOKENS, chunk.end // BLOCK_TOKENS):
                self.pool.publish(sequence.blocks[index], sequence.block_hashes[index])
        if self.states:
            self.states.complete(self._holds[sequence], sequence.block_hashes)

    def _admit_next(self) -> bool:
        """Starts the first waiting sequence, if there is room for all the tokens it has."""
        if not self.waiting or len(self.running) >= self._settings.max_num_seqs:
            return False
        sequence = self.waiting[0]
        reuses = self._settings.enable_prefix_caching and not sequence.scores_prompt
        cached = self._cached_prefix(sequence) if reuses else []
        if not self._reserve(sequence, cached):
            return False
        self.running.append(self.waiting.pop(0))
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
            sequence.scheduled_at = time.monotonic()
            self.counters.prefix_queries += len(sequence.token_ids) if reuses else 0
            self.counters.prefix_hits += sequence.computed
        return True

    def _reserve(self, sequence: Sequence, cached: list[int]) -> bool:
        """Gives a sequence its blocks and its state, or nothing."""
        hashes = sequence.block_hashes[: len(cached)]
        reused = self.states.resumable(hashes) if self.states else len(cached)
        fresh = blocks_for(len(sequence.token_ids)) - reused
        if not self.pool.fits(fresh, cached[:reused]):
            return False
        if self.states:
            hold = self.states.hold(hashes[:reused], len(cached), len(sequence.token_ids))
            if hold is None:
                return False
            self._holds[sequence] = hold
        sequence.blocks = self.pool.acquire(fresh, cached[:reused]) or []
        sequence.computed = reused * BLOCK_TOKENS
        return True

    def _cached_prefix(self, sequence: Sequence) -> list[int]:
        # The last token is always computed, because the next one is sampled from it.
        reusable = len(sequence.token_ids) - 1
        extend_hashes(sequence.block_hashes, sequence.token_ids, reusable, sequence.cache_salt)
        return self.pool.cached_prefix(sequence.block_hashes[: reusable // BLOCK_TOKENS])

    def _grow(self, sequence: Sequence) -> bool:
        """Finds a block for the newest token. False if that preempted the sequence itself."""
        while missing := blocks_for(len(sequence.token_ids)) - len(sequence.blocks):
            if blocks := self.pool.acquire(missing):
                sequence.blocks += blocks
            elif self._preempt_last() is sequence:
                return False
        return True

    def _preempt_last(self) -> Sequence:
        sequence = self.running[-1]
        self.remove(sequence)
        insort(self.waiting, sequence, key=_place)
        self.counters.preemptions += 1
        return sequence
