"""Divides the memory that the weights leave between the KV cache and recurrent states, and allocates it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from livepath.cache import BlockCounts, BlockSizes, size_cache, size_states
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.ops import CacheLayout, Caches, Ops, StateShape
from livepath.speculation import SpeculationPlan


@dataclass(frozen=True)
class CacheSizes:
    blocks: BlockCounts
    slots: int
    max_model_len: int


class CacheAllocator:
    """Sizes the caches of a model and its draft model together, since they share block and slot numbers."""

    def __init__(
        self,
        ops: Ops,
        cache: CacheLayout,
        state: StateShape | None,
        plan: SpeculationPlan | None,
        longest_image: int,
    ) -> None:
        self._ops, self._cache, self._state = ops, cache, state
        own = BlockSizes.of(ops, cache)
        # A drafter may lag far behind, so even its sliding layers keep every position.
        drafter = BlockSizes.of(ops, plan.cache).total if plan and plan.cache else 0
        self.block_sizes = own._replace(full=own.full + drafter, longest_image=longest_image)
        self._draft_slot_bytes = ops.state_slot_bytes(plan.state) if plan and plan.state else 0
        self.slot_bytes = (ops.state_slot_bytes(state) if state else 0) + self._draft_slot_bytes

    def choose_sizes(self, settings: EngineSettings, context: int) -> CacheSizes:
        on_device = self._ops.device_memory_left()
        slots = size_states(settings, self.slot_bytes, on_device) if self._state else 0
        if on_device:  # a recurrent drafter also has a spare state for each sequence
            on_device -= min(slots, settings.max_num_seqs) * self._draft_slot_bytes
        state_bytes = slots * self.slot_bytes
        blocks, max_model_len = size_cache(settings, self.block_sizes, context, state_bytes, on_device)
        return CacheSizes(blocks, slots, max_model_len)

    def allocate(self, sizes: CacheSizes) -> Caches:
        with _explaining_failure(
            "recurrent states", sizes.slots * self.slot_bytes, "--state-cache-memory-bytes"
        ):
            recurrent = self._ops.states(self._state, sizes.slots) if self._state else []
        with self.explaining_allocation_failure(sizes):
            return replace(self._ops.caches(self._cache, *sizes.blocks), recurrent=recurrent)

    @contextmanager
    def explaining_allocation_failure(self, sizes: CacheSizes) -> Iterator[None]:
        (full, sliding), each = sizes.blocks, self.block_sizes
        size = full * each.full + (sliding or full) * each.sliding
        with _explaining_failure("a KV cache", size, "--kv-cache-memory-bytes"):
            yield


@contextmanager
def _explaining_failure(what: str, size: int, flag: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        raise SettingsError(f"There is no room for {what} of {size:,} bytes. Lower {flag}.") from error
