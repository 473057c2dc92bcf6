"""Builds an engine from a model's name and the settings, doing the cheapest checks first."""

import logging

from livepath.cache import BlockPool, size_cache, wanted_context
from livepath.checkpoint import open_checkpoint
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.layers import Loader
from livepath.models import read_config
from livepath.ops import BLOCK_TOKENS, choose_ops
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
    text = load_text_side(checkpoint, settings, config.vocab_size)

    weights = checkpoint.open_weights(settings.quantization)
    model = config.load(Loader(ops, weights))
    weights.refuse_leftovers()

    blocks, max_model_len = size_cache(settings, block_bytes, context)
    try:
        caches = ops.cache(config.cache_shape(), blocks)
    except (MemoryError, RuntimeError) as error:
        raise SettingsError(
            f"There is no room for a KV cache of {blocks * block_bytes:,} bytes. "
            "Lower --kv-cache-memory-bytes."
        ) from error
    return Engine(
        served_name or model_name,
        f"{ops.description}; context of {max_model_len} tokens; "
        f"KV cache of up to {blocks * BLOCK_TOKENS} tokens",
        Intake(text, settings, config.vocab_size, max_model_len),
        Scheduler(settings, BlockPool(blocks)),
        Runner(ops, model, caches, settings, max_model_len),
        ops.weight_bytes,
    )
