"""The base class of the families' GGUF mappings: metadata keys, tensor names and changes to tensors."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import torch

from livepath.checkpoint.blocks import as_floats
from livepath.checkpoint.gguf.header import Header
from livepath.checkpoint.gguf.metadata import GgufMetadata, rope_metadata
from livepath.checkpoint.gguf.names import LAYER_TENSORS
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

Config: TypeAlias = Mapping[str, Any]
Tensors: TypeAlias = Mapping[str, StoredTensor]
NamedTensors: TypeAlias = Iterator[tuple[str, StoredTensor]]
# Keys with these endings hold floats, and the others hold integers.
_REAL = ("epsilon", "scale", "softcapping")


@dataclass(frozen=True)
class GgufArchitecture:
    """The mapping between a family's transformers checkpoint and one of llama.cpp's architectures.

    This base class maps a plain decoder, such as Qwen3. A family overrides only what differs.
    """

    name: str  # the file's general.architecture

    # Config keys that GGUF holds unchanged, under these names.
    config_keys: ClassVar[dict[str, str]] = {
        "max_position_embeddings": "context_length",
        "hidden_size": "embedding_length",
        "intermediate_size": "feed_forward_length",
        "num_attention_heads": "attention.head_count",
        "num_key_value_heads": "attention.head_count_kv",
        "rms_norm_eps": "attention.layer_norm_rms_epsilon",
        "num_experts_per_tok": "expert_used_count",
    }
    tensor_names: ClassVar[dict[str, str]] = LAYER_TENSORS
    keeps_draft: ClassVar[bool] = False  # whether the file's multi-token prediction layers are used

    def describes(self, header: Header) -> bool:
        """Whether a file is of this architecture. One that is called `llama` and has experts is Mixtral."""
        return header.metadata.get("general.architecture") == self.name and not header.metadata.get(
            "llama.expert_count"
        )

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        """Converts a file's metadata to a transformers config."""
        stated = {ours: key for ours, key in self.config_keys.items() if file.get(key) is not None}
        config = {
            ours: file.get(key) if key.endswith(_REAL) else file.count(key) for ours, key in stated.items()
        }
        heads = file.count("attention.head_count")
        return config | {
            "num_hidden_layers": file.layers(),
            "num_key_value_heads": config.get("num_key_value_heads") or heads,
            "head_dim": self.head_size(file),
            "tie_word_embeddings": "output.weight" not in file.header.tensors,
            "attention_bias": file.has_tensor(".attn_q.bias") or file.has_tensor(".attn_qkv.bias"),
            "is_causal": file.get("attention.causal"),
            "rope_parameters": file.rope(),
        }

    def head_size(self, file: GgufMetadata) -> int:
        even_share = file.count("embedding_length") // (file.count("attention.head_count") or 1)
        size = file.count("attention.key_length", 0) or even_share
        for key in self.head_size_keys():
            if file.get(key) not in (None, size):
                raise ModelError(
                    f"The GGUF file has a {key} of {file.get(key)!r:.40}; it must be the head size, {size}."
                )
        return size

    def head_size_keys(self) -> tuple[str, ...]:
        return ("attention.key_length", "attention.value_length", "rope.dimension_count")

    def metadata(self, config: Config) -> dict[str, Any]:
        """Converts a validated config, with its defaults filled in, to metadata.

        It reverses `read_config`.
        """
        for key, value in self.assumed_config(config).items():
            if config.get(key) not in (None, value):
                raise ModelError(
                    f"GGUF has no place for this model's {key} of {config[key]!r:.60}: "
                    f"llama.cpp takes it to be {value!r:.60}."
                )
        return (
            {key: config.get(ours) for ours, key in self.config_keys.items()}
            | dict.fromkeys(self.head_size_keys(), config.get("head_dim"))
            | self.rope_metadata(config["rope_parameters"])
            | self.window_metadata(config)
        )

    def assumed_config(self, config: Config) -> dict[str, Any]:
        """Returns config values that llama.cpp assumes. A model with other values cannot be written."""
        return {"attention_bias": False, "mlp_bias": False}

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        return rope_metadata(rope, "divisors")

    def window_metadata(self, config: Config) -> dict[str, Any]:
        """Limits the context to the sliding window, which llama.cpp ignores for this architecture."""
        slides = "sliding_attention" in (config.get("layer_types") or ["sliding_attention"])
        window = config.get("sliding_window") if slides else None
        if not window or window >= config["max_position_embeddings"]:
            return {}
        logging.getLogger(__name__).warning(
            "GGUF has no sliding window for %s, so the file's context is the window, %d tokens.",
            self.name,
            window,
        )
        return {"context_length": window}

    def fused_tensors(self, config: Config, layer: int) -> dict[str, dict[str, int]]:
        """Returns the tensors that some files fuse, each with the number of rows of each of its parts."""
        queries, keys = (
            config[f"num_{kind}_heads"] * config["head_dim"] for kind in ("attention", "key_value")
        )
        width = config.get("moe_intermediate_size") or config.get("intermediate_size", 0)
        return {
            "attn_qkv": {"attn_q": queries, "attn_k": keys, "attn_v": keys},
            "ffn_gate_up_exps": {"ffn_gate_exps": width, "ffn_up_exps": width},
        }

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        """Undoes `to_gguf`. Both take and return tensors under transformers' names."""
        yield from tensors.items()

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        """Changes the tensors that llama.cpp stores differently from transformers."""
        yield from tensors.items()


def mapped_values(stored: StoredTensor, change: Callable[[torch.Tensor], torch.Tensor]) -> StoredTensor:
    """Returns a tensor of the same shape, whose values go through `change` when they are read."""
    return StoredTensor(stored.label, stored.shape, lambda: change(as_floats(stored.read(), torch.float32)))


def plus_constant(stored: StoredTensor, by: float) -> StoredTensor:
    """Adds a constant, for norms whose gain is one plus their weight. GGUF stores the gain itself."""
    return mapped_values(stored, lambda weight: weight + by)
