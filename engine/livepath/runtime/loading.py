"""Builds an engine from a model's name and the settings, doing the cheapest checks first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from livepath.cache import BlockPool, StateKeeper, size_cache, size_states, wanted_context
from livepath.checkpoint import open_checkpoint
from livepath.checkpoint.overrides import overridden
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.experts import Streaming, should_stream
from livepath.graph import Seam
from livepath.layers import Loader
from livepath.models import read_config
from livepath.ops import BLOCK_TOKENS, Caches, choose_ops
from livepath.parallel.leader import Leader
from livepath.runtime.engine import Engine
from livepath.runtime.hearing import load_hearing
from livepath.runtime.intake import Intake
from livepath.runtime.runner import Runner
from livepath.runtime.scheduler import Scheduler
from livepath.runtime.text_side import load_text_side
from livepath.speculation import Workbench, plan_speculation

_log = logging.getLogger(__name__)


def load_engine(
    model_name: str, settings: EngineSettings, served_name: str | None = None, ranks: Leader | None = None
) -> Engine:
    if settings.tensor_parallel_size > 1 and ranks is None:
        with Leader(model_name, settings) as ranks:
            return load_engine(model_name, ranks.settings, served_name, ranks)
    for warning in settings.without_effect(BLOCK_TOKENS):
        _log.warning(warning)
    ops = choose_ops(settings)
    checkpoint = open_checkpoint(model_name, settings.revision)
    checkpoint.config = overridden(checkpoint.config, settings.hf_overrides or {})
    config = read_config(checkpoint)
    context = wanted_context(settings, config.context_length()) + config.preamble_tokens()
    speculation = settings.speculation()
    plan = None if speculation is None else plan_speculation(speculation, checkpoint, config)
    cache_shape = ranks.plan(checkpoint, config) if ranks else config.cache_shape()
    state_shape = config.state_shape()
    block_bytes = sum(ops.cache_block_bytes(shape) for shape in (cache_shape, plan and plan.cache) if shape)
    slot_bytes = sum(ops.state_slot_bytes(shape) for shape in (state_shape, plan and plan.state) if shape)
    text = load_text_side(checkpoint, settings, config.vocab_size)
    hearing = load_hearing(checkpoint, config, text.tokenizer, settings)

    weights = checkpoint.open_weights(settings.quantization)
    seam = Seam(None if settings.enforce_eager else ops.recorder)
    streaming = Streaming(ops, seam, settings) if should_stream(settings, ops, weights) else None
    loader = Loader(ops, weights, streaming, shard=ranks.meet(ops, seam, config, weights) if ranks else None)
    model = config.load(loader)
    build_proposer = plan.load(model, loader) if plan else None
    weights.refuse_leftovers()
    if ranks:
        ranks.await_weights(ops)
    expert_counters = streaming.cache.counters if streaming else None

    on_device = ops.device_memory_left()
    slots = size_states(settings, slot_bytes, on_device) if state_shape else 0
    if on_device and plan and plan.state:  # a recurrent drafter also has a spare state for each sequence
        on_device -= min(slots, settings.max_num_seqs) * ops.state_slot_bytes(plan.state)
    blocks, max_model_len = size_cache(settings, block_bytes, context, slots * slot_bytes, on_device)
    if ranks:
        blocks, max_model_len = ranks.settle(blocks, max_model_len, plan.tokens if plan else 0)
    with _room_for("recurrent states", slots * slot_bytes, "--state-cache-memory-bytes"):
        recurrent = ops.states(state_shape, slots) if state_shape else []
    with _room_for("a KV cache", blocks * block_bytes, "--kv-cache-memory-bytes"):
        caches, speculator = Caches(ops.cache(cache_shape, blocks), recurrent), None
        if plan and build_proposer:
            bench = Workbench(ops, seam, settings, blocks, slots, max_model_len, plan.tokens)
            speculator = plan.speculator(build_proposer, bench, config)
    is_asynchronous = settings.schedules_ahead(ops.is_asynchronous)
    facts = [
        ops.description,
        *([f"{settings.tensor_parallel_size} tensor-parallel ranks"] if ranks else []),
        f"context of {max_model_len} tokens",
        f"KV cache of up to {blocks * BLOCK_TOKENS} tokens",
        *([f"up to {slots} recurrent states"] if slots else []),
        *([f"{plan.method} drafts of up to {plan.tokens} tokens"] if plan else []),
        *(["asynchronous scheduling"] if is_asynchronous else []),
    ]
    model = ranks.lead(model) if ranks else model
    states = StateKeeper(slots, settings.enable_prefix_caching) if slots else None
    engine = Engine(
        served_name or model_name,
        "; ".join(facts),
        Intake(text, settings, config.vocab_size, max_model_len, hearing),
        Scheduler(settings, BlockPool(blocks), states, hash_overlap=plan.reads_next_token if plan else 0),
        Runner(ops, model, caches, settings, max_model_len, seam, speculator),
        ops.weight_bytes,
        is_asynchronous,
    )
    if expert_counters:
        engine.metrics.registry.register(expert_counters)
    if ranks:
        engine.metrics.registry.register(ranks)
        engine.failure = ranks.failure
    return engine


@contextmanager
def _room_for(what: str, size: int, flag: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        raise SettingsError(f"There is no room for {what} of {size:,} bytes. Lower {flag}.") from error
