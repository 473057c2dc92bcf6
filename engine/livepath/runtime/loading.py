"""Builds an engine from a model's name and the settings, doing the cheapest checks first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from livepath.cache import BlockPool, StateKeeper, size_cache, size_states, wanted_context
from livepath.checkpoint import open_checkpoint
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.experts import Streaming, should_stream
from livepath.graph import Seam
from livepath.layers import Loader
from livepath.models import read_config
from livepath.ops import BLOCK_TOKENS, Caches, choose_ops
from livepath.runtime.engine import Engine
from livepath.runtime.intake import Intake
from livepath.runtime.runner import Runner
from livepath.runtime.scheduler import Scheduler
from livepath.runtime.text_side import load_text_side

_log = logging.getLogger(__name__)


def load_engine(model_name: str, settings: EngineSettings, served_name: str | None = None) -> Engine:
    for warning in settings.without_effect(BLOCK_TOKENS):
        _log.warning(warning)
    ops = choose_ops(settings)
    checkpoint = open_checkpoint(model_name, settings.revision)
    checkpoint.config |= settings.hf_overrides or {}
    config = read_config(checkpoint)
    context = wanted_context(settings, config.context_length())
    block_bytes = ops.cache_block_bytes(config.cache_shape())
    state_shape = config.state_shape()
    slot_bytes = ops.state_slot_bytes(state_shape) if state_shape else 0
    text = load_text_side(checkpoint, settings, config.vocab_size)

    weights = checkpoint.open_weights(settings.quantization)
    seam = Seam(None if settings.enforce_eager else ops.recorder)
    streaming = Streaming(ops, seam, settings) if should_stream(settings, ops, weights) else None
    model = config.load(Loader(ops, weights, streaming))
    weights.refuse_leftovers()
    expert_counters = streaming.cache.counters if streaming else None

    slots = size_states(settings, slot_bytes) if state_shape else 0
    blocks, max_model_len = size_cache(settings, block_bytes, context, slots * slot_bytes)
    with _room_for("a KV cache", blocks * block_bytes, "--kv-cache-memory-bytes"):
        attention = ops.cache(config.cache_shape(), blocks)
    with _room_for("recurrent states", slots * slot_bytes, "--state-cache-memory-bytes"):
        recurrent = ops.states(state_shape, slots) if state_shape else []
    states = StateKeeper(slots, settings.enable_prefix_caching) if state_shape else None
    engine = Engine(
        served_name or model_name,
        f"{ops.description}; context of {max_model_len} tokens; "
        f"KV cache of up to {blocks * BLOCK_TOKENS} tokens"
        + f"; up to {slots} recurrent states"
        * (slots > 0),
        Intake(text, settings, config.vocab_size, max_model_len),
        Scheduler(settings, BlockPool(blocks), states),
        Runner(ops, model, Caches(attention, recurrent), settings, max_model_len, seam),
        ops.weight_bytes,
    )
    if expert_counters:
        engine.metrics.registry.register(expert_counters)
    return engine


@contextmanager
def _room_for(what: str, size: int, flag: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        raise SettingsError(f"There is no room for {what} of {size:,} bytes. Lower {flag}.") from error
