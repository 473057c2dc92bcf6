"""The memory that several models share: how much there is, what each takes, and which must make room.

A loaded model counts for its weights, its caches at their fullest, and an allowance for the rest. So the
loaded models stay within the budget however much they are used.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from livepath.config import EngineSettings, ServerSettings
from livepath.errors import SettingsError
from livepath.machine import available_memory, in_units, memory_left_of_share
from livepath.runtime.model_info import ModelInfo

_SHARE_OF_MEMORY = 0.8
# The allowance for activations, and for the tokenizer and its tables for grammars.
_BASE_BYTES, _BYTES_PER_TOKEN = 32 << 20, 1 << 10
_STATES_PER_SEQUENCE = 2

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Allotment:
    """A model's settings with the size of every cache fixed, and the memory that it then takes at most."""

    settings: EngineSettings
    size: int


def total_budget(server: ServerSettings, settings: EngineSettings) -> int:
    if server.memory_budget:
        return server.memory_budget
    if settings.gpu_memory_utilization:
        return memory_left_of_share(settings.gpu_memory_utilization)
    return available_memory(settings.memory_share * _SHARE_OF_MEMORY)


def allot(info: ModelInfo, settings: EngineSettings, budget: int) -> Allotment:
    """Sizes the caches that the settings leave open. Raises if the model would not fit even alone."""
    size = info.weight_bytes + info.step_bytes + _BASE_BYTES + _BYTES_PER_TOKEN * info.vocab_size
    encoded_images = min(settings.encoder_cache_bytes, budget // 32)
    if info.tower_bytes:
        size += info.tower_bytes + encoded_images
    experts = settings.expert_cache_bytes
    if experts is None and info.expert_bytes and size > budget - budget // 8:
        experts = max(1, (budget - (size - info.expert_bytes)) * 2 // 3)
    if experts:
        size -= max(0, info.expert_bytes - experts)

    states = settings.state_cache_memory_bytes
    if info.slot_bytes:
        usable = info.slot_bytes * settings.max_num_seqs * _STATES_PER_SEQUENCE
        states = states or max(info.slot_bytes, min(usable, budget // 16, (budget - size) // 3))
        size += states

    # An eighth of the budget, or up to a quarter if one full context needs that.
    one_context = info.context_bytes
    share = min(max(budget // 8, one_context), budget // 4, one_context * settings.max_num_seqs)
    if settings.max_model_len:
        cache = max(one_context, min(share, budget - size))
    else:
        cache = max(info.block_bytes, min(share, budget - size))
    if info.block_bytes:  # an encoder has no such cache, whatever the other models are given
        cache = settings.kv_cache_memory_bytes or cache
    size += cache
    if size > budget:
        raise SettingsError(
            f"It takes {in_units(size)} with its caches, and the memory budget is {in_units(budget)}. "
            "Raise --memory-budget, or use --quantization or a lower --max-model-len."
        )
    fixed = replace(
        settings,
        expert_cache=experts,
        state_cache_memory_bytes=states,
        kv_cache_memory_bytes=cache or None,
        encoder_cache_bytes=encoded_images,
        gpu_memory_utilization=None,
    )
    return Allotment(fixed, size)


def choose_to_unload(sizes: Mapping[_Key, int], missing: int) -> list[_Key]:
    """Takes the first of `sizes` until `missing` bytes are free, and then spares any that need not go."""
    chosen = []
    for key, size in sizes.items():
        if missing > 0:
            chosen.append(key)
            missing -= size
    for key in chosen[::-1]:
        if missing + sizes[key] <= 0:
            chosen.remove(key)
            missing += sizes[key]
    return chosen
