"""What a running sequence holds: blocks of the KV cache, blocks of the sliding layers and a recurrent state.

The scheduler chooses the sequences. This takes their memory from each pool together, finds their prefix hits,
and gives the memory back.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from livepath.cache import BlockPool, StateLease, StateManager, WindowManager, blocks_for, extend_hashes
from livepath.graph import StateSlots
from livepath.ops import BLOCK_TOKENS
from livepath.runtime.prompt_cache import PromptCache
from livepath.runtime.sequence import Sequence
from livepath.speculation import DraftState


class Demand(NamedTuple):
    """What a sequence needs from one pool of blocks in order to start."""

    pool: BlockPool
    fresh: int
    cached: list[int]
    held_by: Callable[[Sequence], list[int]]

    def fits(self) -> bool:
        return self.pool.fits(self.fresh, self.cached)

    def would_fit_beside(self, sequences: Iterable[Sequence]) -> bool:
        return len(set(self.cached).union(*map(self.held_by, sequences))) + self.fresh <= self.pool.capacity


class SequenceMemory:
    def __init__(
        self,
        pool: BlockPool,
        states: StateManager | None,
        windows: WindowManager | None,
        prompt_cache: PromptCache | None,
        caches_prefixes: bool,
        hash_overlap: int,
    ) -> None:
        self.pool = pool
        self.states = states  # only a model with recurrent layers has them
        self.windows = windows  # and only one with sliding layers has these; none has both
        self._prompt_cache = prompt_cache
        self._caches_prefixes = caches_prefixes
        self._hash_overlap = hash_overlap
        self._leases: dict[Sequence, StateLease] = {}

    @property
    def usage(self) -> float:
        """The share of blocks in use, in the fuller pool."""
        pools = [self.pool, self.windows.pool] if self.windows else [self.pool]
        return max(pool.in_use / pool.capacity for pool in pools)

    def demands(self, sequence: Sequence, reused: list[int]) -> list[Demand]:
        demands = [
            Demand(self.pool, blocks_for(sequence.length) - len(reused), reused, lambda each: each.blocks)
        ]
        if self.windows:
            fresh, cached = self.windows.demand(sequence.block_hashes[: len(reused)], sequence.length)
            demands.append(
                Demand(self.windows.pool, fresh, cached, lambda each: each.window.held if each.window else [])
            )
        return demands

    def reserve(self, sequence: Sequence, cached: list[int]) -> bool:
        """Gives a sequence its blocks and its state, or nothing."""
        hashes, reused = self.reusable_hashes(sequence), self.reusable_blocks(sequence, cached)
        demands = self.demands(sequence, cached[:reused])
        if not all(each.fits() for each in demands):
            return False
        seen = self._prompt_cache.stored_blocks(hashes, len(cached)) if self._prompt_cache else len(cached)
        if self.states:
            hold = self.states.hold(hashes[:reused], seen, len(sequence.token_ids))
            if hold is None:
                return False
            self._leases[sequence] = hold
        if self.windows:
            sequence.window = self.windows.hold(hashes[:reused], seen, len(sequence.token_ids))
        sequence.blocks = self.pool.acquire(demands[0].fresh, cached[:reused]) or []
        sequence.computed = reused * BLOCK_TOKENS
        if self._prompt_cache:
            self._prompt_cache.restore(sequence, hashes[:seen], self._leases.get(sequence))
        if self.windows and sequence.window:
            self.windows.cover_window(sequence.window, sequence.length)
        return True

    def extend(self, sequence: Sequence, ahead: int) -> bool:
        """Finds blocks for its tokens and `ahead` more, if there are enough to spare."""
        missing = blocks_for(sequence.length + ahead) - len(sequence.blocks)
        blocks = self.pool.acquire(missing) if missing > 0 else []
        sequence.blocks += blocks or []
        return blocks is not None

    def plan_states(
        self, sequence: Sequence, start: int, end: int, drafts: int, leave: int
    ) -> tuple[StateSlots | None, int]:
        """A step's slots of recurrent state, and how many of its drafts could be taken back."""
        if self.states is None:
            return None, drafts
        return self.states.plan(self._leases[sequence], start, end, drafts, leave)

    def complete(self, sequence: Sequence, start: int, kept: int, slots: StateSlots | None) -> None:
        """Ends a step that began at `start`, and offers the blocks that it filled to later prompts."""
        sequence.computed = kept
        if self._caches_prefixes and kept // BLOCK_TOKENS > start // BLOCK_TOKENS:
            hashes = self._hashes(sequence, kept)
            for index in range(start // BLOCK_TOKENS, len(hashes)):
                self.pool.publish(sequence.blocks[index], hashes[index])
                if self.windows and sequence.window:
                    self.windows.pool.publish(sequence.window.table[index], hashes[index])
        if self.windows and sequence.window:
            self.windows.slide(sequence.window, kept)
        if self.states and slots:
            self.states.complete(self._leases[sequence], kept, sequence.block_hashes)
            self.states.move_to(self._leases[sequence], slots.target)

    def save_progress(self, sequences: Iterable[Sequence]) -> None:
        if self._prompt_cache:
            self._prompt_cache.save_progress(sequences)

    def release(self, sequence: Sequence) -> None:
        if self._prompt_cache:
            self._prompt_cache.save_all(sequence)
        self.pool.release(sequence.blocks)
        if self.windows and sequence.window:
            self.windows.release(sequence.window)
        sequence.blocks, sequence.window, sequence.computed, sequence.drafting = [], None, 0, DraftState()
        if self.states:
            self.states.release(self._leases.pop(sequence))

    def reuses(self, sequence: Sequence) -> bool:
        return self._caches_prefixes and not sequence.scores_prompt

    def reusable_hashes(self, sequence: Sequence) -> list[bytes]:
        # The last token is always computed, because the next one is sampled from it.
        return self._hashes(sequence, len(sequence.token_ids) - 1) if self.reuses(sequence) else []

    def reusable_blocks(self, sequence: Sequence, cached: list[int]) -> int:
        """Cached blocks can be skipped only up to a saved recurrent state, or to a cached window."""
        if self.windows:
            return self.windows.resumable(
                sequence.block_hashes[: len(cached)], self.windows.pool.__contains__
            )
        return self.states.resumable(sequence.block_hashes[: len(cached)]) if self.states else len(cached)

    def _hashes(self, sequence: Sequence, tokens: int) -> list[bytes]:
        extend_hashes(
            sequence.block_hashes,
            sequence.token_ids,
            tokens,
            sequence.request.cache_salt,
            self._hash_overlap,
            sequence.request.prompt.media,
        )
        return sequence.block_hashes[: tokens // BLOCK_TOKENS]
