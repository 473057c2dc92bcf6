"""The model families. Each file reads from top to bottom: config, layers, GGUF mapping, registry entries.

To add one, start from `granite.py`, and follow "Adding a family" in docs/engine/models.md.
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
