"""The depth decoder, which chooses a frame's finer codes one codebook after another."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from pydantic import BaseModel, Field, PositiveInt, model_validator
from torch import Tensor

from livepath.cache import blocks_for
from livepath.layers import GatedMlp, Loader, RmsNorm
from livepath.ops import AttentionMetadata, CacheShape, LayerCache

_EPSILON = 1e-6


class DepthConfig(BaseModel):
    hidden_size: PositiveInt = 4096
    num_layers: PositiveInt = Field(4, le=10_000)
    num_attention_heads: PositiveInt = 16
    intermediate_size: PositiveInt = 6144
    audio_vocab_size: PositiveInt = 1024
    num_codebooks: int = Field(8, ge=2, le=10_000)
    max_position_embeddings: PositiveInt = 16

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")
        if self.num_codebooks > self.max_position_embeddings:
            raise ValueError("num_codebooks must be at most max_position_embeddings")
        return self


class Depths(NamedTuple):
    """What the depth decoder made for one frame, in float32 on the host."""

    states: Tensor  # the prompted sequence's, for each finer codebook
    embeddings: Tensor  # of the codes that were chosen


class _Layer:
    def __init__(self, config: DepthConfig, loader: Loader, cache: LayerCache) -> None:
        width = config.hidden_size
        self._ops = loader.ops
        self._cache = cache
        self._scale = (width // config.num_attention_heads) ** -0.5
        self._attention_norm = RmsNorm(loader.at("input_layernorm"), width, _EPSILON)
        self._projection = loader.at("attn").linear(dict.fromkeys(("to_q", "to_k", "to_v"), width), width)
        self._output = loader.at("attn").linear({"to_out": width}, width)
        self._mlp_norm = RmsNorm(loader.at("post_attention_layernorm"), width, _EPSILON)
        self._mlp = GatedMlp(loader, width, config.intermediate_size, bias=False)

    def update(self, residual: Tensor, tokens: AttentionMetadata) -> None:
        queries, keys, values = self._projection(self._attention_norm(residual)).chunk(3, 1)
        attended = self._ops.empty(*queries.shape)
        self._cache.store(keys, values, tokens)
        self._cache.attend(queries, tokens, self._scale, attended)
        self._output.add_to(residual, attended)
        self._mlp.add_to(residual, self._mlp_norm(residual), 1.0)


class DepthDecoder:
    """Its rows come in pairs for classifier-free guidance: the conditional and the unconditional sequence."""

    def __init__(self, config: DepthConfig, loader: Loader) -> None:
        width, heads, finer = config.hidden_size, config.num_attention_heads, config.num_codebooks - 1
        self._ops = ops = loader.ops
        self._codes = loader.floats("audio_embeddings.weight", finer * config.audio_vocab_size, width)
        self._codes = self._codes.unflatten(0, (finer, -1))
        self._positions = loader.floats("pos_embedding.weight", config.max_position_embeddings, width)
        self._projection = loader.linear({"projection": width}, width)
        blocks = blocks_for(config.num_codebooks)
        self._tables = torch.arange(2 * blocks, dtype=torch.int32).view(2, blocks)
        caches = ops.cache(CacheShape(config.num_layers, heads, width // heads), 2 * blocks)
        self._layers = [
            _Layer(config, loader.at(f"layers.{index}"), cache) for index, cache in enumerate(caches)
        ]
        self._norm = RmsNorm(loader.at("norm"), width, _EPSILON)
        self._heads = [
            loader.linear({f"audio_heads.{index}": config.audio_vocab_size}, width) for index in range(finer)
        ]

    def __call__(self, hidden: Tensor, coarse: Tensor, choose: Callable[[Tensor], int]) -> Depths:
        """From the language model's states and its code's embedding. `choose` is given a pair of logits."""
        inputs = torch.stack([hidden, coarse.expand_as(hidden)], 1)  # [sequence, position, width]
        length, states, embeddings = 0, [], []
        for head, codes in zip(self._heads, self._codes, strict=True):
            state = self._advance(inputs, length)
            length += inputs.shape[1]
            states.append(state[0].float().cpu())
            embeddings.append(codes[choose(head(state).float().cpu())])
            inputs = embeddings[-1].expand(2, 1, -1)
        return Depths(torch.stack(states), torch.stack(embeddings))

    def _advance(self, inputs: Tensor, first: int) -> Tensor:
        ops, count = self._ops, inputs.shape[1]
        positions = torch.arange(first, first + count, dtype=torch.int32).repeat(2)
        tokens = AttentionMetadata(
            positions, torch.arange(2 * count, dtype=torch.int32) // count, self._tables
        )
        residual = ops.activations(self._positions[positions])
        self._projection.add_to(residual, ops.activations(inputs.flatten(0, 1)))
        for layer in self._layers:
            layer.update(residual, tokens)
        return self._norm(ops.take_rows(residual, [count - 1, 2 * count - 1]))
