"""Which models can be split between how many ranks, what each rank gets, and what they must agree on."""

from dataclasses import replace
from importlib.metadata import version

import torch
from torch import distributed

from livepath.checkpoint import Checkpoint, Weights
from livepath.config import DTYPES, EngineSettings
from livepath.errors import SettingsError
from livepath.layers import divides_heads, partition_heads
from livepath.machine import usable_cores
from livepath.models import ModelConfig
from livepath.models.llama import LlamaConfig
from livepath.models.registry import family_of
from livepath.models.voxtral import VoxtralConfig
from livepath.ops import CacheLayout, CacheShape, Ops, chosen_device
from livepath.parallel.channel import Message
from livepath.parallel.process import SHARED_SETTINGS

_WIDTHS = ("vocab_size", "intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size")


def bind_rank(settings: EngineSettings, rank: int) -> EngineSettings:
    """Selects this rank's GPU, and returns settings that give it its share of the node's cores."""
    ranks = settings.ranks_per_node
    if not distributed.is_available():
        raise SettingsError("--tensor-parallel-size needs a build of torch that has torch.distributed.")
    cores = max(1, usable_cores() // ranks)
    own = replace(settings, threads=settings.threads or cores, expert_cache=0)
    if chosen_device(settings) != "cuda" or not torch.cuda.is_available():
        return own
    if torch.cuda.device_count() < ranks:
        raise SettingsError(
            f"--tensor-parallel-size {settings.tensor_parallel_size} needs {ranks} GPUs on this node, "
            f"and torch finds {torch.cuda.device_count()}."
        )
    torch.cuda.set_device(rank % ranks)
    return own


def require_divisible(checkpoint: Checkpoint, config: ModelConfig, size: int) -> LlamaConfig:
    flag = f"--tensor-parallel-size {size}"
    if not isinstance(config, LlamaConfig) or isinstance(config, VoxtralConfig) or config.state_shape():
        kind = "has recurrent layers" if config.state_shape() else "is a model of audio"
        raise SettingsError(
            f"{flag} is for dense and MoE attention models, and {checkpoint.name} "
            f"({family_of(checkpoint).model_type}) {kind}. Use one rank, with more --threads."
        )
    heads, layout = config.num_attention_heads, config.cache_layout()
    shapes = filter(None, (layout.full, layout.sliding))
    kv_counts = sorted({heads if shape.latent_dim else shape.kv_heads for shape in shapes})

    def divides(ranks: int) -> bool:
        return all(divides_heads(heads, count, ranks) for count in kv_counts)

    if not divides(size):
        sizes, kv_heads = (
            ", ".join(map(str, filter(divides, range(1, heads + 1)))),
            " or ".join(map(str, kv_counts)),
        )
        raise SettingsError(
            f"{flag} does not divide the {heads} attention heads and {kv_heads} KV heads of "
            f"{checkpoint.name}. The sizes that do are {sizes}."
        )
    for key in _WIDTHS:
        if (width := getattr(config, key, None)) and width < size:
            raise SettingsError(f"{flag} does not divide the {key} of {checkpoint.name}, which is {width}.")
    return config


def local_cache_layout(config: LlamaConfig, rank: int, size: int) -> CacheLayout:
    def local(shape: CacheShape) -> CacheShape:
        _, kv_heads = partition_heads(config.num_attention_heads, shape.kv_heads, rank, size)
        return shape if shape.latent_dim else replace(shape, kv_heads=kv_heads.size)

    layout = config.cache_layout()
    return replace(layout, full=local(layout.full), sliding=layout.sliding and local(layout.sliding))


def fingerprint(settings: EngineSettings, ops: Ops, config: ModelConfig, weights: Weights) -> Message:
    """Returns everything that must be equal on all ranks.

    That includes the kernels: each rank runs the routers itself, and different rounding could choose
    different experts.
    """
    flags = {
        f"flag --{name.replace('_', '-')}": str(getattr(settings, name)).lower() for name in SHARED_SETTINGS
    }
    return {
        "Livepath version": version("livepath"),
        **flags,
        "flag --dtype": DTYPES[settings.dtype],
        "back end (--device, --instruction-set)": ops.description.partition(",")[0],
        **{f"model's {key}": str(value) for key, value in config.model_dump().items()},
        "digest of the model's weights": weights.digest(),
    }


def require_same(ours: Message, theirs: Message, rank: int) -> None:
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            raise SettingsError(
                f"The ranks differ in the {key}: {ours.get(key)!s:.80} on rank 0, "
                f"and {theirs.get(key)!s:.80} on rank {rank}."
            )
