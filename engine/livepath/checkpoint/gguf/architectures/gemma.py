"""Gemma 3."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from livepath.checkpoint.gguf.architectures.base import Architecture, Config, shifted
from livepath.checkpoint.gguf.metadata import GgufMetadata, rope_settings
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

_PATTERN = "attention.sliding_window_pattern"
_LAYERS_OF_27B = 62


class Gemma3(Architecture):
    keys: ClassVar[dict[str, str]] = Architecture.keys | {
        "final_logit_softcapping": "final_logit_softcapping"
    }
    tensors: ClassVar[dict[str, str]] = Architecture.tensors | {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }

    def config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().config(file)
        window = file.count("attention.sliding_window", 0)
        period = 6 if file.is_list(_PATTERN) else file.count(_PATTERN, 6)
        local = {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa") or 10000.0}
        return config | {
            "sliding_window": window or None,
            "layer_types": file.layer_types(
                "sliding_attention" if window else "full_attention", _PATTERN, period
            ),
            "rope_parameters": {"full_attention": config["rope_parameters"], "sliding_attention": local},
            "query_pre_attn_scalar": _attention_scalar(config),
            "final_logit_softcapping": config.get("final_logit_softcapping") or None,
        }

    def assumed(self, config: Config) -> dict[str, Any]:
        return super().assumed(config) | {"query_pre_attn_scalar": _attention_scalar(config)}

    def rope_settings(self, rope: dict[str, Any]) -> dict[str, Any]:
        local = rope_settings(rope["sliding_attention"])
        if len(local) > 1:
            raise ModelError("GGUF has no place for this model's RoPE scaling in its sliding layers.")
        return rope_settings(rope["full_attention"]) | {"rope.freq_base_swa": local["rope.freq_base"]}

    def window_settings(self, config: Config) -> dict[str, Any]:
        slides = [kind == "sliding_attention" for kind in config["layer_types"]]
        if not any(slides):
            return {}
        period = [*slides, False].index(False) + 1
        is_regular = slides == [(layer + 1) % period > 0 for layer in range(len(slides))]
        return {
            "attention.sliding_window": config["sliding_window"],
            _PATTERN: period if is_regular else slides,
        }

    def from_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        return _with_gains(tensors, -1)

    def to_gguf(
        self, tensors: Mapping[str, StoredTensor], config: Config
    ) -> Iterator[tuple[str, StoredTensor]]:
        return _with_gains(tensors, 1)


def _attention_scalar(config: Config) -> int:
    """No key holds it. llama.cpp knows the one model that differs by its depth."""
    if config["num_hidden_layers"] == _LAYERS_OF_27B:
        return int(config["hidden_size"] // (config["num_attention_heads"] or 1))
    return int(config["head_dim"])


def _with_gains(tensors: Mapping[str, StoredTensor], shift: float) -> Iterator[tuple[str, StoredTensor]]:
    return ((name, shifted(each, shift) if "norm" in name else each) for name, each in tensors.items())
