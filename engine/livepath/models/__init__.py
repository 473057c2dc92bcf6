from livepath.models.base import Model, ModelConfig
from livepath.models.registry import read_config

__all__ = ["Model", "ModelConfig", "read_config"]
