"""Pooling, which reduces a text's hidden states to one vector, and the small layers that may follow it.

These run on the host in float32, one text at a time, so a result does not depend on the batch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livepath.checkpoint import Mode
from livepath.errors import GenerationError, ModelError
from livepath.layers.loader import Loader

Floats = NDArray[np.float32]
HeadLayer = Callable[[Tensor], Tensor]

_ACTIVATIONS: Mapping[str, HeadLayer] = {
    "identity": lambda x: x,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
}


@dataclass(frozen=True)
class Pooler:
    modes: Sequence[Mode]
    head: Sequence[HeadLayer] = ()

    def __call__(self, states: Floats, skipped: int = 0) -> Floats:
        """Pools the states of a text's tokens, but for the first `skipped`."""
        skipped = min(skipped, len(states) - 1)
        vector = torch.from_numpy(np.concatenate([_pooled(mode, states, skipped) for mode in self.modes]))
        for layer in self.head:
            vector = layer(vector)
        if not vector.isfinite().all():
            raise GenerationError("The model produced hidden states that are not finite.")
        return vector.numpy()


def _pooled(mode: Mode, states: Floats, skipped: int) -> Floats:
    kept = states[skipped:]
    weights = np.arange(skipped + 1, len(states) + 1, dtype=np.float32)[:, None]
    reductions: Mapping[Mode, Callable[[], Floats]] = {
        "cls": lambda: kept[0],
        "lasttoken": lambda: kept[-1],
        "max": lambda: kept.max(0),
        "mean": lambda: kept.sum(0) / len(kept),
        "mean_sqrt_len_tokens": lambda: kept.sum(0) / len(kept) ** 0.5,
        "weightedmean": lambda: (kept * weights).sum(0) / weights.sum(),
    }
    return reductions[mode]()


def dense(weight: Tensor, bias: Tensor | None = None) -> HeadLayer:
    # Not a BLAS product, whose threads would spin beside the kernels' own.
    matrix, offsets = weight.numpy(), 0.0 if bias is None else bias
    return lambda x: torch.from_numpy((matrix * x.numpy()).sum(1)) + offsets


def load_dense(loader: Loader, outputs: int, inputs: int, bias: bool = True) -> HeadLayer:
    return dense(loader.floats("weight", outputs, inputs), loader.floats("bias", outputs) if bias else None)


def load_head_norm(loader: Loader, width: int, epsilon: float, bias: bool = True) -> HeadLayer:
    gain, offsets = loader.floats("weight", width), loader.floats("bias", width) if bias else None
    return lambda x: functional.layer_norm(x, (width,), gain, offsets, epsilon)


def activation(name: str) -> HeadLayer:
    """Finds an activation by transformers' name for it, or by the full name of its torch class."""
    if (found := _ACTIVATIONS.get(name.rpartition(".")[2].lower())) is None:
        raise ModelError(f"The activation {name:.80} is not supported. These are: {', '.join(_ACTIVATIONS)}.")
    return found
