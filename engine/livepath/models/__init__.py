from livepath.models.base import Model, ModelConfig
from livepath.models.registry import family_of, read_config

__all__ = ["Model", "ModelConfig", "family_of", "read_config"]
