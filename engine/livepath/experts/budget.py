"""Whether a model's experts are streamed, and how many slots they get."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from livepath.checkpoint import Weights
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.experts.cache import Shelf
from livepath.experts.reading import buffer_bytes
from livepath.machine import available_memory, in_units, memory_left_of_share
from livepath.ops import ExpertForms, Ops, weight_sizes

_log = logging.getLogger(__name__)
# For activations, and the first of the KV cache.
_HEADROOM = 128 << 20
# The rest is left for the KV cache and for other programs.
_SHARE_OF_MEMORY = 2 / 3
# The reader's buffers get up to this share of the cache. If that is less than two, it has two anyway.
_SHARE_FOR_BUFFERS = 1 / 16
_FEWEST_BUFFERS, _MOST_BUFFERS = 2, 32


class PoolSize(NamedTuple):
    slots: int
    slot_bytes: int
    experts: int


class CacheSize(NamedTuple):
    pools: dict[ExpertForms, PoolSize]
    buffers: int


def should_stream(settings: EngineSettings, ops: Ops, weights: Weights) -> bool:
    budget = settings.expert_cache_bytes
    if not any(".experts." in name for name in weights.shapes()):
        if budget:
            _log.warning("--expert-cache has no effect: the model has no routed experts.")
        return False
    if budget is not None:
        return bool(budget)
    sizes = weight_sizes(ops, weights)
    # While a layer loads, its experts are in memory twice.
    loading = 3 * max(size * (".experts." in name) for name, size in sizes.items())
    needed, room = sum(sizes.values()) + loading, _room(settings, ops)
    if needed > room:
        _log.warning(
            "Expert streaming is on, because loading the weights would take %s and %s of memory is "
            "available. --expert-cache SIZE sets the cache's size, and 0 turns it off.",
            in_units(needed),
            in_units(room),
        )
    return needed > room


def divide_budget(settings: EngineSettings, ops: Ops, shelves: Sequence[Shelf]) -> CacheSize:
    """Each form gets the slots for one token, and then the same share of its other experts."""
    experts: Counter[ExpertForms] = Counter()
    fewest: Counter[ExpertForms] = Counter()
    for shelf in shelves:
        experts[shelf.forms] += len(shelf.places)
        fewest[shelf.forms] += shelf.chosen
    slot_bytes = {forms: ops.expert_bytes(forms) for forms in experts}
    least, whole = (sum(each[forms] * slot_bytes[forms] for forms in each) for each in (fewest, experts))
    budget, buffer = (
        _budget(settings, ops, least, whole),
        buffer_bytes(each for shelf in shelves for each in shelf.places),
    )
    for_buffers = min(
        int(min(budget, whole) * _SHARE_FOR_BUFFERS), budget - (least if budget < whole else whole)
    )
    buffers = min(for_buffers // buffer, _MOST_BUFFERS)
    spare = min(budget - buffers * buffer, whole) - least
    slots = {
        forms: fewest[forms] + (count - fewest[forms]) * spare // max(1, whole - least)
        for forms, count in experts.items()
    }
    pools = {forms: PoolSize(slots[forms], slot_bytes[forms], experts[forms]) for forms in experts}
    return CacheSize(pools, max(buffers, _FEWEST_BUFFERS))


def _budget(settings: EngineSettings, ops: Ops, least: int, whole: int) -> int:
    asked, room = settings.expert_cache_bytes, _room(settings, ops)
    if asked is not None and asked < least:
        raise SettingsError(
            f"An expert cache of {asked:,} bytes cannot hold the experts of one token. "
            f"Set --expert-cache to at least {least} ({in_units(least)})."
        )
    budget = asked or max(least, int(room * _SHARE_OF_MEMORY))
    available = available_memory() if ops.device_memory_left() is None else room
    if (taken := min(budget, whole)) > available:
        advice = "Lower --expert-cache" if least <= available else "Free some, or use a smaller quantisation"
        raise SettingsError(
            f"There is no room for an expert cache of {in_units(taken)}: beside the other weights, "
            f"{in_units(available)} of memory is available, and one token needs {in_units(least)}. {advice}."
        )
    return budget


def _room(settings: EngineSettings, ops: Ops) -> int:
    if (on_device := ops.device_memory_left()) is not None:
        return on_device
    share = settings.gpu_memory_utilization
    available = available_memory(settings.memory_share) if share is None else memory_left_of_share(share)
    return max(0, available - _HEADROOM)
