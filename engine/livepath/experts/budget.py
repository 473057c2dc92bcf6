"""Whether a model's experts are streamed, and how many slots they get."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from livepath.checkpoint import Weights
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.experts.cache import LayerExperts
from livepath.experts.reading import buffer_bytes
from livepath.machine import available_memory, in_units, memory_left_of_share
from livepath.ops import ExpertSpecs, Ops, weight_sizes

_log = logging.getLogger(__name__)
# For activations, and the first of the KV cache.
_HEADROOM = 128 << 20
# The rest is left for the KV cache and for other programs.
_SHARE_OF_MEMORY = 2 / 3
# The reader's buffers get up to this share of the cache, but there are always at least two.
_SHARE_FOR_BUFFERS = 1 / 16
_MIN_BUFFERS, _MAX_BUFFERS = 2, 32


class PoolSize(NamedTuple):
    slots: int
    slot_bytes: int
    experts: int


class CacheSize(NamedTuple):
    pools: dict[ExpertSpecs, PoolSize]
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
    needed, memory_available = sum(sizes.values()) + loading, _memory_available(settings, ops)
    if needed > memory_available:
        _log.warning(
            "Expert streaming is on, because loading the weights would take %s and %s of memory is "
            "available. --expert-cache SIZE sets the cache's size, and 0 turns it off.",
            in_units(needed),
            in_units(memory_available),
        )
    return needed > memory_available


def divide_budget(settings: EngineSettings, ops: Ops, layers: Sequence[LayerExperts]) -> CacheSize:
    """Gives each shape of expert the slots for one token, and then an equal fraction of its other experts."""
    experts: Counter[ExpertSpecs] = Counter()
    fewest: Counter[ExpertSpecs] = Counter()
    for layer in layers:
        experts[layer.specs] += len(layer.ranges)
        fewest[layer.specs] += layer.chosen
    slot_bytes = {specs: ops.expert_bytes(specs) for specs in experts}
    least, whole = (sum(each[specs] * slot_bytes[specs] for specs in each) for each in (fewest, experts))
    budget, buffer = (
        _budget(settings, ops, least, whole),
        buffer_bytes(each for layer in layers for each in layer.ranges),
    )
    for_buffers = min(
        int(min(budget, whole) * _SHARE_FOR_BUFFERS), budget - (least if budget < whole else whole)
    )
    buffers = min(for_buffers // buffer, _MAX_BUFFERS)
    spare = min(budget - buffers * buffer, whole) - least
    slots = {
        specs: fewest[specs] + (count - fewest[specs]) * spare // max(1, whole - least)
        for specs, count in experts.items()
    }
    pools = {specs: PoolSize(slots[specs], slot_bytes[specs], experts[specs]) for specs in experts}
    return CacheSize(pools, max(buffers, _MIN_BUFFERS))


def _budget(settings: EngineSettings, ops: Ops, least: int, whole: int) -> int:
    asked, memory_available = settings.expert_cache_bytes, _memory_available(settings, ops)
    if asked is not None and asked < least:
        raise SettingsError(
            f"An expert cache of {asked:,} bytes cannot hold the experts of one token. "
            f"Set --expert-cache to at least {least} ({in_units(least)})."
        )
    budget = asked or max(least, int(memory_available * _SHARE_OF_MEMORY))
    available = available_memory() if ops.device_memory_left() is None else memory_available
    if (taken := min(budget, whole)) > available:
        advice = "Lower --expert-cache" if least <= available else "Free some, or use a smaller quantisation"
        raise SettingsError(
            f"There is no room for an expert cache of {in_units(taken)}: beside the other weights, "
            f"{in_units(available)} of memory is available, and one token needs {in_units(least)}. {advice}."
        )
    return budget


def _memory_available(settings: EngineSettings, ops: Ops) -> int:
    if (on_device := ops.device_memory_left()) is not None:
        return on_device
    share = settings.gpu_memory_utilization
    available = available_memory(settings.memory_share) if share is None else memory_left_of_share(share)
    return max(0, available - _HEADROOM)
