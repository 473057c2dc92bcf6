"""BERT, RoBERTa and XLM-RoBERTa: encoders with learned positions, and a norm after each residual addition."""

import re
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from livepath.checkpoint import Mode
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.errors import ModelError
from livepath.graph import ForwardBatch
from livepath.layers import LayerNorm, Loader, PackedAttention
from livepath.layers.pooling import HeadLayer, load_dense
from livepath.models.base import Family, Model
from livepath.models.encoder import Encoder, EncoderConfig, encoder_config, renamed
from livepath.ops import Caches


class BertConfig(EncoderConfig):
    max_position_embeddings: PositiveInt = 512
    type_vocab_size: PositiveInt = 2
    layer_norm_eps: NonNegativeFloat = 1e-12
    hidden_act: Literal["gelu"] = "gelu"
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False

    # The classifier's two layers. A model that only embeds has the first too, and does not use it.
    classifier_names: ClassVar[tuple[str, str]] = ("pooler.dense", "classifier")

    def position_ids(self, token_ids: np.ndarray) -> np.ndarray:
        return np.arange(len(token_ids))

    def load_classifier(self, loader: Loader) -> tuple[Mode, list[HeadLayer]]:
        width, (first, second) = self.hidden_size, self.classifier_names
        return "cls", [
            load_dense(loader.at(first), width, width),
            torch.tanh,
            load_dense(loader.at(second), 1, width),
        ]

    def load(self, loader: Loader) -> Model:
        return Bert(self, loader)


class RobertaConfig(BertConfig):
    """Its positions are counted from after the padding token's id, and skip that token."""

    pad_token_id: NonNegativeInt = 1

    classifier_names: ClassVar[tuple[str, str]] = ("classifier.dense", "classifier.out_proj")

    def context_length(self) -> int:
        return self.max_position_embeddings - self.pad_token_id - 1

    def position_ids(self, token_ids: np.ndarray) -> np.ndarray:
        is_text = token_ids != self.pad_token_id
        positions: np.ndarray = is_text.cumsum() * is_text + self.pad_token_id
        return positions


class BertLayer:
    def __init__(self, config: BertConfig, loader: Loader) -> None:
        width, inner, epsilon = config.hidden_size, config.intermediate_size, config.layer_norm_eps
        self._ops, self._scale = loader.ops, config.cache_shape().head_dim ** -0.5
        self._qkv = loader.at("attention.self").linear(
            dict.fromkeys(("query", "key", "value"), width), width, True
        )
        self._attention_output = loader.linear({"attention.output.dense": width}, width, True)
        self._attention_norm = LayerNorm(loader.at("attention.output.LayerNorm"), width, epsilon)
        self._intermediate = loader.linear({"intermediate.dense": inner}, width, True)
        self._output = loader.linear({"output.dense": width}, inner, True)
        self._output_norm = LayerNorm(loader.at("output.LayerNorm"), width, epsilon)

    def forward(self, x: Tensor, attention: PackedAttention) -> Tensor:
        self._attention_output.add_to(x, attention(self._qkv(x), self._scale))
        x = self._attention_norm(x)
        inner = self._intermediate(x)
        self._ops.gelu(inner)
        self._output.add_to(x, inner)
        return self._output_norm(x)


class Bert(Encoder):
    def __init__(self, config: BertConfig, loader: Loader) -> None:
        self._config, self._ops = config, loader.ops
        width, embeddings = config.hidden_size, loader.at("embeddings")
        self._words = embeddings.embedding("word_embeddings", config.vocab_size, width)
        # These two are small, and are never quantised.
        self._positions, self._token_types = (
            loader.ops.linear([embeddings.floats(f"{name}_embeddings.weight", rows, width)])
            for name, rows in (
                ("position", config.max_position_embeddings),
                ("token_type", config.type_vocab_size),
            )
        )
        self._norm = LayerNorm(embeddings.at("LayerNorm"), width, config.layer_norm_eps)
        self._layers = [
            BertLayer(config, loader.at(f"encoder.layer.{index}"))
            for index in range(config.num_hidden_layers)
        ]

    def forward(self, batch: ForwardBatch, caches: Caches) -> Tensor:
        ops, config = self._ops, self._config
        positions = [config.position_ids(np.array(each.token_ids)) for each in batch.sequences]
        types = [each.token_types or [0] * len(each.token_ids) for each in batch.sequences]
        x = self._words.embed(batch.token_ids)
        ops.add(x, self._token_types.embed(ops.indices(np.concatenate(types) % config.type_vocab_size)))
        ops.add(x, self._positions.embed(ops.indices(np.concatenate(positions))))
        x, attention = self._norm(x), PackedAttention(ops, batch, caches.attention[0])
        for layer in self._layers:
            x = layer.forward(x, attention)
        return x


class BertGguf(GgufArchitecture):
    """llama.cpp's `bert`. It holds RoBERTa too, without the positions that come before the first."""

    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "layer_norm_eps": "attention.layer_norm_epsilon"
    }
    tensor_names: ClassVar[dict[str, str]] = {
        "attention.self.query": "attn_q",
        "attention.self.key": "attn_k",
        "attention.self.value": "attn_v",
        "attention.output.dense": "attn_output",
        "attention.output.LayerNorm": "attn_output_norm",
        "intermediate.dense": "ffn_up",
        "output.dense": "ffn_down",
        "output.LayerNorm": "layer_output_norm",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        if file.has_tensor("cls.output.weight") and not file.has_tensor("cls.weight"):
            raise ModelError(
                "This GGUF file has a classifier without the pooler layer that it was trained with, which "
                "llama.cpp's converter drops, so its scores would be wrong. Serve the original model."
            )
        types = file.header.tensors.get("token_types.weight")
        rows = types.shape[0] if types and len(types.shape) > 1 else 1
        return super().read_config(file) | encoder_config(file, "Bert") | {"type_vocab_size": rows}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        prefixes = {
            "model.layers.": "encoder.layer.",
            "model.embed_tokens.": "embeddings.word_embeddings.",
            "position_embd.": "embeddings.position_embeddings.",
            "token_types.": "embeddings.token_type_embeddings.",
            "token_embd_norm.": "embeddings.LayerNorm.",
            "cls.output.": "classifier.",
            "cls.": "pooler.dense.",
        }
        return renamed(tensors, prefixes)


def _tensor_name(label: str) -> str:
    """Drops the prefix of a model with a head. The oldest files call a norm's weights gamma and beta."""
    name = re.sub(r"^(bert|roberta)\.", "", label)
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _family(model_type: str, class_prefix: str, config: type[BertConfig]) -> Family:
    heads = ("Model", "ForMaskedLM", "ForPreTraining", "ForSequenceClassification")
    return Family(
        model_type=model_type,
        config=config,
        architectures=tuple(class_prefix + head for head in heads),
        gguf=(BertGguf("bert"),),
        tensor_name=_tensor_name,
        spare_prefixes=(
            "pooler.",
            "cls.",
            "lm_head.",
            "embeddings.position_ids",
            "embeddings.token_type_ids",
        ),
    )


FAMILIES = (
    _family("bert", "Bert", BertConfig),
    _family("roberta", "Roberta", RobertaConfig),
    _family("xlm-roberta", "XLMRoberta", RobertaConfig),
)
