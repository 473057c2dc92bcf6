"""Llama, Mistral and Granite."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.gguf.architectures.base import Architecture, Config
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.checkpoint.weights import StoredTensor


class Llama(Architecture):
    keys: ClassVar[dict[str, str]] = Architecture.keys | {
        "num_local_experts": "expert_count",
        "attention_multiplier": "attention.scale",
        "embedding_multiplier": "embedding_scale",
        "residual_multiplier": "residual_scale",
        "logits_scaling": "logit_scale",
    }

    def config(self, file: GgufMetadata) -> dict[str, Any]:
        # To llama.cpp a multiplier of zero is an absent one.
        config = {
            key: value for key, value in super().config(file).items() if value or "_multiplier" not in key
        }
        config.setdefault("attention_multiplier", max(config["head_dim"], 1) ** -0.5)
        return config | {"mlp_bias": file.has_tensor(".ffn_up.bias")}

    def assumed(self, config: Config) -> dict[str, Any]:
        return {}

    def from_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        return _with_rotated_rows(tensors, (-1, config["head_dim"] // 2, 2))

    def to_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        return _with_rotated_rows(tensors, (-1, 2, config["head_dim"] // 2))


def _with_rotated_rows(
    tensors: Mapping[str, StoredTensor], axes: tuple[int, ...]
) -> Iterator[tuple[str, StoredTensor]]:
    """The two outputs that RoPE turns together are side by side in GGUF, and half a head apart for us."""
    for name, stored in tensors.items():
        is_rotated = ".q_proj." in name or ".k_proj." in name
        yield (
            name,
            replace(stored, read=partial(_transposed, stored, axes), locate=None) if is_rotated else stored,
        )


def _transposed(stored: StoredTensor, axes: tuple[int, ...]) -> Weight:
    order: NDArray[np.intp] = np.arange(stored.shape[0]).reshape(axes).swapaxes(1, 2).flatten()
    rows = stored.read()
    return rows[order] if len(stored.shape) > 1 else as_floats(rows, torch.float32)[:, order]
