"""Finds a checkpoint's family by its `model_type`."""

from livepath.checkpoint import Checkpoint
from livepath.errors import ModelError
from livepath.models.base import ModelConfig
from livepath.models.granite import GraniteConfig, GraniteMoeConfig
from livepath.models.llama import LlamaConfig

_FAMILIES: dict[str, type[ModelConfig]] = {
    "llama": LlamaConfig,
    "granite": GraniteConfig,
    "granitemoe": GraniteMoeConfig,
}
_ARCHITECTURES = {
    "LlamaForCausalLM": "llama",
    "LLaMAForCausalLM": "llama",
    "GraniteForCausalLM": "granite",
    "GraniteMoeForCausalLM": "granitemoe",
}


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


def read_config(checkpoint: Checkpoint) -> ModelConfig:
    family = family_of(checkpoint)
    if checkpoint.config.get("quantization_config"):
        raise ModelError(
            f"{checkpoint.name} has a quantization_config; quantised safetensors are not supported. "
            "Use a GGUF file, or the original model with --quantization."
        )
    return checkpoint.config_as(_FAMILIES[family])
