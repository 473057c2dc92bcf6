"""The model families. Each file reads from top to bottom: config, layers, GGUF mapping, registry entries.

To add a family, write one file like `granite.py`, and add its `FAMILIES` to the list in `registry.py`:

1. Subclass `LlamaConfig` with the family's keys in config.json, and override the `load_*` methods for the
   blocks that differ. A model that is not a Llama-style decoder subclasses `ModelConfig` and `Model` instead.
2. If llama.cpp has the family, subclass `GgufArchitecture` with its metadata keys and tensor names.
3. List it in `FAMILIES`, with any multimodal model that wraps it.
"""

from livepath.models.base import EncoderDecoderModel, Model, ModelConfig, MultimodalModel
from livepath.models.registry import family_of, open_checkpoint, read_config

__all__ = [
    "EncoderDecoderModel",
    "Model",
    "ModelConfig",
    "MultimodalModel",
    "family_of",
    "open_checkpoint",
    "read_config",
]
