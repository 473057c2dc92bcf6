"""llama.cpp's `llama`, and the base of the other architectures that reorder queries and keys as it does."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.checkpoint.weights import StoredTensor


class LlamaGguf(GgufArchitecture):
    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        return super().read_config(file) | {"mlp_bias": file.has_tensor(".ffn_up.bias")}

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return {}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _permute_qk_rows(tensors, (-1, config["head_dim"] // 2, 2))

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _permute_qk_rows(tensors, (-1, 2, config["head_dim"] // 2))


def _permute_qk_rows(tensors: Tensors, axes: tuple[int, ...]) -> NamedTensors:
    """Reorders rows for RoPE, whose pairs are adjacent in GGUF and half a head apart in transformers."""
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
