"""How many blocks the KV cache gets, and the longest sequence that it can therefore hold."""

import logging
from bisect import bisect_left
from typing import NamedTuple, Self

from livepath.cache.pool import blocks_for
from livepath.cache.windows import window_span
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.machine import available_memory, memory_left_of_share
from livepath.ops import BLOCK_TOKENS, CacheLayout, Ops

_log = logging.getLogger(__name__)
_MAX_BLOCKS = 1 << 26
_SLOTS_PER_SEQUENCE = 8


class BlockSizes(NamedTuple):
    """The bytes of one block in the full layers, and in those that slide a `window`."""

    full: int
    sliding: int = 0
    window: int | None = None
    longest_image: int = 0  # in tokens, which a step must hold in those layers beside the window before them

    @classmethod
    def of(cls, ops: Ops, layout: CacheLayout) -> Self:
        sliding = ops.cache_block_bytes(layout.sliding) if layout.sliding else 0
        return cls(ops.cache_block_bytes(layout.full), sliding, layout.window)

    @property
    def total(self) -> int:
        return self.full + self.sliding


class BlockCounts(NamedTuple):
    full: int
    sliding: int | None = None  # None if the sliding layers keep every position, in the same blocks


def wanted_context(settings: EngineSettings, trained_context: int, note: str | None = None) -> int:
    """`note` says why the context is shorter than the model's config states, if it is."""
    wanted = settings.max_model_len
    if wanted is None or wanted == -1:
        if note:
            _log.warning("The context is limited to %d tokens. %s", trained_context, note)
        return trained_context
    if wanted > trained_context:
        limit = f"--max-model-len {wanted} is more than the model's own limit of {trained_context}."
        raise SettingsError(f"{limit} {note}" if note else limit)
    return wanted


def size_states(settings: EngineSettings, slot_bytes: int, on_device: int | None = None) -> int:
    """The number of recurrent states: one for each running sequence, and the rest for saved copies."""
    share = settings.gpu_memory_utilization
    if (budget := settings.state_cache_memory_bytes) is None:
        budget = (
            available_memory(settings.memory_share) // 8
            if share is None
            else memory_left_of_share(share) // 3
        )
        if on_device is not None:
            budget = on_device // 3
        return max(1, min(budget // slot_bytes, _SLOTS_PER_SEQUENCE * max(settings.max_num_seqs, 32)))
    if budget < slot_bytes:
        raise SettingsError(
            f"One recurrent state takes more than {budget:,} bytes. "
            f"Set --state-cache-memory-bytes to at least {slot_bytes}."
        )
    return min(budget // slot_bytes, _MAX_BLOCKS)


def divide_budget(settings: EngineSettings, budget: int, sizes: BlockSizes, context: int) -> BlockCounts:
    """Divides the KV cache between the full layers and the sliding ones.

    Short sequences need as many blocks of one kind as of the other, and long ones few of the sliding kind.
    So those get at most half of the budget, which is within a factor of two of the best for any lengths.
    """
    even, whole = min(budget // sizes.total, _MAX_BLOCKS), blocks_for(context)
    if sizes.window is None or sizes.window >= context:
        return BlockCounts(even)
    span = window_span(sizes.window + sizes.longest_image)
    if even < span:
        return BlockCounts(even, even)
    if sizes.full == 0:  # such blocks take no memory, and only carry the hashes of prefixes
        return BlockCounts(min(max(even, whole * -(-even // span)), _MAX_BLOCKS), even)
    for_windows = budget // 2
    if settings.max_model_len == context:
        for_windows = min(for_windows, budget - whole * sizes.full)
    sliding = max(span, min(even, for_windows // sizes.sliding))
    return BlockCounts(min((budget - sliding * sizes.sliding) // sizes.full, _MAX_BLOCKS), sliding)


def context_bytes(settings: EngineSettings, sizes: BlockSizes, context: int) -> int:
    """The size of a KV cache that holds one whole context."""
    whole = blocks_for(context)
    budgets = range(whole * sizes.total)
    return bisect_left(budgets, whole, key=lambda each: divide_budget(settings, each, sizes, context).full)


def size_cache(
    settings: EngineSettings,
    sizes: BlockSizes,
    context: int,
    state_bytes: int = 0,
    on_device: int | None = None,
) -> tuple[BlockCounts, int]:
    """The numbers of blocks, and `context` or as much as they hold. `on_device` is free GPU memory."""
    share, ranks = settings.gpu_memory_utilization, settings.ranks_per_node
    budget = settings.kv_cache_memory_bytes or (
        available_memory(settings.memory_share) // 4 // ranks
        if share is None
        else max(0, memory_left_of_share(share / ranks) - state_bytes)
    )
    if on_device is not None:
        share, budget = (
            settings.gpu_memory_fraction,
            settings.kv_cache_memory_bytes or max(0, on_device - state_bytes),
        )
    blocks = divide_budget(settings, budget, sizes, context)
    fits = blocks.full * BLOCK_TOKENS
    if fits >= context:
        return blocks, context
    holds = f"The KV cache of {budget:,} bytes holds {fits} tokens"
    if share is not None and settings.kv_cache_memory_bytes is None:
        holds = f"--gpu-memory-utilization {share} leaves a KV cache of {fits} tokens"
    if fits == 0:
        raise SettingsError(f"{holds}. Set --kv-cache-memory-bytes to at least {sizes.total}.")
    needed = context_bytes(settings, sizes, context)
    if settings.max_model_len == context:
        raise SettingsError(
            f"{holds}, fewer than --max-model-len {context}. "
            f"Lower that, or set --kv-cache-memory-bytes to {needed}."
        )
    _log.warning(
        "%s, so max-model-len shrinks from %d to %d. For the full length, set --kv-cache-memory-bytes to %d.",
        holds,
        context,
        fits,
        needed,
    )
    return blocks, fits
