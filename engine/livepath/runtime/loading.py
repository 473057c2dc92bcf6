"""Builds an engine from a model's name and the settings, doing the cheapest checks first."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from prometheus_client.registry import Collector

from livepath.cache import BlockPool, DiskStore, StateManager, blocks_for, wanted_context
from livepath.checkpoint import DRAFT_PREFIX, Weights, using_hub_token
from livepath.config import EngineSettings
from livepath.experts import ExpertStreaming, should_stream
from livepath.graph import GraphCapturer
from livepath.inputs.audio import load_audio_processor
from livepath.inputs.encoder_cache import EncoderCache
from livepath.inputs.infill import find_infill
from livepath.inputs.processor import InputProcessor
from livepath.inputs.text_config import load_text_config
from livepath.layers import Loader
from livepath.layers.lora import Adapters
from livepath.machine import available_memory, process_memory_left
from livepath.models import family_of, open_checkpoint, read_config
from livepath.ops import (
    BLOCK_TOKENS,
    Caches,
    choose_ops,
    explaining_memory_errors,
    ops_for_checkpoint,
    require_memory,
    weight_sizes,
)
from livepath.ops.native import NativeOps
from livepath.parallel.leader import Leader
from livepath.runtime.adapters import open_adapters
from livepath.runtime.cache_allocation import CacheAllocator, CacheSizes
from livepath.runtime.engine import Engine
from livepath.runtime.fingerprint import Fingerprint
from livepath.runtime.gpu_check import with_checked_device
from livepath.runtime.model_info import Capability, ModelInfo
from livepath.runtime.pooling import (
    check_reranking_prompt,
    embedding_size,
    load_pooler,
    needs_whole_prompts,
    plan_pooling,
)
from livepath.runtime.prompt_cache import PromptCache
from livepath.runtime.runner import LoadedWeights, Runner
from livepath.runtime.scheduler import Scheduler, WholePromptScheduler
from livepath.speculation import (
    DraftContext,
    ProposerFactory,
    Speculator,
    plan_default_speculation,
    plan_speculation,
)

_log = logging.getLogger(__name__)
_FLOAT_NAMES = {"bfloat16": "BF16", "float16": "F16", "half": "F16", "float32": "F32", "float": "F32"}
_ACTIVATIONS_PER_WIDTH = 64  # bytes for each token and each hidden dimension, in a step
_PromptCacheFactory = Callable[[list[Caches], BlockPool, StateManager | None], PromptCache]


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


def describe_model(model_name: str, settings: EngineSettings) -> ModelInfo:
    """Makes the checks that need no weights. It downloads the weights, but reads only their shapes."""
    with using_hub_token(settings.hf_token):
        builder = _EngineBuilder(model_name, settings, None, drafts_by_default=False, will_load=False)
        return builder.info(builder.open_weights())


class _EngineBuilder:
    """The constructor makes every check that needs no weights. `engine` then loads and assembles."""

    def __init__(
        self,
        model_name: str,
        settings: EngineSettings,
        leader: Leader | None,
        drafts_by_default: bool,
        will_load: bool = True,
    ) -> None:
        self._settings, self._leader = settings, leader
        self._wants_default_drafts = drafts_by_default and not settings.chooses_speculation
        ops = choose_ops(settings)
        self._checkpoint = checkpoint = open_checkpoint(model_name, settings.revision)
        self._ops = ops = ops_for_checkpoint(checkpoint, ops, settings)
        self._config = config = read_config(checkpoint, settings.hf_overrides)
        self._pooling = pooling = plan_pooling(checkpoint, config, settings)
        self._reads_whole_prompts = needs_whole_prompts(config, pooling)
        if self._reads_whole_prompts:
            self._settings = settings = replace(
                settings, enable_prefix_caching=False, prompt_cache_dir=None, async_scheduling=False
            )
        if pooling.task and isinstance(ops, NativeOps) and settings.dtype == "auto":
            ops.round_weights_to_int16()  # such a model is limited by arithmetic, and never by memory
        self._own_context = config.context_length()
        if pooling.max_length and settings.max_model_len is None:
            self._own_context = min(self._own_context, pooling.max_length)
        self._context = (
            wanted_context(settings, self._own_context, config.context_note()) + config.preamble_tokens()
        )
        speculation = None if pooling.task else settings.speculation()
        self._plan = None if speculation is None else plan_speculation(speculation, checkpoint, config)
        cache_shape = leader.cache_shape(checkpoint, config) if leader else config.cache_shape()
        self._allocator = CacheAllocator(ops, cache_shape, config.state_shape(), self._plan)
        if will_load:
            self._commit_memory_early()
        self._text = load_text_config(checkpoint, settings, config.vocab_size)
        self._audio_processor = load_audio_processor(checkpoint, config, self._text.tokenizer, settings)
        check_reranking_prompt(checkpoint, pooling, self._text)
        self._adapters = open_adapters(checkpoint, config, settings, self._audio_processor is not None)
        self._capturer = GraphCapturer(None if settings.enforce_eager else ops.recorder)

    def open_weights(self) -> Weights:
        return self._checkpoint.open_weights(self._settings.quantization)

    def info(self, weights: Weights) -> ModelInfo:
        sizes, template = weight_sizes(self._ops, weights), self._text.template
        task = self._pooling.task
        generates = not (task or self._config.preamble_tokens())  # an encoder-decoder model takes only audio
        capabilities: dict[Capability, object] = {
            "completion": generates,
            "chat": generates and template,
            "tools": generates and template,
            "thinking": generates and template and template.has_reasoning,
            "insert": generates and find_infill(self._text.tokenizer, self._context),
            "transcription": self._audio_processor,
            "embedding": task == "embedding",
            "rerank": task == "rerank",
        }
        floats = _FLOAT_NAMES.get(self._settings.dtype, "F16" if self._checkpoint.is_float16() else "BF16")
        by_type: Counter[str] = Counter()
        for spec in map(weights.spec, sizes):
            by_type[spec.type.name if spec.type else floats] += spec.outputs * spec.inputs
        return ModelInfo(
            capabilities=tuple(name for name, has in capabilities.items() if has),
            architecture=family_of(self._checkpoint).model_type,
            file_format="gguf" if "gguf" in self._checkpoint.stored_as else "safetensors",
            weight_type=max(by_type, key=by_type.__getitem__, default=floats),
            parameters=by_type.total(),
            hidden_size=getattr(self._config, "hidden_size", None),
            chat_template=template.source if template else None,
            is_on_gpu=self._ops.device_memory_left() is not None,
            context=self._context,
            own_context=self._own_context,
            vocab_size=self._config.vocab_size,
            weight_bytes=sum(sizes.values()) + 2 * sum(each.parameters for each in self._adapters),
            expert_bytes=sum(size for name, size in sizes.items() if ".experts." in name),
            block_bytes=0 if self._reads_whole_prompts else self._allocator.block_bytes,
            step_bytes=self._whole_step_bytes() if self._reads_whole_prompts else 0,
            slot_bytes=self._allocator.slot_bytes,
        )

    def engine(self, name: str) -> Engine:
        settings, ops = self._settings, self._ops
        build_prompt_cache = self._open_prompt_cache()
        with explaining_memory_errors(self._checkpoint.name, ops):
            weights = self.open_weights()
            info = self.info(weights)
            loaded, build_proposer, expert_counters = self._load_weights(weights)
        plan, sizes = self._plan, self._size_caches()
        caches, speculator = self._allocator.allocate(sizes), self._speculator(build_proposer, sizes)
        if self._leader:
            self._leader.await_ready()
        states = StateManager(sizes.slots, settings.enable_prefix_caching) if sizes.slots else None
        is_asynchronous = settings.uses_async_scheduling(ops.is_asynchronous)
        encoder_cache, pool = EncoderCache(), BlockPool(sizes.blocks)
        every_cache = [caches, speculator.proposer.caches] if speculator else [caches]
        prompt_cache = build_prompt_cache(every_cache, pool, states) if build_prompt_cache else None
        engine = Engine(
            name,
            self._description(sizes, speculator.max_drafts if speculator else 0, is_asynchronous),
            replace(
                info,
                context=sizes.max_model_len,
                weight_bytes=max(info.weight_bytes, ops.weight_bytes.total()),  # with any drafter's
            ),
            InputProcessor(
                self._text,
                settings,
                self._config.vocab_size,
                sizes.max_model_len,
                self._audio_processor,
                self._pooling,
                embedding_size(self._config, self._pooling),
                {each.name: each.digest for each in self._adapters},
            ),
            (WholePromptScheduler if self._reads_whole_prompts else Scheduler)(
                settings, pool, encoder_cache, states, plan.reads_next_token if plan else 0, prompt_cache
            ),
            Runner(
                ops,
                loaded,
                caches,
                encoder_cache,
                settings,
                self._step_tokens,
                sizes.max_model_len,
                self._capturer,
                speculator,
                self._leader,
            ),
            ops.weight_bytes,
            is_asynchronous,
        )
        for counters in filter(None, (expert_counters, prompt_cache)):
            engine.metrics.registry.register(counters)
        return engine

    @property
    def _step_tokens(self) -> int:
        """The most tokens in one step."""
        return max(self._settings.max_num_batched_tokens, self._context * self._reads_whole_prompts)

    def _whole_step_bytes(self) -> int:
        """An estimate of the activations and the cache of the longest step."""
        activations = _ACTIVATIONS_PER_WIDTH * getattr(self._config, "hidden_size", 0) * self._step_tokens
        return activations + blocks_for(self._step_tokens) * self._allocator.block_bytes

    def _commit_memory_early(self) -> None:
        """Has the weights' memory committed while the tokenizer loads, which keeps only one core busy."""
        settings, ops = self._settings, self._ops
        is_whole = not (self._leader or settings.expert_cache_bytes)
        if isinstance(ops, NativeOps) and is_whole and self._checkpoint.is_downloaded():
            size = sum(weight_sizes(ops, self.open_weights()).values())
            # Only with plenty to spare, since the later checks of what fits will see this memory as taken.
            if process_memory_left() is None and size < available_memory(settings.memory_share) // 8:
                ops.expect_weights(size)

    def _open_prompt_cache(self) -> _PromptCacheFactory | None:
        """Checks the folder and hashes the weights before they load. The rest needs the caches."""
        settings, ops = self._settings, self._ops
        if settings.prompt_cache_dir is None:
            return None
        assert isinstance(ops, NativeOps)
        store = DiskStore(settings.prompt_cache_dir, settings.prompt_cache_max_bytes)
        fingerprint = Fingerprint(store, self._checkpoint, self._plan, ops, settings)
        return lambda caches, pool, states: PromptCache(store, fingerprint.digest(), caches, pool, states)

    def _load_weights(
        self, weights: Weights
    ) -> tuple[LoadedWeights, ProposerFactory | None, Collector | None]:
        settings, ops, capturer, leader = self._settings, self._ops, self._capturer, self._leader
        streaming = (
            ExpertStreaming(ops, capturer, settings) if should_stream(settings, ops, weights) else None
        )
        require_memory(self._checkpoint.name, settings, ops, weights, streams=streaming is not None)
        parallel = leader.init_group(ops, capturer, self._config, weights) if leader else None
        adapters = Adapters(ops, self._adapters, self._step_tokens) if self._adapters else None
        loader = Loader(ops, weights, streaming, parallel=parallel, adapters=adapters)
        model = self._config.load(loader)
        pooler = load_pooler(self._pooling, self._config, model, loader, self._text)
        if streaming is None and self._drafts_by_default():  # a wrong draft would read experts from disk
            self._plan = plan_default_speculation()
        build_proposer = self._plan.load(model, loader) if self._plan else None
        weights.reject_unused_tensors((DRAFT_PREFIX, *family_of(self._checkpoint).spare_prefixes))
        if adapters:
            adapters.reject_unused()
        if leader:
            leader.await_weights(ops)
        return (
            LoadedWeights(model, pooler, adapters),
            build_proposer,
            streaming.cache.counters if streaming else None,
        )

    def _drafts_by_default(self) -> bool:
        """Only where drafts change no bits, turn nothing off, and cost little even when they are wrong."""
        settings, ops = self._settings, self._ops
        if (
            self._pooling.task
            or not self._wants_default_drafts
            or settings.uses_async_scheduling(ops.is_asynchronous)
        ):
            return False
        return ops.has_cheap_drafts and settings.nnodes == 1 and self._audio_processor is None

    def _size_caches(self) -> CacheSizes:
        if self._reads_whole_prompts:  # no block outlasts its step
            slots = self._settings.max_num_seqs if self._config.state_shape() else 0
            return CacheSizes(
                blocks_for(self._step_tokens) + self._settings.max_num_seqs, slots, self._context
            )
        sizes = self._allocator.choose_sizes(self._settings, self._context)
        if self._leader is None:
            return sizes
        drafts = self._plan.tokens if self._plan else 0
        blocks, max_model_len = self._leader.agree_on_cache(sizes.blocks, sizes.max_model_len, drafts)
        return CacheSizes(blocks, sizes.slots, max_model_len)

    def _speculator(self, build: ProposerFactory | None, sizes: CacheSizes) -> Speculator | None:
        if self._plan is None or build is None:
            return None
        limits = sizes.blocks, sizes.slots, sizes.max_model_len, self._plan.tokens
        with self._allocator.explaining_allocation_failure(sizes):
            context = DraftContext(self._ops, self._capturer, self._settings, *limits)
            return self._plan.speculator(build, context, self._config)

    def _description(self, sizes: CacheSizes, max_drafts: int, is_asynchronous: bool) -> str:
        plan = self._plan
        facts = [
            self._ops.description,
            self._leader and f"{self._settings.tensor_parallel_size} tensor-parallel ranks",
            f"context of {sizes.max_model_len} tokens",
            self._pooling.task and f"{self._pooling.task} model",
            self._adapters and f"LoRA adapters {', '.join(each.name for each in self._adapters)}",
            not self._reads_whole_prompts and f"KV cache of up to {sizes.blocks * BLOCK_TOKENS} tokens",
            sizes.slots and f"up to {sizes.slots} recurrent states",
            plan and max_drafts and f"{plan.method} drafts of up to {max_drafts} tokens",
            self._settings.prompt_cache_dir and f"prompt cache in {self._settings.prompt_cache_dir}",
            is_asynchronous and "asynchronous scheduling",
        ]
        return "; ".join(str(fact) for fact in facts if fact)
