"""Builds an engine: loads a model's weights, sizes its caches, and assembles the parts around them."""

import logging
from collections.abc import Callable
from dataclasses import replace

from prometheus_client.registry import Collector

from livepath.cache import BlockCounts, BlockPool, DiskStore, StateManager, WindowManager, blocks_for
from livepath.checkpoint import DRAFT_PREFIX, Weights, using_hub_token
from livepath.config import EngineSettings
from livepath.experts import ExpertStreaming, should_stream
from livepath.graph import GraphCapturer
from livepath.inputs.encoder_cache import EncoderCache
from livepath.inputs.processor import InputProcessor
from livepath.layers import Loader
from livepath.layers.lora import Adapters
from livepath.models import family_of
from livepath.ops import (
    BLOCK_TOKENS,
    Caches,
    explaining_memory_errors,
    require_memory,
)
from livepath.ops.native import NativeOps
from livepath.parallel.leader import Leader
from livepath.runtime.cache_allocation import CacheSizes
from livepath.runtime.describing import model_info
from livepath.runtime.engine import Engine
from livepath.runtime.fingerprint import Fingerprint
from livepath.runtime.gpu_check import with_checked_device
from livepath.runtime.opened_model import OpenedModel
from livepath.runtime.pooling import (
    embedding_size,
    load_pooler,
)
from livepath.runtime.prompt_cache import PromptCache
from livepath.runtime.runner import LoadedWeights, Runner
from livepath.runtime.scheduler import Scheduler, WholePromptScheduler
from livepath.runtime.sequence_memory import SequenceMemory
from livepath.speculation import (
    DraftContext,
    ProposerFactory,
    Speculator,
    plan_default_speculation,
)

_log = logging.getLogger(__name__)
_PromptCacheFactory = Callable[
    [list[Caches], BlockPool, StateManager | None, WindowManager | None], PromptCache
]


def load_engine(
    model_name: str, settings: EngineSettings, served_name: str | None = None, drafts_by_default: bool = True
) -> Engine:
    for warning in settings.no_effect_warnings(BLOCK_TOKENS):
        _log.warning(warning)
    settings = with_checked_device(settings)
    with using_hub_token(settings.hf_token):
        if settings.tensor_parallel_size == 1:
            return _EngineBuilder(model_name, settings, None, drafts_by_default).engine(
                served_name or model_name
            )
        with Leader(model_name, settings) as leader:
            builder = _EngineBuilder(model_name, leader.settings, leader, drafts_by_default)
            engine = builder.engine(served_name or model_name)
    engine.metrics.registry.register(leader)
    return engine


class _EngineBuilder:
    def __init__(
        self, model_name: str, settings: EngineSettings, leader: Leader | None, drafts_by_default: bool
    ) -> None:
        self._opened = opened = OpenedModel(model_name, settings, leader, will_load=True)
        self._settings, self._ops, self._leader = opened.settings, opened.ops, leader
        self._plan = opened.speculation
        self._wants_default_drafts = drafts_by_default and not settings.chooses_speculation
        self._capturer = GraphCapturer(None if settings.enforce_eager else opened.ops.recorder)

    def engine(self, name: str) -> Engine:
        opened, settings, ops = self._opened, self._settings, self._ops
        images, build_prompt_cache = opened.image_processor, self._open_prompt_cache()
        with explaining_memory_errors(opened.checkpoint.name, ops):
            weights = opened.open_weights()
            info = model_info(opened, weights)
            loaded, build_proposer, expert_counters = self._load_weights(weights)
        plan, sizes = self._plan, self._size_caches()
        caches, speculator = opened.allocator.allocate(sizes), self._speculator(build_proposer, sizes)
        if self._leader:
            self._leader.await_ready()
        states = StateManager(sizes.slots, settings.enable_prefix_caching) if sizes.slots else None
        is_asynchronous = settings.uses_async_scheduling(ops.is_asynchronous)
        encoder_cache, pool = (
            EncoderCache(settings.encoder_cache_bytes if images else 0),
            BlockPool(sizes.blocks.full),
        )
        window = opened.allocator.block_sizes.window
        windows = WindowManager(sizes.blocks.sliding, window) if window and sizes.blocks.sliding else None
        every_cache = [caches, speculator.proposer.caches] if speculator else [caches]
        prompt_cache = build_prompt_cache(every_cache, pool, states, windows) if build_prompt_cache else None
        hash_overlap = plan.reads_next_token if plan else 0
        memory = SequenceMemory(
            pool, states, windows, prompt_cache, settings.enable_prefix_caching, hash_overlap
        )
        scheduler = WholePromptScheduler if opened.reads_whole_prompts else Scheduler
        engine = Engine(
            name,
            self._description(sizes, speculator.max_drafts if speculator else 0, is_asynchronous),
            replace(
                info,
                context=sizes.max_model_len,
                weight_bytes=max(info.weight_bytes, ops.weight_bytes.total()),  # with any drafter's
            ),
            self._input_processor(sizes.max_model_len),
            scheduler(settings, memory, encoder_cache),
            Runner(
                ops,
                loaded,
                caches,
                encoder_cache,
                settings,
                opened.step_tokens,
                sizes.max_model_len,
                self._capturer,
                speculator,
                self._leader,
                windows is not None,
            ),
            ops.weight_bytes,
            is_asynchronous,
        )
        for counters in filter(None, (expert_counters, prompt_cache, images.tower if images else None)):
            engine.metrics.registry.register(counters)
        return engine

    def _input_processor(self, max_model_len: int) -> InputProcessor:
        opened = self._opened
        return InputProcessor(
            opened.text,
            self._settings,
            opened.config.vocab_size,
            max_model_len,
            opened.audio_processor,
            opened.images,
            opened.pooling,
            embedding_size(opened.config, opened.pooling),
            {each.name: each.digest for each in opened.adapters},
        )

    def _open_prompt_cache(self) -> _PromptCacheFactory | None:
        """Checks the folder and hashes the weights before they load. The rest needs the caches."""
        settings, ops, images = self._settings, self._ops, self._opened.image_processor
        if settings.prompt_cache_dir is None:
            return None
        assert isinstance(ops, NativeOps)
        store = DiskStore(settings.prompt_cache_dir, settings.prompt_cache_max_bytes)
        fingerprint = Fingerprint(
            store,
            self._opened.checkpoint,
            self._opened.config,
            images.vision if images else None,
            self._plan,
            ops,
            settings,
        )
        return lambda *parts: PromptCache(store, fingerprint.digest(), *parts)

    def _load_weights(
        self, weights: Weights
    ) -> tuple[LoadedWeights, ProposerFactory | None, Collector | None]:
        opened, settings, ops = self._opened, self._settings, self._ops
        capturer, leader = self._capturer, self._leader
        streaming = (
            ExpertStreaming(ops, capturer, settings) if should_stream(settings, ops, weights) else None
        )
        require_memory(opened.checkpoint.name, settings, ops, weights, streams=streaming is not None)
        parallel = leader.init_group(ops, capturer, opened.config, weights) if leader else None
        adapters = Adapters(ops, opened.adapters, opened.step_tokens) if opened.adapters else None
        loader = Loader(ops, weights, streaming, parallel=parallel, adapters=adapters)
        model = opened.config.load(loader)
        pooler = load_pooler(opened.pooling, opened.config, model, loader, opened.text)
        if streaming is None and self._drafts_by_default():  # a wrong draft would read experts from disk
            self._plan = plan_default_speculation()
        build_proposer = self._plan.load(model, loader) if self._plan else None
        weights.reject_unused_tensors((DRAFT_PREFIX, *family_of(opened.checkpoint).spare_prefixes))
        if adapters:
            adapters.reject_unused(unread=lambda name: name in weights)
        if leader:
            leader.await_weights(ops)
        return (
            LoadedWeights(model, pooler, adapters, opened.image_processor),
            build_proposer,
            streaming.cache.counters if streaming else None,
        )

    def _drafts_by_default(self) -> bool:
        """Only where drafts change no bits, turn nothing off, and cost little even when they are wrong."""
        settings, ops = self._settings, self._ops
        if (
            self._opened.pooling.task
            or not self._wants_default_drafts
            or settings.uses_async_scheduling(ops.is_asynchronous)
        ):
            return False
        return ops.has_cheap_drafts and settings.nnodes == 1 and self._opened.audio_processor is None

    def _size_caches(self) -> CacheSizes:
        opened = self._opened
        if opened.reads_whole_prompts:  # no block outlasts its step
            slots = self._settings.max_num_seqs if opened.config.state_shape() else 0
            return CacheSizes(
                BlockCounts(blocks_for(opened.step_tokens) + self._settings.max_num_seqs),
                slots,
                opened.context,
            )
        sizes = opened.allocator.choose_sizes(self._settings, opened.context)
        if self._leader is None:
            return sizes
        drafts = self._plan.tokens if self._plan else 0
        blocks, max_model_len = self._leader.agree_on_cache(sizes.blocks, sizes.max_model_len, drafts)
        return CacheSizes(blocks, sizes.slots, max_model_len)

    def _speculator(self, build: ProposerFactory | None, sizes: CacheSizes) -> Speculator | None:
        if self._plan is None or build is None:
            return None
        limits = sizes.blocks.full, sizes.slots, sizes.max_model_len, self._plan.tokens
        with self._opened.allocator.explaining_allocation_failure(sizes):
            settings = replace(self._settings, max_num_batched_tokens=self._opened.step_tokens)
            context = DraftContext(self._ops, self._capturer, settings, *limits)
            return self._plan.speculator(build, context, self._opened.config)

    def _description(self, sizes: CacheSizes, max_drafts: int, is_asynchronous: bool) -> str:
        opened, plan = self._opened, self._plan
        facts = [
            self._ops.description,
            self._leader and f"{self._settings.tensor_parallel_size} tensor-parallel ranks",
            f"context of {sizes.max_model_len} tokens",
            opened.pooling.task and f"{opened.pooling.task} model",
            opened.adapters and f"LoRA adapters {', '.join(each.name for each in opened.adapters)}",
            not opened.reads_whole_prompts and f"KV cache of up to {sizes.blocks.full * BLOCK_TOKENS} tokens",
            sizes.blocks.sliding and f"{sizes.blocks.sliding * BLOCK_TOKENS} tokens in sliding windows",
            sizes.slots and f"up to {sizes.slots} recurrent states",
            plan and max_drafts and f"{plan.method} drafts of up to {max_drafts} tokens",
            self._settings.prompt_cache_dir and f"prompt cache in {self._settings.prompt_cache_dir}",
            is_asynchronous and "asynchronous scheduling",
        ]
        return "; ".join(str(fact) for fact in facts if fact)
