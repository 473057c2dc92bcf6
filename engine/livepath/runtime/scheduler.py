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
from livepath.speculation import Drafting


class Chunk(NamedTuple):
    """Positions `start` to `end` of a sequence: one new token, or a piece of a prompt.

    Drafts follow the newest token, and are computed in the hope that they are the next ones.
    """

    sequence: Sequence
    start: int
    end: int
    is_final: bool
    drafts: list[int]
    slots: Slots | None

    @property
    def rows(self) -> int:
        return self.end - self.start + len(self.drafts)

    def slots_for(self, kept: int) -> Slots | None:
        """The one rollback: the slots as if the step had stopped after `kept` tokens.

        Keys and values need none, since later steps write over them.
        """
        if self.slots is None or kept == self.end + len(self.drafts):
            return self.slots
        source, _, saves = self.slots
        return Slots(source, saves[kept], {length: slot for length, slot in saves.items() if length < kept})


@dataclass
class SchedulerCounters:
    preemptions: int = 0
    prefix_queries: int = 0
    prefix_hits: int = 0


def _place(sequence: Sequence) -> tuple[int, int]:
    return sequence.priority, sequence.ticket


class Scheduler:
    """By priority, then first come, first served. When blocks run out, the last in line gives its own up."""

    def __init__(
        self,
        settings: EngineSettings,
        pool: BlockPool,
        states: StateKeeper | None = None,
        hash_overlap: int = 0,
    ) -> None:
        self._settings = settings
        self.pool = pool
        self.states = states  # only a model with recurrent layers has them
        self._hash_overlap = hash_overlap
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
            sequence.blocks, sequence.computed, sequence.drafting = [], 0, Drafting()
            if self.states:
                self.states.release(self._holds.pop(sequence))

    def plan(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        budget = self._settings.max_num_batched_tokens
        self.running.sort(key=_place)
        for index in itertools.count():
            if budget <= 0 or (index == len(self.running) and not self._admit_next()):
                break
            sequence = self.running[index]
            if sequence.computed == sequence.length:  # a step in flight will end it
                continue
            if not self._grow(sequence):
                break
            chunks.append(self._chunk(sequence, budget))
            budget -= chunks[-1].rows
        return chunks

    def complete(self, chunk: Chunk, kept: int) -> None:
        """Records that `kept` tokens are in the cache, and offers the blocks they filled to later prompts."""
        sequence = chunk.sequence
        sequence.computed = kept
        if self._settings.enable_prefix_caching and kept // BLOCK_TOKENS > chunk.start // BLOCK_TOKENS:
            hashes = self._hashes(sequence, kept)
            for index in range(chunk.start // BLOCK_TOKENS, len(hashes)):
                self.pool.publish(sequence.blocks[index], hashes[index])
        if self.states and (slots := chunk.slots_for(kept)):
            self.states.complete(self._holds[sequence], kept, sequence.block_hashes)
            self.states.move_to(self._holds[sequence], slots.target)

    def draft_allowance(self, sequence: Sequence) -> int:
        """The most drafts that it could use, and that leave the others a token each."""
        share = self._settings.max_num_batched_tokens // len(self.running)
        return min(share, sequence.max_tokens - sequence.generated) - 1

    def extend(self, sequence: Sequence, ahead: int) -> bool:
        """Finds blocks for its tokens and `ahead` more, if there are enough to spare."""
        missing = blocks_for(sequence.length + ahead) - len(sequence.blocks)
        blocks = self.pool.acquire(missing) if missing > 0 else []
        sequence.blocks += blocks or []
        return blocks is not None

    def _chunk(self, sequence: Sequence, budget: int) -> Chunk:
        start, end = sequence.computed, min(sequence.length, sequence.computed + budget)
        drafts, slots = sequence.drafting.tokens[: budget - (end - start)], None
        if self.states:
            leave = 1 if self.waiting else 0  # the next sequence's own slot comes before any copy
            slots, count = self.states.plan(self._holds[sequence], start, end, len(drafts), leave)
            drafts = drafts[:count]
        return Chunk(sequence, start, end, end == sequence.length, drafts, slots)

    def _hashes(self, sequence: Sequence, tokens: int) -> list[bytes]:
        extend_hashes(
            sequence.block_hashes,
            sequence.token_ids,
            tokens,
            sequence.cache_salt,
            self._hash_overlap,
            sequence.sounds,
        )
        return sequence.block_hashes[: tokens // BLOCK_TOKENS]

    def _admit_next(self) -> bool:
        """Starts the first waiting sequence, if there is room for all the tokens it has."""
        if not self.waiting or len(self.running) >= self._settings.max_num_seqs:
            return False
        sequence = self.waiting[0]
        if sequence.awaited is not None:  # it was preempted just now, and its prefix has no hash yet
            return False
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
        return self.pool.cached_prefix(self._hashes(sequence, len(sequence.token_ids) - 1))

    def _grow(self, sequence: Sequence) -> bool:
        """Finds a block for the newest token. False if that preempted the sequence itself."""
        while not self.extend(sequence, 0):
            if self._preempt_last() is sequence:
                return False
        return True

    def _preempt_last(self) -> Sequence:
        sequence = self.running[-1]
        self.remove(sequence)
        insort(self.waiting, sequence, key=_place)
        self.counters.preemptions += 1
        return sequence
