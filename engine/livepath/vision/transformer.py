"""The layers of a vision transformer (ViT), which SigLIP and Qwen3-VL share."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import AliasChoices, Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from livepath.layers import EncoderAttention, LayerNorm, Loader
from livepath.vision.base import VisionConfig

# The MLP takes this many rows at a time, so that its wide activations stay in the processor's cache.
MLP_ROWS = 512


class TransformerConfig(VisionConfig):
    hidden_size: PositiveInt = 1152
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = Field(12, le=10_000)
    num_attention_heads: PositiveInt = Field(
        16, validation_alias=AliasChoices("num_attention_heads", "num_heads")
    )
    layer_norm_eps: NonNegativeFloat = 1e-6
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    num_channels: Literal[3] = 3

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("the tower's width must be a multiple of its attention heads")
        return self

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


class TransformerLayer:
    def __init__(self, config: TransformerConfig, loader: Loader) -> None:
        width, inner, self._ops = config.hidden_size, config.intermediate_size, loader.ops
        self._attention_norm = LayerNorm(loader.at("ln1"), width, config.layer_norm_eps)
        self._mlp_norm = LayerNorm(loader.at("ln2"), width, config.layer_norm_eps)
        apart = dict.fromkeys(("attn_q", "attn_k", "attn_v"), width)
        self._qkv = loader.linear({"attn_qkv": 3 * width} if loader.has("attn_qkv") else apart, width, True)
        self._output = loader.linear({"attn_out": width}, width, bias=True)
        self._up = loader.linear({"ffn_up": inner}, width, bias=True)
        self._down = loader.linear({"ffn_down": width}, inner, bias=True)

    def forward(
        self, residual: Tensor, attention: EncoderAttention, rotations: Sequence[Tensor] = ()
    ) -> None:
        """`rotations` holds the cosines and sines of each RoPE that the queries and keys go through."""
        projected = self._qkv(self._attention_norm(residual))
        for cos_sin in rotations:
            self._ops.apply_rope(projected[:, : 2 * residual.shape[1]], cos_sin)
        self._output.add_to(residual, attention(projected))
        for rows in residual.split(MLP_ROWS):
            activated = self._up(self._mlp_norm(rows))
            self._ops.gelu(activated, is_tanh=True)
            self._down.add_to(rows, activated)
