from livepath.models.base import EncoderDecoderModel, Model, ModelConfig, MultimodalModel
from livepath.models.registry import family_of, read_config

__all__ = ["EncoderDecoderModel", "Model", "ModelConfig", "MultimodalModel", "family_of", "read_config"]
