"""Checks a speculative config against its target before any weights load, and then builds the proposer."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from livepath.checkpoint import Checkpoint, Weights
from livepath.config import EngineSettings, SpeculationSettings, speculation_error
from livepath.config.speculation import MOST_DRAFT_TOKENS
from livepath.layers import Loader
from livepath.models import Model, ModelConfig, open_checkpoint, read_config
from livepath.models.decoder import Llama
from livepath.models.llama import LlamaConfig
from livepath.models.qwen import Qwen3OmniConfig
from livepath.models.qwen3_5 import Qwen35Config
from livepath.ops import CacheLayout, StateShape, require_memory
from livepath.speculation.draft_model import DraftModelProposer
from livepath.speculation.dspark import Dspark, DsparkProposer
from livepath.speculation.dspark_config import DsparkConfig, flattened, is_dspark
from livepath.speculation.mtp import MtpLayer, MtpProposer, mtp_cache_shape
from livepath.speculation.ngram import NgramProposer
from livepath.speculation.policy import Speculator
from livepath.speculation.proposer import DraftContext, Proposer
from livepath.text import Tokenizer

# Weights load before the caches are sized, and the proposer is built after.
ProposerFactory = Callable[[DraftContext], Proposer]
_UNUSED_BY_DSPARK = ("t2d", "confidence_head.", "verifier_")
# In a larger batch a draft costs nearly as much as a token, and even looking for one would show.
_DEFAULT_MAX_RUNNING = 8


@dataclass(frozen=True, kw_only=True)
class SpeculationPlan:
    """A checked method of speculation: what its caches need, and how to load its proposer."""

    method: str
    tokens: int
    load: Callable[[Model, Loader], ProposerFactory]
    checkpoint: Checkpoint | None = None  # the drafter's, if that is not the target's
    cache: CacheLayout | None = None
    state: StateShape | None = None
    context: int | None = None
    reads_next_token: bool = False  # what it caches at a position depends on the token after
    draft_cost: float = 0.0  # of one token, as a share of the target's step
    is_default: bool = False  # nobody asked for it, so it must cost next to nothing

    def speculator(self, build: ProposerFactory, context: DraftContext, target: ModelConfig) -> Speculator:
        # A mixture of experts reads more weights for each token in the step.
        row_cost = 0.4 if getattr(target, "num_experts_per_tok", None) else 0.2
        # Each drafted token borrows a state slot, which may evict a state that a later prompt could use.
        spare_slots = context.slots // 8 if self.is_default and context.slots else self.tokens
        return Speculator(
            build(context),
            min(self.tokens, spare_slots),
            min(self.context or context.max_model_len, context.max_model_len),
            row_cost,
            self.draft_cost,
            _DEFAULT_MAX_RUNNING if self.is_default else math.inf,
        )


def plan_speculation(
    settings: SpeculationSettings, target: Checkpoint, config: ModelConfig, context: int
) -> SpeculationPlan:
    plan = _plan(settings, target, config, context)
    return replace(plan, context=min(filter(None, (plan.context, settings.max_model_len)), default=None))


def plan_default_speculation() -> SpeculationPlan:
    return replace(_plan_ngram(SpeculationSettings(method="ngram")), is_default=True)


def _plan(
    settings: SpeculationSettings, target: Checkpoint, config: ModelConfig, context: int
) -> SpeculationPlan:
    if settings.method == "ngram":
        return _plan_ngram(settings)
    if settings.method == "mtp":
        return _plan_mtp(settings, target, config)
    draft = open_checkpoint(settings.model or "", settings.revision)
    if settings.method == "dspark" or (settings.method is None and is_dspark(draft.config)):
        return _plan_dspark(settings, draft, config)
    return _plan_draft_model(settings, draft, target, config, context)


def _draft_tokens(settings: SpeculationSettings, n_predict: Any, default: int | None) -> int:
    if n_predict is not None and (type(n_predict) is not int or n_predict < 1):
        raise speculation_error(f"the draft's n_predict must be a positive integer; got {n_predict!r:.80}")
    tokens: int | None = settings.num_speculative_tokens or n_predict or default
    if tokens is None or tokens > MOST_DRAFT_TOKENS:
        raise speculation_error(
            f"give num_speculative_tokens, since the draft has no block_size of {MOST_DRAFT_TOKENS} or less"
        )
    if n_predict and tokens > n_predict and tokens % n_predict:
        raise speculation_error(
            f"num_speculative_tokens ({tokens}) must be at most the draft's n_predict ({n_predict}), "
            "or a multiple of it"
        )
    return tokens


def _plan_ngram(settings: SpeculationSettings) -> SpeculationPlan:
    longest = settings.prompt_lookup_max or max(8, settings.prompt_lookup_min or 0)
    proposer = NgramProposer(settings.prompt_lookup_min or min(2, longest), longest)
    return SpeculationPlan(
        method="ngram", tokens=_draft_tokens(settings, None, 11), load=lambda *_: lambda _: proposer
    )


def _plan_mtp(settings: SpeculationSettings, target: Checkpoint, config: ModelConfig) -> SpeculationPlan:
    if settings.model is not None and os.path.realpath(settings.model) != os.path.realpath(target.name):
        raise speculation_error(
            "the method mtp drafts with the served model's own layer, and takes no other model"
        )
    if not isinstance(config, Qwen35Config):
        raise speculation_error(
            f"the method mtp needs a Qwen3.5 model, and {target.name} has no MTP draft block"
        )

    def load(model: Model, loader: Loader) -> ProposerFactory:
        assert isinstance(model, Llama)
        if not any(name.startswith("mtp.") for name in loader.weights.shapes()):
            raise speculation_error(
                f"{target.name} has no MTP draft block: neither mtp.* tensors nor a GGUF's nextn ones"
            )
        layer = MtpLayer(config, model, loader.at("mtp"))
        loader.weights.reject_unused_tensors(tuple(f"mtp.layers.{digit}" for digit in range(1, 10)))
        return partial(MtpProposer, config=config, trunk=model, layer=layer)

    tokens = _draft_tokens(settings, target.config.get("n_predict", config.mtp_num_hidden_layers or 1), None)
    return SpeculationPlan(
        method="mtp",
        tokens=tokens,
        load=load,
        cache=CacheLayout(mtp_cache_shape(config)),
        reads_next_token=True,
        draft_cost=0.1,
    )


def _plan_draft_model(
    settings: SpeculationSettings,
    draft: Checkpoint,
    target: Checkpoint,
    target_config: ModelConfig,
    context: int,
) -> SpeculationPlan:
    if is_dspark(draft.config):
        raise speculation_error(f"{draft.name} is a DSpark draft, which needs the method dspark")
    config = read_config(draft)
    if not isinstance(config, LlamaConfig) or not isinstance(target_config, LlamaConfig):
        raise speculation_error("the method draft_model is for text models only")
    config.fit_to(context)
    if config.state_shape() and not target_config.state_shape():
        raise speculation_error(
            f"{draft.name} has recurrent layers, so it can draft only for a model that has too"
        )
    ours, theirs = (Tokenizer(each.tokenizer_files()) for each in (draft, target))
    # Relatives add different control tokens at the end, which costs only a few drafts.
    shared = range(0, min(config.vocab_size, target_config.vocab_size) * 9 // 10, 7)
    if any(ours.token_bytes(token) != theirs.token_bytes(token) for token in shared):
        raise speculation_error(f"{draft.name} and {target.name} have different vocabularies")

    def load(_: Model, loader: Loader) -> ProposerFactory:
        weights = draft.open_weights(settings.quantization)
        if loader.ops.device_memory_left() is None:
            require_memory(
                draft.name, EngineSettings(quantization=settings.quantization), loader.ops, weights
            )
        model = config.load(Loader(loader.ops, weights))
        weights.reject_unused_tensors()
        return partial(
            DraftModelProposer, config=config, model=model, target_vocabulary=target_config.vocab_size
        )

    return SpeculationPlan(
        method="draft_model",
        tokens=_draft_tokens(settings, draft.config.get("n_predict"), 4),
        load=load,
        checkpoint=draft,
        cache=config.cache_layout(),
        state=config.state_shape(),
        context=config.context_length(),
        draft_cost=_size(config) / _size(target_config) * (0.5 if settings.quantization else 1),
    )


def _size(config: LlamaConfig) -> int:
    """Roughly how many weights a token goes through."""
    return config.hidden_size * (config.vocab_size + 12 * config.hidden_size * config.num_hidden_layers)


def _plan_dspark(settings: SpeculationSettings, draft: Checkpoint, target: ModelConfig) -> SpeculationPlan:
    if not is_dspark(draft.config) or not isinstance(target, LlamaConfig):
        raise speculation_error(f"{draft.name} is not a DSpark draft for this model")
    draft.config = flattened(draft.config)
    if settings.dspark_draft_topk is not None:
        draft.config["dspark_draft_topk"] = settings.dspark_draft_topk
    config = draft.config_as(DsparkConfig)
    block_size = config.block_size or config.dspark_block_size
    tokens = _draft_tokens(settings, draft.config.get("n_predict"), block_size)
    if isinstance(target, Qwen3OmniConfig) and tokens != block_size:
        raise speculation_error(
            f"for Qwen3-Omni, num_speculative_tokens ({tokens}) must equal "
            f"the draft's block_size ({block_size})"
        )
    _check_dspark(config, target)

    def load(model: Model, loader: Loader) -> ProposerFactory:
        assert isinstance(model, Llama)
        stored = {name.removeprefix("model."): each for name, each in draft.stored_tensors().items()}
        unused = _UNUSED_BY_DSPARK + ("d2t",) * (config.draft_vocab_size in (None, config.vocab_size))
        used = {name: each for name, each in stored.items() if not name.startswith(unused)}
        weights = Weights(used, draft.config_name, draft.stored_name, settings.quantization)
        stack = Dspark(config, model, target.vocab_size, Loader(loader.ops, weights))
        weights.reject_unused_tensors()
        model.tap(config.target_layer_ids)
        return partial(DsparkProposer, model=stack)

    return SpeculationPlan(
        method="dspark",
        tokens=tokens,
        load=load,
        checkpoint=draft,
        cache=config.cache_layout(),
        context=config.context_length(),
        draft_cost=0.05,
    )


def _check_dspark(config: DsparkConfig, target: LlamaConfig) -> None:
    width, layers = config.target_hidden_size or config.hidden_size, target.num_hidden_layers
    vocabulary = config.draft_vocab_size or config.vocab_size
    for holds, problem in (
        (
            width == target.hidden_size,
            f"target_hidden_size is {width}, but the target's is {target.hidden_size}",
        ),
        (
            all(-1 <= layer < layers for layer in config.target_layer_ids),
            f"target_layer_ids {config.target_layer_ids} are not all among the target's {layers} layers",
        ),
        (
            config.vocab_size >= target.vocab_size,
            f"vocab_size is {config.vocab_size}, less than the target's {target.vocab_size}",
        ),
        (config.mask_token_id < config.vocab_size, "mask_token_id is outside its vocabulary"),
        ((config.dspark_draft_topk or 1) <= vocabulary, f"dspark_draft_topk must be from 1 to {vocabulary}"),
    ):
        if not holds:
            raise speculation_error(f"the DSpark draft's {problem}")
