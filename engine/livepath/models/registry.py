"""Finds a checkpoint's family by its `model_type`."""

from livepath.checkpoint import Checkpoint
from livepath.errors import ModelError
from livepath.models.base import ModelConfig
from livepath.models.llama import LlamaConfig

_FAMILIES: dict[str, type[ModelConfig]] = {"llama": LlamaConfig}
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "LLaMAForCausalLM": "llama"}


def read_config(checkpoint: Checkpoint) -> ModelConfig:
    listed = checkpoint.config.get("architectures")
    architecture = str(listed[0]) if isinstance(listed, list) and listed else None
    model_type = checkpoint.config.get("model_type") or _ARCHITECTURES.get(architecture or "")
    if str(model_type) not in _FAMILIES or (architecture and _ARCHITECTURES.get(architecture) != model_type):
        raise ModelError(
            f"{checkpoint.name} has the unsupported architecture {architecture or model_type} "
            f"(model_type {model_type!r}). Supported: LlamaForCausalLM (model_type 'llama')."
        )
    if checkpoint.config.get("quantization_config"):
        raise ModelError(
            f"{checkpoint.name} has a quantization_config; quantised checkpoints are not supported."
        )
    return checkpoint.config_as(_FAMILIES[str(model_type)])
