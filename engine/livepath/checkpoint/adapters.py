"""Opens a LoRA adapter, from peft or GGUF, as pairs of thin matrices that are not merged into the model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch

from livepath.checkpoint.base import Checkpoint
from livepath.checkpoint.blocks import as_floats
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.gguf.adapter import GgufAdapter
from livepath.checkpoint.gguf.architecture import Config, NamedTensors, Tensors
from livepath.checkpoint.gguf.location import default_gguf, named_gguf
from livepath.checkpoint.lora import ADAPTER_CONFIG, Adapter, LowRankPair, not_switchable
from livepath.checkpoint.source import locate
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

MAX_RANK = 1024


@dataclass(frozen=True)
class SwitchableAdapter:
    name: str
    source: str
    pairs: Mapping[str, LowRankPair]  # by the module that each changes
    is_gguf: bool

    @cached_property
    def digest(self) -> bytes:
        """Covers all that it does to a model, so that cached prefixes tell adapters apart."""
        digest = hashlib.sha256()
        for module, (a, b) in sorted(self.pairs.items()):
            digest.update(f"{module} {len(a)}".encode() + a.numpy().tobytes() + b.numpy().tobytes())
        return digest.digest()

    @property
    def parameters(self) -> int:
        return sum(a.numel() + b.numel() for a, b in self.pairs.values())

    def not_switchable(self, reason: str) -> ModelError:
        return not_switchable(self.source, reason)


def open_adapter(
    name: str, source: str, base: Checkpoint, family: FamilyFormat, config: Config
) -> SwitchableAdapter:
    """`source` is a folder, a GGUF file or a Hub repository. `config` is the model's, with its defaults."""
    pairs, is_gguf = _read_pairs(source, base, family, config)
    ignored = family.ignored_prefixes({}, base.config) if family.ignored_prefixes else ()
    used = {module: pair for module, pair in pairs.items() if not module.startswith(ignored)}
    return _checked(SwitchableAdapter(name, source, used, is_gguf))


def _read_pairs(
    source: str, base: Checkpoint, family: FamilyFormat, config: Config
) -> tuple[Mapping[str, LowRankPair], bool]:
    """Also returns whether they come from a GGUF file."""
    if (file := named_gguf(source, None)) is None:
        folder = locate(source, None)
        if folder.find(ADAPTER_CONFIG):
            pairs = Adapter(source, folder).pairs(family, base.stored_tensors)
            if family.rearranged:
                pairs = _rearranged(pairs, family.rearranged, config)
            return pairs, False
        if (file := default_gguf(folder)) is None:
            raise ModelError(f"{source} is not a LoRA adapter: it has no {ADAPTER_CONFIG} and no GGUF file.")
    return GgufAdapter(source, file).pairs(family, config), True


def _rearranged(
    pairs: Mapping[str, LowRankPair], rearrange: Callable[[Tensors, Config], NamedTensors], config: Config
) -> dict[str, LowRankPair]:
    """B has the rows of the matrix that it changes, so it is split as a fused projection is."""
    ups = {
        f"{module}.weight": StoredTensor(module, tuple(b.shape), b.clone) for module, (_, b) in pairs.items()
    }
    return {
        name.removesuffix(".weight"): LowRankPair(pairs[b.label].a, as_floats(b.read(), torch.float32))
        for name, b in rearrange(ups, config)
    }


def _checked(adapter: SwitchableAdapter) -> SwitchableAdapter:
    if not adapter.pairs:
        raise ModelError(f"The adapter {adapter.source} changes none of the text model's layers.")
    for module, (a, b) in adapter.pairs.items():
        if len(a) > MAX_RANK:
            raise adapter.not_switchable(f"has a rank of {len(a)}, which is more than {MAX_RANK}")
        if not (a.isfinite().all() and b.isfinite().all()):
            raise ModelError(f"The adapter {adapter.source} has a value that is not finite, for {module}.")
    return adapter
