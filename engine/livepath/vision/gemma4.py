"""Gemma 4's tower, and the unified model's projection of raw pixels. Both keep an image's aspect ratio."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import AliasChoices, AliasPath, Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor

from livepath.checkpoint import TowerFiles, as_floats
from livepath.checkpoint.weights import StoredTensor
from livepath.layers import EncoderAttention, LayerNorm, Loader, RmsNorm
from livepath.vision.base import ImageTokens, Pixels, Size, Tower, VisionConfig
from livepath.vision.patches import averaged, on_device, patch_places, patch_values
from livepath.vision.transformer import MLP_ROWS

_LAYER_NAMES = {
    "ln1": "input_layernorm",
    "attn_post_norm": "post_attention_layernorm",
    "ln2": "pre_feedforward_layernorm",
    "ffn_post_norm": "post_feedforward_layernorm",
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"attn_{part}": rf"self_attn.{part}_proj(?:\.linear)?" for part in "qkv"},
    "attn_out": r"self_attn.o_proj(?:\.linear)?",
    **{f"ffn_{part}": rf"mlp.{part}_proj(?:\.linear)?" for part in ("gate", "up", "down")},
}
_POSITIONS = "v.position_embd.weight"
_MOST_SOFT_TOKENS = 1120


class _Gemma4Images(VisionConfig):
    text_model_types = ("gemma4_text", "gemma4_unified_text")
    tokens = ImageTokens("<|image>", "<|image|>", "<image|>")
    token_id_keys = ImageTokens("boi_token_id", "image_token_id", "eoi_token_id")
    options = ("max_soft_tokens",)

    pooling_kernel_size: PositiveInt = 3
    rms_norm_eps: NonNegativeFloat = Field(
        1e-6, validation_alias=AliasChoices("rms_norm_eps", "layer_norm_eps")
    )
    max_soft_tokens: Literal[70, 140, 280, 560, 1120] = 280
    do_normalize: bool = False

    @classmethod
    def keys_from_gguf(cls, files: TowerFiles) -> dict[str, Any]:
        table = files.tensors.get(_POSITIONS)
        return super().keys_from_gguf(files) | {
            "pooling_kernel_size": files.config.get("projector.scale_factor"),
            "position_embedding_size": table and math.prod(table.shape[1:2]),
        }

    @property
    def merge_size(self) -> int:
        return self.pooling_kernel_size

    def view_sizes(self, size: Size) -> list[Size]:
        """The largest size in whole tokens that keeps within the budget. A sliver is one token across."""
        unit, budget = self.patch_size * self.merge_size, self.max_soft_tokens
        scale = math.sqrt(budget * unit**2 / math.prod(size))
        sides = [math.floor(scale * side / unit) for side in size]
        if 0 in sides:
            sides = [min(max(size) // min(size), budget) if side else 1 for side in sides]
        if max(sides) > self.longest_side():
            raise ValueError("it is longer than the model's table of positions")
        return [Size(sides[0] * unit, sides[1] * unit)]

    @abstractmethod
    def longest_side(self) -> int:
        """The most tokens along one side that the table of positions covers."""

    def longest_view(self) -> int:
        return _MOST_SOFT_TOKENS


class Gemma4Config(_Gemma4Images):
    model_types = ("gemma4",)
    projector_type = "gemma4v"
    modules = ("vision_tower", "embed_vision")
    tensor_names: ClassVar[Mapping[str, str]] = {
        "v.patch_embd": "vision_tower.patch_embedder.input_proj",
        _POSITIONS: "vision_tower.patch_embedder.position_embedding_table",
        r"v.\1": "vision_tower.(std_bias|std_scale)",
        "mm.input_projection": "embed_vision.embedding_projection",
        **{
            rf"v.blk.\1.{ours}": rf"vision_tower.encoder.layers.(\d+).{own}"
            for ours, own in _LAYER_NAMES.items()
        },
    }

    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = Field(16, le=10_000)
    num_attention_heads: PositiveInt = 12
    num_key_value_heads: PositiveInt = 12
    head_dim: PositiveInt = Field(64, multiple_of=4)
    hidden_activation: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    position_embedding_size: PositiveInt = 10240
    rope_theta: float = Field(
        100, gt=1, validation_alias=AliasChoices("rope_theta", AliasPath("rope_parameters", "rope_theta"))
    )

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.num_attention_heads % self.num_key_value_heads:
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        return self

    @classmethod
    def keys_from_gguf(cls, files: TowerFiles) -> dict[str, Any]:
        norm, keys = (files.tensors.get(f"v.blk.0.attn_{name}.weight") for name in ("k_norm", "k"))
        return super().keys_from_gguf(files) | {
            "head_dim": norm and norm.shape[0],
            "num_key_value_heads": norm and keys and keys.shape[0] // norm.shape[0],
        }

    def rearranged(self, tensors: dict[str, StoredTensor], is_gguf: bool) -> dict[str, StoredTensor]:
        return _with_colours_last(tensors, ["v.patch_embd.weight"], self.patch_size) if is_gguf else tensors

    def longest_side(self) -> int:
        return self.position_embedding_size // self.merge_size

    def load(self, loader: Loader, text_width: int) -> Tower:
        return Gemma4Tower(self, loader, text_width)


class _ClippedLinear:
    """A projection that clamps its inputs and its outputs, if the checkpoint has bounds for them."""

    def __init__(self, loader: Loader, name: str, outputs: int, inputs: int) -> None:
        self._ops, self._linear = loader.ops, loader.linear({name: outputs}, inputs)
        own = loader.at(name)
        sides = ("input", "output") if f"{own.prefix}input_min" in loader.weights else ()
        self._bounds = [(_scalar(own, f"{side}_min"), _scalar(own, f"{side}_max")) for side in sides]

    def __call__(self, x: Tensor) -> Tensor:
        if not self._bounds:
            return self._linear(x)
        out = self._linear(self._ops.clamp(x, *self._bounds[0]))
        return self._ops.clamp(out, *self._bounds[1], out)


class _Layer:
    def __init__(self, config: Gemma4Config, loader: Loader) -> None:
        width, inner, head = config.hidden_size, config.intermediate_size, config.head_dim
        queries, keys = config.num_attention_heads * head, config.num_key_value_heads * head
        self._ops, self._head_dim = loader.ops, head
        self._before_attention, self._after_attention, self._before_mlp, self._after_mlp = (
            RmsNorm(loader.at(name), width, config.rms_norm_eps)
            for name in ("ln1", "attn_post_norm", "ln2", "ffn_post_norm")
        )
        self._q_norm, self._k_norm = (
            RmsNorm(loader.at(f"attn_{part}_norm"), head, config.rms_norm_eps) for part in "qk"
        )
        self._v_norm = _norm_without_gain(loader, head, config.rms_norm_eps)
        self._q = _ClippedLinear(loader, "attn_q", queries, width)
        self._k, self._v = (_ClippedLinear(loader, f"attn_{part}", keys, width) for part in "kv")
        self._output = _ClippedLinear(loader, "attn_out", width, queries)
        self._gate, self._up = (_ClippedLinear(loader, name, inner, width) for name in ("ffn_gate", "ffn_up"))
        self._down = _ClippedLinear(loader, "ffn_down", width, inner)

    def forward(self, residual: Tensor, attention: EncoderAttention, rotations: list[Tensor]) -> None:
        ops, x = self._ops, self._before_attention(residual)
        queries, keys = self._q_norm(self._q(x)), self._k_norm(self._k(x))
        for heads in (queries, keys):  # each half of a head is rotated alone, by one axis
            for half, cos_sin in enumerate(rotations):
                ops.apply_rope(heads.view(len(x), -1, 2, self._head_dim // 2)[:, :, half], cos_sin)
        attended = attention.attend(queries, keys, self._v_norm(self._v(x)), scale=1.0)
        ops.add(residual, self._after_attention(self._output(attended)))
        for rows in residual.split(MLP_ROWS):
            x = self._before_mlp(rows)
            ops.gate(activated := self._up(x), self._gate(x), "gelu_tanh")
            ops.add(rows, self._after_mlp(self._down(activated)))


class Gemma4Tower(Tower):
    def __init__(self, config: Gemma4Config, loader: Loader, text_width: int) -> None:
        self._config, self._ops, width = config, loader.ops, config.hidden_size
        self._embedding = loader.linear({"v.patch_embd": width}, 3 * config.patch_size**2)
        self._positions = loader.floats(_POSITIONS, 2, config.position_embedding_size, width).numpy()
        self._layers = [
            _Layer(config, loader.at(f"v.blk.{index}")) for index in range(config.num_hidden_layers)
        ]
        half = config.head_dim // 2
        frequencies = 1.0 / config.rope_theta ** (torch.arange(0, half, 2).float() / half)
        self._frequencies = loader.ops.constant(frequencies)
        self._bias, self._scale = np.zeros(width, np.float32), np.ones(width, np.float32)
        if "v.std_bias" in loader.weights:
            self._bias, self._scale = (loader.floats(f"v.std_{n}", width).numpy() for n in ("bias", "scale"))
        self._norm = _norm_without_gain(loader, width, config.rms_norm_eps)
        self._projection = loader.linear({"mm.input_projection": text_width}, width)

    def encode(self, pixels: Pixels) -> Tensor:
        config, ops = self._config, self._ops
        rows, columns = (side // config.patch_size for side in pixels.shape[:2])
        places = patch_places(rows, columns, config.merge_size)
        patches = patch_values(pixels, config, config.patch_size, config.merge_size)
        residual = self._embedding(on_device(ops, 2 * (patches - 0.5)))
        ops.add(residual, on_device(ops, _summed_positions(self._positions, places)))
        rotations = [ops.rope_cos_sin(ops.indices(axis), self._frequencies, 1.0) for axis in places[::-1]]
        attention = EncoderAttention(ops, config.num_key_value_heads, config.head_dim, len(residual))
        for layer in self._layers:
            layer.forward(residual, attention, rotations)
        pooled = averaged(residual, config.merge_size) * config.hidden_size**0.5
        return self._projection(self._norm(on_device(ops, (pooled - self._bias) * self._scale)))


class Gemma4UnifiedConfig(_Gemma4Images):
    """The 12B model has no tower. Each token's pixels go through two projections and some norms."""

    model_types = ("gemma4_unified",)
    projector_type = "gemma4uv"
    modules = ("vision_embedder", "embed_vision")
    tensor_names: ClassVar[Mapping[str, str]] = {
        "v.patch_embd": "(?:vision_embedder|embed_vision).patch_dense",
        r"v.patch_norm.\1": r"(?:vision_embedder|embed_vision).patch_ln(\d)",
        "v.patch_norm.3": "(?:vision_embedder|embed_vision).pos_norm",
        _POSITIONS: "(?:vision_embedder|embed_vision).pos_embedding",
        "mm.input_projection": r"embed_vision.(?:multimodal_embedder\.)?embedding_projection",
    }

    mm_embed_dim: PositiveInt = Field(3840, validation_alias=AliasChoices("mm_embed_dim", "hidden_size"))
    mm_posemb_size: PositiveInt = Field(
        1120, validation_alias=AliasChoices("mm_posemb_size", "position_embedding_size")
    )

    def rearranged(self, tensors: dict[str, StoredTensor], is_gguf: bool) -> dict[str, StoredTensor]:
        if is_gguf:
            names = ["v.patch_embd.weight", "v.patch_norm.1.weight", "v.patch_norm.1.bias"]
            return _with_colours_last(tensors, names, self.patch_size * self.merge_size)
        if (table := tensors.get(_POSITIONS)) is None or len(table.shape) != 3:
            return tensors
        shape = (table.shape[1], table.shape[0], table.shape[2])
        return tensors | {_POSITIONS: _with_axes_swapped(table, (1, *table.shape), shape)}

    def longest_side(self) -> int:
        return self.mm_posemb_size

    def load(self, loader: Loader, text_width: int) -> Tower:
        return Gemma4UnifiedTower(self, loader, text_width)


class Gemma4UnifiedTower(Tower):
    def __init__(self, config: Gemma4UnifiedConfig, loader: Loader, text_width: int) -> None:
        self._config, self._ops, width = config, loader.ops, config.mm_embed_dim
        self._side = config.patch_size * config.merge_size
        self._pixel_norm = LayerNorm(loader.at("v.patch_norm.1"), 3 * self._side**2)
        self._embedding = loader.linear({"v.patch_embd": width}, 3 * self._side**2, bias=True)
        self._patch_norm = LayerNorm(loader.at("v.patch_norm.2"), width)
        self._positions = loader.floats(_POSITIONS, 2, config.mm_posemb_size, width).numpy()
        self._position_norm = LayerNorm(loader.at("v.patch_norm.3"), width)
        self._norm = _norm_without_gain(loader, width, config.rms_norm_eps)
        self._projection = loader.linear({"mm.input_projection": text_width}, width)

    def encode(self, pixels: Pixels) -> Tensor:
        ops, places = self._ops, patch_places(pixels.shape[0] // self._side, pixels.shape[1] // self._side, 1)
        patches = on_device(ops, patch_values(pixels, self._config, self._side, 1))
        x = self._patch_norm(self._embedding(self._pixel_norm(patches)))
        ops.add(x, on_device(ops, _summed_positions(self._positions, places)))
        return self._projection(self._norm(self._position_norm(x)))


def _summed_positions(tables: NDArray[np.float32], places: NDArray[np.intp]) -> NDArray[np.float32]:
    """The first table is for a patch's column, and the second for its row."""
    summed: NDArray[np.float32] = tables[0, places[1]] + tables[1, places[0]]
    return summed


def _norm_without_gain(loader: Loader, width: int, epsilon: float) -> Callable[[Tensor], Tensor]:
    return partial(loader.ops.rms_norm, gain=loader.ops.constant(torch.ones(width)), epsilon=epsilon)


def _scalar(loader: Loader, name: str) -> float:
    """Safetensors stores a scalar with no axis, and GGUF with one."""
    is_vector = loader.weights.shapes().get(loader.prefix + name) == (1,)
    return float(loader.floats(name, *[1] * is_vector))


def _with_colours_last(
    tensors: dict[str, StoredTensor], names: list[str], side: int
) -> dict[str, StoredTensor]:
    """An mmproj file orders a patch's values colour by colour, and transformers pixel by pixel."""
    changed, size = dict(tensors), 3 * side * side
    for name in filter(tensors.__contains__, names):
        stored = tensors[name]
        if math.prod(stored.shape[1:] or stored.shape) == size:  # any other shape is refused as it loads
            shape = (stored.shape[0], size) if stored.shape[1:] else stored.shape
            changed[name] = _with_axes_swapped(stored, (-1, 3, side * side), shape)
    return changed


def _with_axes_swapped(stored: StoredTensor, axes: tuple[int, ...], shape: tuple[int, ...]) -> StoredTensor:
    """Views a tensor as `axes`, swaps the second and third of them, and gives the result `shape`."""

    def read() -> Tensor:
        return as_floats(stored.read(), torch.float32).reshape(axes).transpose(1, 2).reshape(-1, shape[-1])

    return StoredTensor(stored.label, shape, read)
