"""How many blocks the KV cache gets, and the longest sequence that it can therefore hold."""

import logging

from livepath.cache.pool import blocks_for
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.machine import available_memory, memory_left_of_share
from livepath.ops import BLOCK_TOKENS

_log = logging.getLogger(__name__)
_MAX_BLOCKS = 1 << 26
_SLOTS_PER_SEQUENCE = 8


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


def size_cache(
    settings: EngineSettings,
    block_bytes: int,
    context: int,
    state_bytes: int = 0,
    on_device: int | None = None,
) -> tuple[int, int]:
    """The number of blocks, and `context` or as much as they hold. `on_device` is free GPU memory."""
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
    blocks = min(budget // block_bytes, _MAX_BLOCKS)
    fits = blocks * BLOCK_TOKENS
    if fits >= context:
        return blocks, context
    holds = f"The KV cache of {budget:,} bytes holds {fits} tokens"
    if share is not None and settings.kv_cache_memory_bytes is None:
        holds = f"--gpu-memory-utilization {share} leaves a KV cache of {fits} tokens"
    if blocks == 0:
        raise SettingsError(f"{holds}. Set --kv-cache-memory-bytes to at least {block_bytes}.")
    needed = blocks_for(context) * block_bytes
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
