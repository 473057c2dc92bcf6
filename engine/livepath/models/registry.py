"""Finds a checkpoint's family by its `model_type`."""

from collections.abc import Mapping
from typing import Any

from livepath.checkpoint import Checkpoint
from livepath.checkpoint.overrides import overridden
from livepath.errors import ModelError
from livepath.models.base import ModelConfig
from livepath.models.deepseek import DeepseekV2Config, Glm4MoeLiteConfig
from livepath.models.gemma import Gemma3Config
from livepath.models.granite import GraniteConfig, GraniteMoeConfig
from livepath.models.llama import LlamaConfig
from livepath.models.mistral import MistralConfig
from livepath.models.overrides import reject_unknown_overrides
from livepath.models.qwen import Qwen2Config, Qwen3Config, Qwen3MoeConfig, Qwen3OmniConfig
from livepath.models.qwen3_5 import Qwen35Config, Qwen35MoeConfig
from livepath.models.voxtral import VoxtralConfig
from livepath.models.whisper import WhisperConfig

# Each model_type's config, and the names of its architecture less "ForCausalLM".
_FAMILIES: dict[str, tuple[type[ModelConfig], set[str]]] = {
    "llama": (LlamaConfig, {"Llama", "LLaMA"}),
    "mistral": (MistralConfig, {"Mistral"}),
    "granite": (GraniteConfig, {"Granite"}),
    "granitemoe": (GraniteMoeConfig, {"GraniteMoe"}),
    "qwen2": (Qwen2Config, {"Qwen2"}),
    "qwen3": (Qwen3Config, {"Qwen3"}),
    "qwen3_moe": (Qwen3MoeConfig, {"Qwen3Moe"}),
    "qwen3_omni_moe_text": (Qwen3OmniConfig, set()),
    "qwen3_5_text": (Qwen35Config, {"Qwen3_5"}),
    "qwen3_5_moe_text": (Qwen35MoeConfig, {"Qwen3_5Moe"}),
    "gemma3_text": (Gemma3Config, {"Gemma3"}),
    "deepseek_v2": (DeepseekV2Config, {"DeepseekV2"}),
    "glm4_moe_lite": (Glm4MoeLiteConfig, {"Glm4MoeLite"}),
    "voxtral": (VoxtralConfig, set()),
    "whisper": (WhisperConfig, set()),
}
_ARCHITECTURES = {f"{name}ForCausalLM": family for family, (_, names) in _FAMILIES.items() for name in names}
_ARCHITECTURES |= {f"{name}ForConditionalGeneration": name.lower() for name in ("Voxtral", "Whisper")}


def family_of(checkpoint: Checkpoint) -> str:
    listed = checkpoint.config.get("architectures")
    architecture = str(listed[0]) if isinstance(listed, list) and listed else None
    model_type = checkpoint.config.get("model_type") or _ARCHITECTURES.get(architecture or "")
    if str(model_type) not in _FAMILIES or (architecture and _ARCHITECTURES.get(architecture) != model_type):
        raise ModelError(
            f"{checkpoint.name} has the unsupported architecture {architecture or model_type} "
            f"(model_type {model_type!r}). Supported: {', '.join(_FAMILIES)}."
        )
    return str(model_type)


def read_config(checkpoint: Checkpoint, overrides: Mapping[str, Any] | None = None) -> ModelConfig:
    """`overrides` are those of `--hf-overrides`. They also replace the values in `checkpoint.config`."""
    original = checkpoint.config
    checkpoint.config = overridden(original, overrides or {})
    schema = _FAMILIES[family_of(checkpoint)][0]
    reject_unknown_overrides(schema, original, overrides or {})
    if checkpoint.config.get("quantization_config"):
        raise ModelError(
            f"{checkpoint.name} has a quantization_config, and FP8 is the only one supported. "
            "Use a GGUF file, or the original model with --quantization."
        )
    return checkpoint.config_as(schema)
