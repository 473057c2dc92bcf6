"""The list of model families, and the way from a checkpoint to its family's config."""

import re
from collections.abc import Mapping
from typing import Any

from livepath.checkpoint import Checkpoint, read_checkpoint
from livepath.checkpoint.overrides import overridden
from livepath.errors import ModelError
from livepath.models import (
    bert,
    deepseek,
    gemma,
    gemma4,
    gpt_oss,
    granite,
    lfm2,
    llama,
    ministral,
    mistral,
    mixtral,
    modernbert,
    phi,
    qwen,
    qwen3_5,
    qwen3_next,
    qwen3_vl,
    smollm3,
    voxtral,
    whisper,
)
from livepath.models.base import Family, ModelConfig
from livepath.models.overrides import reject_unknown_overrides

FAMILIES = (
    *llama.FAMILIES,
    *mistral.FAMILIES,
    *ministral.FAMILIES,
    *mixtral.FAMILIES,
    *smollm3.FAMILIES,
    *granite.FAMILIES,
    *qwen.FAMILIES,
    *qwen3_vl.FAMILIES,
    *qwen3_5.FAMILIES,
    *qwen3_next.FAMILIES,
    *gemma.FAMILIES,
    *gemma4.FAMILIES,
    *gpt_oss.FAMILIES,
    *phi.FAMILIES,
    *lfm2.FAMILIES,
    *deepseek.FAMILIES,
    *voxtral.FAMILIES,
    *whisper.FAMILIES,
    *bert.FAMILIES,
    *modernbert.FAMILIES,
)


def open_checkpoint(model: str, revision: str | None) -> Checkpoint:
    """Opens a folder, a GGUF file or a Hub repository. No weights are read yet."""
    return read_checkpoint(model, revision, FAMILIES)


def family_of(checkpoint: Checkpoint) -> Family:
    """Finds the family by `model_type` and `architectures`, which must agree if both are given."""
    listed = checkpoint.config.get("architectures")
    class_name = str(listed[0]) if isinstance(listed, list) and listed else None
    # A model that embeds or reranks is a generative one without its head, or with another.
    names = {class_name, re.sub("(Model|ForSequenceClassification)$", "ForCausalLM", class_name or "")}
    by_class = next((family.model_type for family in FAMILIES if names & {*family.architectures}), None)
    model_type = checkpoint.config.get("model_type") or by_class
    for family in FAMILIES:
        if family.model_type == model_type and (not class_name or by_class == model_type):
            return family
    raise ModelError(
        f"{checkpoint.name} has the unsupported architecture {class_name or model_type} "
        f"(model_type {model_type!r}). Supported: {', '.join(family.model_type for family in FAMILIES)}."
    )


def read_config(checkpoint: Checkpoint, overrides: Mapping[str, Any] | None = None) -> ModelConfig:
    """Parses the checkpoint's config as its family's. `--hf-overrides` also change `checkpoint.config`."""
    original = checkpoint.config
    checkpoint.config = overridden(original, overrides or {})
    schema = family_of(checkpoint).config
    reject_unknown_overrides(schema, original, overrides or {})
    if stored := checkpoint.config.get("quantization_config"):
        method = stored.get("quant_method") if isinstance(stored, Mapping) else stored
        raise ModelError(
            f"{checkpoint.name} has a quantization_config whose quant_method is {method!r:.40}. Only awq, "
            "gptq, compressed-tensors, fp8 and mxfp4 are supported, as the checkpoint states them. "
            "Use a GGUF file, or the original model with --quantization."
        )
    return checkpoint.config_as(schema)
