"""Whisper: an audio encoder, and a text decoder that reads it through cross-attention.

The cross-attention keys and values are stored in the first blocks of the sequence's own KV cache. The
scheduler therefore pages, batches, preempts and shares them like any others.
"""

from collections.abc import Sequence
from functools import cache as memoize
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from livepath.audio import AudioSpec
from livepath.cache import blocks_for
from livepath.graph import ForwardBatch
from livepath.layers import LayerNorm, Loader
from livepath.models.audio_encoder import AudioEncoder, EncoderConfig, GeluMlp, projections
from livepath.models.base import EncoderDecoderModel, Family, Model, ModelConfig
from livepath.ops import BLOCK_TOKENS, AttentionMetadata, Caches, CacheShape, LayerCache


class WhisperConfig(ModelConfig):
    d_model: PositiveInt = 384
    encoder_layers: PositiveInt = Field(4, le=10_000)
    encoder_attention_heads: PositiveInt = 6
    encoder_ffn_dim: PositiveInt = 1536
    decoder_layers: PositiveInt = Field(4, le=10_000)
    decoder_attention_heads: PositiveInt = 6
    decoder_ffn_dim: PositiveInt = 1536
    num_mel_bins: PositiveInt = 80
    max_source_positions: PositiveInt = 1500
    max_target_positions: PositiveInt = 448
    activation_function: Literal["gelu"] = "gelu"

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.d_model % self.decoder_attention_heads or self.d_model % self.encoder_attention_heads:
            raise ValueError("d_model must be a multiple of the numbers of attention heads")
        return self

    def encoder(self) -> EncoderConfig:
        return EncoderConfig(
            hidden_size=self.d_model,
            intermediate_size=self.encoder_ffn_dim,
            num_hidden_layers=self.encoder_layers,
            num_attention_heads=self.encoder_attention_heads,
            num_mel_bins=self.num_mel_bins,
            max_source_positions=self.max_source_positions,
        )

    def audio_spec(self) -> AudioSpec:
        return AudioSpec(self.num_mel_bins, 2 * self.max_source_positions, self.preamble_tokens(), token_id=0)

    def preamble_tokens(self) -> int:
        return blocks_for(self.max_source_positions) * BLOCK_TOKENS

    def context_length(self) -> int:
        return self.max_target_positions

    def cache_shape(self) -> CacheShape:
        heads = self.decoder_attention_heads
        return CacheShape(self.decoder_layers, heads, self.d_model // heads)

    def with_defaults(self) -> dict[str, Any]:
        return self.model_dump()

    def load(self, loader: Loader) -> Model:
        return Whisper(self, loader)


class _DecoderLayer:
    def __init__(self, config: WhisperConfig, loader: Loader) -> None:
        width = config.d_model
        self._ops = loader.ops
        self._scale = config.cache_shape().head_dim ** -0.5
        self._self_attn_norm = LayerNorm(loader.at("self_attn_layer_norm"), width)
        self._self_attn_qkv = projections(loader.at("self_attn"), "qkv", width)
        self._self_attn_out = loader.linear({"self_attn.out_proj": width}, width, bias=True)
        self._cross_attn_norm = LayerNorm(loader.at("encoder_attn_layer_norm"), width)
        self._cross_attn_q = projections(loader.at("encoder_attn"), "q", width)
        self._cross_attn_kv = projections(loader.at("encoder_attn"), "kv", width)
        self._cross_attn_out = loader.linear({"encoder_attn.out_proj": width}, width, bias=True)
        self._mlp = GeluMlp(loader, width, config.decoder_ffn_dim)

    def store_cross_attention(self, encoded: Tensor, cache: LayerCache, metadata: AttentionMetadata) -> None:
        keys, values = self._cross_attn_kv(encoded).chunk(2, 1)
        cache.store(keys, values, metadata)

    def forward(
        self, residual: Tensor, cache: LayerCache, text: AttentionMetadata, audio: AttentionMetadata
    ) -> None:
        queries, keys, values = self._self_attn_qkv(self._self_attn_norm(residual)).chunk(3, 1)
        attended = self._ops.empty(*queries.shape)
        cache.store(keys, values, text)
        cache.attend(queries, text, self._scale, attended)
        self._self_attn_out.add_to(residual, attended)
        cache.attend(self._cross_attn_q(self._cross_attn_norm(residual)), audio, self._scale, attended)
        self._cross_attn_out.add_to(residual, attended)
        self._mlp.forward(residual)


class Whisper(EncoderDecoderModel):
    def __init__(self, config: WhisperConfig, loader: Loader) -> None:
        decoder, width = loader.at("model.decoder"), config.d_model
        self._config = config
        self._ops = loader.ops
        self._encoder = AudioEncoder(config.encoder(), loader.at("model.encoder"))
        self._embedding = decoder.linear({"embed_tokens": config.vocab_size}, width)
        self._head = (
            loader.linear({"proj_out": config.vocab_size}, width)
            if loader.has("proj_out")
            else self._embedding
        )
        self._positions = self._ops.linear(
            [decoder.floats("embed_positions.weight", config.max_target_positions, width)]
        )
        self._layers = [
            _DecoderLayer(config, decoder.at(f"layers.{index}")) for index in range(config.decoder_layers)
        ]
        self._norm = LayerNorm(decoder.at("layer_norm"), width)
        # The kernel is causal, so every cross-attention query gets the audio's last position. The tensors are
        # kept because captured graphs read them.
        ops, last = self._ops, config.max_source_positions - 1
        self._bidirectional = memoize(lambda rows: ops.indices(np.full(rows, last)))

    def encode(self, features: NDArray[np.float32]) -> Tensor:
        return self._encoder(features)

    def store_cross_attention(
        self, encoded: Tensor, first_position: int, blocks: Sequence[int], caches: Caches
    ) -> None:
        indices, positions = self._ops.indices, np.arange(first_position, first_position + len(encoded))
        metadata = AttentionMetadata(indices(positions), indices(np.zeros_like(positions)), indices([blocks]))
        for layer, cache in zip(self._layers, caches.attention, strict=True):
            layer.store_cross_attention(encoded, cache, metadata)

    def forward(self, batch: ForwardBatch, caches: Caches) -> Tensor:
        tokens, audio_length = batch.attention_metadata, self._config.max_source_positions
        text = AttentionMetadata(
            tokens.positions, tokens.sequences, tokens.block_tables[:, blocks_for(audio_length) :]
        )
        audio = AttentionMetadata(
            self._bidirectional(len(tokens.positions)), tokens.sequences, tokens.block_tables
        )
        residual = self._embedding.embed(batch.token_ids)
        self._ops.add(residual, self._positions.embed(tokens.positions))
        for layer, cache in zip(self._layers, caches.attention, strict=True):
            layer.forward(residual, cache, text, audio)
        return self._norm(residual)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(hidden)


FAMILIES = (
    Family(model_type="whisper", config=WhisperConfig, architectures=("WhisperForConditionalGeneration",)),
)
