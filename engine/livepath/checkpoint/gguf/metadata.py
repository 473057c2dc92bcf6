"""Reads a GGUF file's `<architecture>.*` keys, and maps the RoPE and sampling keys to transformers'."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from livepath.checkpoint.gguf.header import Header
from livepath.errors import ModelError

ROPE_KEYS = {
    "rope_theta": "rope.freq_base",
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
}
SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}
# llama.cpp uses the usual values, whatever a file says.
_YARN_KEYS = {
    "extrapolation_factor": "rope.scaling.yarn_ext_factor",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "truncate": "rope.scaling.yarn_truncate",
}
_USUAL_YARN = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
# llama.cpp multiplies YaRN's scale by this.
ATTN_FACTOR = "rope.scaling.attn_factor"
_MROPE_SECTIONS = "rope.dimension_sections"
YARN_SLOPE = "rope.scaling.yarn_log_multiplier"  # mscale_all_dim, or for DeepSeek a tenth of it


@dataclass(frozen=True)
class GgufMetadata:
    architecture: str
    header: Header

    def get(self, key: str) -> Any:
        """Returns a key's value. A list with the same value for every layer is reduced to that value."""
        value = self._raw(key)
        return (
            value[0] if isinstance(value, list) and value and value.count(value[0]) == len(value) else value
        )

    def count(self, key: str, default: int | None = None) -> int:
        """Returns a key that must be a whole number, since others are derived from it before validation."""
        value = default if self.get(key) is None else self.get(key)
        if type(value) is not int or value < 0:
            problem = "Field required" if value is None else f"it must be a whole number, not {value!r:.40}"
            raise ModelError(f"Cannot use the GGUF metadata: {self.architecture}.{key}: {problem}")
        return value

    def counts(self, key: str) -> list[int]:
        """Returns a whole number for each layer, from a key that holds one for all or a list."""
        layers, values = max(1, min(self.layers(), len(self.header.tensors))), self.get(key)
        if not isinstance(values, list):
            return [self.count(key)] * layers
        if len(values) < layers or any(type(value) is not int or value < 0 for value in values):
            raise ModelError(
                f"Cannot use the GGUF metadata: {self.architecture}.{key}: "
                "it must have a whole number for each layer"
            )
        return values[:layers]

    def rotated_share(self, head_dim: int) -> float:
        """Returns `partial_rotary_factor`."""
        return self.count("rope.dimension_count", head_dim) / (head_dim or 1)

    def layers(self) -> int:
        """Counts the layers, without those of a draft model."""
        return self.count("block_count") - self.count("nextn_predict_layers", 0)

    def layer_types(self, other: str, flags_key: str, period: int) -> list[str]:
        """Lists `other` for each flagged layer, and full attention for the rest.

        If the file has no flags, every `period`th layer has full attention.
        """
        layers = min(self.layers(), len(self.header.tensors))  # a wrong count must cost no memory
        flags = self._raw(flags_key)
        if not isinstance(flags, list):
            flags = [period == 0 or (layer + 1) % period for layer in range(layers)]
        return [other if flag else "full_attention" for flag in flags[:layers]]

    def is_list(self, key: str) -> bool:
        return isinstance(self._raw(key), list)

    def has_tensor(self, ending: str) -> bool:
        return any(label.endswith(ending) for label in self.header.tensors)

    def rope(self) -> dict[str, Any]:
        rope = {ours: self.get(key) for ours, key in (ROPE_KEYS | _YARN_KEYS).items()}
        rope["factor"] = rope["factor"] or self.get("rope.scale_linear") or None
        rope["rope_theta"] = rope["rope_theta"] or 10000.0
        if rope["rope_type"] == "none":
            rope["rope_type"] = "default"
        elif rope["rope_type"] is None and rope["factor"]:
            rope["rope_type"] = "linear"
        if self.has_tensor("rope_factors_long.weight"):
            rope |= {"rope_type": "longrope", "attention_factor": self.get(ATTN_FACTOR) or 1.0}
        elif rope["rope_type"] == "yarn":
            rope["attn_factor"] = self.get(ATTN_FACTOR) or self._yarn_multiplier(rope["factor"])
        elif self.get(ATTN_FACTOR) not in (None, 1):
            raise ModelError(f"{self.architecture}.{ATTN_FACTOR} is not supported without YaRN.")
        return {key: value for key, value in rope.items() if value is not None}

    def mrope(self) -> dict[str, Any]:
        return {"mrope_section": self._raw(_MROPE_SECTIONS)}

    def _yarn_multiplier(self, factor: object) -> Any:
        """What `yarn_attn_factor` multiplies YaRN's usual scale by.

        The converter stores a config's `attn_factor` there, which is a multiplier. It does the same with
        `attention_factor`, which in published configs only spells the usual scale out.
        """
        stated = self.get("rope.scaling.yarn_attn_factor")
        if isinstance(stated, float) and isinstance(factor, float) and factor > 1:
            return None if math.isclose(stated, 1 + 0.1 * math.log(factor), rel_tol=1e-3) else stated
        return stated

    def _raw(self, key: str) -> Any:
        return self.header.metadata.get(f"{self.architecture}.{key}")


def full_rope(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the RoPE parameters of the layers that have no window, which `ROPE_TENSORS` belong to."""
    rope: dict[str, Any] = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    return rope


def mrope_metadata(sections: list[int] | None, rotated: int) -> dict[str, Any]:
    """Without `sections`, M-RoPE's three axes take the frequencies in turn. GGUF has room for a fourth."""
    sections = sections or [len(range(axis, rotated // 2, 3)) for axis in range(3)]
    return {_MROPE_SECTIONS: [*sections, 0][:4]}


def rope_metadata(rope: dict[str, Any], *written_elsewhere: str) -> dict[str, Any]:
    """Converts RoPE parameters to metadata. It reverses `GgufMetadata.rope`."""
    for key in sorted(rope.keys() - ROPE_KEYS.keys() - {"attn_factor", *written_elsewhere}):
        if rope[key] not in (None, _USUAL_YARN.get(key)):
            raise ModelError(f"GGUF has no place for this model's RoPE setting {key}.")
    scaled = rope.get("rope_type", "default") != "default"
    keys = ROPE_KEYS | ({"attn_factor": ATTN_FACTOR} if rope.get("rope_type") == "yarn" else {})
    return {key: rope.get(ours) for ours, key in keys.items() if scaled or ours == "rope_theta"}
