"""Phi-3, Phi-3.5-mini, Phi-4 and Phi-4-mini: Llama with fused projections, and often with LongRoPE."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import ATTN_FACTOR, ROPE_KEYS, GgufMetadata, rope_metadata
from livepath.checkpoint.layouts import cut_rows, joined_rows
from livepath.models.base import Family
from livepath.models.llama import FULL
from livepath.models.mistral import WindowedConfig

_TRAINED = "original_max_position_embeddings"
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


class Phi3Config(WindowedConfig):
    max_position_embeddings: PositiveInt = 4096
    original_max_position_embeddings: PositiveInt = 4096
    rms_norm_eps: NonNegativeFloat = 1e-5
    sliding_window: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_long_rope(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Early configs have other names for LongRoPE, and all keep its trained length outside it."""
        for name in ("rope_scaling", "rope_parameters"):
            if isinstance(rope := keys.get(name), Mapping) and (
                rope.get("rope_type") or rope.get("type")
            ) in ("su", "yarn", "longrope"):
                trained = keys.get(_TRAINED) or rope.get(_TRAINED) or 4096
                keys = keys | {name: {**rope, "rope_type": "longrope", _TRAINED: trained}}
        return keys

    def supports_partial_rope(self) -> bool:
        return True

    def with_defaults(self) -> dict[str, Any]:
        return super().with_defaults() | {
            "partial_rotary_factor": self.rotary_dim() / self.cache_shape().head_dim
        }


def _unfused(tensors: Tensors, config: Config) -> NamedTensors:
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    keys = (config.get("num_key_value_heads") or heads) * head_dim
    rows = {"qkv_proj": (heads * head_dim, keys, keys), "gate_up_proj": (config["intermediate_size"],) * 2}
    for name, stored in tensors.items():
        module = name.removesuffix(".weight").rpartition(".")[2]
        if module in _FUSED:
            names = (name.replace(module, part) for part in _FUSED[module])
            yield from cut_rows(stored, dict(zip(names, rows[module], strict=True)))
        else:
            yield name, stored


class Phi3Gguf(GgufArchitecture):
    """llama.cpp's `phi3`, which keeps the projections fused."""

    tensor_names: ClassVar[dict[str, str]] = {
        ours: own for ours, own in GgufArchitecture.tensor_names.items() if own != "ffn_up"
    } | {"self_attn.qkv_proj": "attn_qkv", "mlp.gate_up_proj": "ffn_up"}

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        return config | {
            "partial_rotary_factor": file.rotated_share(config["head_dim"]),
            "sliding_window": file.count("attention.sliding_window", 0) or None,
        }

    def head_size_keys(self) -> tuple[str, ...]:
        return ("attention.key_length", "attention.value_length")

    def metadata(self, config: Config) -> dict[str, Any]:
        return super().metadata(config) | {
            "rope.dimension_count": round(config["head_dim"] * config["partial_rotary_factor"]),
        }

    def window_metadata(self, config: Config) -> dict[str, Any]:
        """GGUF has one window for every layer."""
        if FULL in config["layer_types"]:
            return {"attention.sliding_window": 0} | super().window_metadata(config)
        return {"attention.sliding_window": config["sliding_window"]}

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return super().assumed_config(config) | {
            "head_dim": config["hidden_size"] // config["num_attention_heads"]
        }

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        if rope.get("rope_type") != "longrope":
            return rope_metadata(rope)
        return {ROPE_KEYS[key]: rope[key] for key in ("rope_theta", _TRAINED)} | {
            ATTN_FACTOR: rope["attention_factor"]
        }

    def fused_tensors(self, config: Config, layer: int) -> dict[str, dict[str, int]]:
        return {}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _unfused(tensors, config)

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        for name, stored in tensors.items():
            module = name.removesuffix(".weight").rpartition(".")[2]
            whole = next((whole for whole, parts in _FUSED.items() if module in parts), None)
            if whole is None:
                yield name, stored
            elif module == _FUSED[whole][0]:
                yield (
                    name.replace(module, whole),
                    joined_rows([tensors[name.replace(module, part)] for part in _FUSED[whole]]),
                )


FAMILIES = (
    Family(
        model_type="phi3",
        config=Phi3Config,
        architectures=("Phi3ForCausalLM",),
        gguf=(Phi3Gguf("phi3"),),
        rearranged=_unfused,
    ),
)
