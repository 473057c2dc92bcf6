"""Opens a model's files and checks them against the settings, cheapest first. No weights are read."""

from dataclasses import replace

from livepath.cache import wanted_context
from livepath.checkpoint import Weights
from livepath.config import EngineSettings
from livepath.inputs.audio import load_audio_processor
from livepath.inputs.text_config import load_text_config
from livepath.machine import available_memory, process_memory_left
from livepath.models import open_checkpoint, read_config
from livepath.ops import choose_ops, ops_for_checkpoint, weight_sizes
from livepath.ops.native import NativeOps
from livepath.parallel.leader import Leader
from livepath.runtime.adapters import open_adapters
from livepath.runtime.cache_allocation import CacheAllocator
from livepath.runtime.images import open_images
from livepath.runtime.pooling import check_reranking_prompt, needs_whole_prompts, plan_pooling
from livepath.speculation import plan_speculation


class OpenedModel:
    """Everything about a model except its weights. `will_load` says that those are about to be read."""

    def __init__(self, name: str, settings: EngineSettings, leader: Leader | None, will_load: bool) -> None:
        ops = choose_ops(settings)
        self.checkpoint = checkpoint = open_checkpoint(name, settings.revision)
        self.ops = ops = ops_for_checkpoint(checkpoint, ops, settings)
        self.config = config = read_config(checkpoint, settings.hf_overrides)

        self.pooling = pooling = plan_pooling(checkpoint, config, settings)
        self.reads_whole_prompts = needs_whole_prompts(config, pooling)
        if self.reads_whole_prompts:
            settings = replace(
                settings, enable_prefix_caching=False, prompt_cache_dir=None, async_scheduling=False
            )
        self.settings = settings
        if pooling.task and isinstance(ops, NativeOps) and settings.dtype == "auto":
            ops.round_weights_to_int16()  # such a model is limited by arithmetic, and never by memory

        self.own_context = config.context_length()
        if pooling.max_length and settings.max_model_len is None:
            self.own_context = min(self.own_context, pooling.max_length)
        self.context = (
            wanted_context(settings, self.own_context, config.context_note()) + config.preamble_tokens()
        )
        config.fit_to(self.context)

        self.speculation = None
        if (wanted := settings.speculation()) is not None and not pooling.task:
            self.speculation = plan_speculation(wanted, checkpoint, config, self.context)
        layout = leader.cache_layout(checkpoint, config) if leader else config.cache_layout()
        if will_load and not leader:
            self._commit_memory_early()

        self.text = load_text_config(checkpoint, settings, config.vocab_size, pooling.lowercases)
        self.audio_processor = load_audio_processor(checkpoint, config, self.text.tokenizer, settings)
        self.images = open_images(checkpoint, config, pooling, self.text.tokenizer, ops, settings)
        self.image_processor = None if isinstance(self.images, str) else self.images
        self._longest_whole_view = longest = (
            self.image_processor.longest_whole_view if self.image_processor else 0
        )
        self.allocator = CacheAllocator(ops, layout, config.state_shape(), self.speculation, longest)
        check_reranking_prompt(checkpoint, pooling, self.text)
        self.adapters = open_adapters(checkpoint, config, settings, pooling, self.audio_processor is not None)

    @property
    def step_tokens(self) -> int:
        """The most tokens in one step, which may go past its budget to finish an image."""
        budget = self.settings.max_num_batched_tokens + self._longest_whole_view
        return max(budget, self.context) if self.reads_whole_prompts else budget

    def open_weights(self) -> Weights:
        return self.checkpoint.open_weights(self.settings.quantization)

    def _commit_memory_early(self) -> None:
        """Has the weights' memory committed while the tokenizer loads, which keeps only one core busy."""
        settings, ops = self.settings, self.ops
        if isinstance(ops, NativeOps) and not settings.expert_cache_bytes and self.checkpoint.is_downloaded():
            size = sum(weight_sizes(ops, self.open_weights()).values())
            # Only with plenty to spare, since the later checks of what fits will see this memory as taken.
            if process_memory_left() is None and size < available_memory(settings.memory_share) // 8:
                ops.expect_weights(size)
