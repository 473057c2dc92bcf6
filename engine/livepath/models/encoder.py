"""What the encoders share. They read a whole text at once, in both directions, and generate nothing."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from livepath.checkpoint import Mode
from livepath.checkpoint.gguf.architecture import NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.errors import GenerationError
from livepath.layers import Loader
from livepath.layers.pooling import HeadLayer
from livepath.models.base import Model, ModelConfig
from livepath.ops import CacheShape


class Encoder(Model):
    """Its `forward` is never captured, and is given only whole sequences, which `batch.sequences` lists."""

    def logits(self, hidden: Tensor) -> Tensor:
        raise GenerationError("An encoder has no output head.")


class EncoderConfig(ModelConfig):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt = Field(le=10_000)
    num_attention_heads: PositiveInt

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")
        return self

    @abstractmethod
    def load_classifier(self, loader: Loader) -> tuple[Mode, list[HeadLayer]]:
        """Returns how a reranker pools, and the layers that then give its one logit."""

    def cache_shape(self) -> CacheShape:
        """Nothing is kept between steps, so all the layers use one layer's blocks in turn."""
        return CacheShape(1, self.num_attention_heads, self.hidden_size // self.num_attention_heads)

    def with_defaults(self) -> dict[str, Any]:
        return self.model_dump()


def encoder_config(file: GgufMetadata, class_prefix: str) -> dict[str, Any]:
    """The keys of config.json that say whether a GGUF file's encoder has a classifier."""
    if not file.has_tensor("cls.output.weight"):
        return {}
    shape = file.header.tensors["cls.output.weight"].shape
    labels = shape[0] if len(shape) > 1 else 1
    return {"architectures": [f"{class_prefix}ForSequenceClassification"], "num_labels": labels}


def renamed(tensors: Tensors, prefixes: Mapping[str, str]) -> NamedTensors:
    """Replaces the first prefix that a name has, and gives back the axis that GGUF drops from one row."""
    for name, stored in tensors.items():
        is_one_row = name in ("token_types.weight", "cls.output.weight") and len(stored.shape) == 1
        old = next((each for each in prefixes if name.startswith(each)), "")
        own = replace(stored, shape=(1, *stored.shape)) if is_one_row else stored
        yield prefixes.get(old, "") + name.removeprefix(old), own
