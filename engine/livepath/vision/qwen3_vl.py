"""The tower of Qwen3-VL and Qwen3.5. It reads an image at nearly its own size, with RoPE on two axes."""

import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import AliasChoices, AliasPath, Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from livepath.checkpoint import TowerFiles
from livepath.layers import EncoderAttention, LayerNorm, Loader
from livepath.vision.base import MOST_TOKENS_BY_DEFAULT, ImageTokens, Pixels, Size, Tower
from livepath.vision.patches import on_device, patch_kernel, patch_places, patch_values
from livepath.vision.transformer import TransformerConfig, TransformerLayer

_LAYER_NAMES = {
    "ln1": "norm1",
    "ln2": "norm2",
    "attn_qkv": "attn.qkv",
    "attn_out": "attn.proj",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
}
_MERGER_NAMES = {"norm": "norm", "fc1": "linear_fc1", "fc2": "linear_fc2"}
_MOST_ASPECT_RATIO = 200


class Qwen3VlConfig(TransformerConfig):
    model_types = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
    text_model_types = tuple(f"{name}_text" for name in model_types)
    projector_type = "qwen3vl_merger"
    modules = ("visual",)
    tokens = ImageTokens("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
    token_id_keys = ImageTokens("vision_start_token_id", "image_token_id", "vision_end_token_id")
    tensor_names: ClassVar[Mapping[str, str]] = {
        "v.patch_embd": "visual.patch_embed.proj",
        "v.position_embd": "visual.pos_embed",
        "v.post_ln": "visual.merger.norm",
        "mm.0": "visual.merger.linear_fc1",
        "mm.2": "visual.merger.linear_fc2",
        **{rf"v.blk.\1.{ours}": rf"visual.blocks.(\d+).{own}" for ours, own in _LAYER_NAMES.items()},
        # An mmproj file numbers these by the layers that they read, and so calls them `v.deepstack`.
        **{
            rf"deepstack.\1.{ours}": rf"visual.deepstack_merger_list.(\d+).{own}"
            for ours, own in _MERGER_NAMES.items()
        },
    }
    options = ("min_pixels", "max_pixels", "size")
    has_mrope = True

    intermediate_size: PositiveInt = 4304
    num_hidden_layers: PositiveInt = Field(
        27, le=10_000, validation_alias=AliasChoices("num_hidden_layers", "depth")
    )
    spatial_merge_size: PositiveInt = 2
    temporal_patch_size: PositiveInt = 2
    num_position_embeddings: PositiveInt = 2304
    deepstack_visual_indexes: tuple[NonNegativeInt, ...] = ()
    rope_theta: float = Field(
        10000, gt=1, validation_alias=AliasChoices("rope_theta", AliasPath("rope_parameters", "rope_theta"))
    )
    min_pixels: PositiveInt = Field(
        256 * 256, validation_alias=AliasChoices("min_pixels", AliasPath("size", "shortest_edge"))
    )
    max_pixels: PositiveInt = Field(
        4096 * 4096, validation_alias=AliasChoices("max_pixels", AliasPath("size", "longest_edge"))
    )

    @model_validator(mode="before")
    @classmethod
    def _without_unread_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Qwen3.5 has no deepstack, whatever its config says."""
        is_qwen35 = str(keys.get("model_type")).startswith("qwen3_5")
        return keys | {"deepstack_visual_indexes": ()} if is_qwen35 else keys

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.head_size % 4:
            raise ValueError("the size of the tower's heads must be a multiple of 4")
        if any(layer >= self.num_hidden_layers for layer in self.deepstack_visual_indexes):
            raise ValueError("deepstack_visual_indexes must name layers that the tower has")
        return self

    @classmethod
    def keys_from_gguf(cls, files: TowerFiles) -> dict[str, Any]:
        table = files.tensors.get("v.position_embd.weight")
        deepstack = (re.fullmatch(r"v\.deepstack\.(\d{1,9})\.fc1\.weight", name) for name in files.tensors)
        return super().keys_from_gguf(files) | {
            "layer_norm_eps": None,  # the converter writes the decoder's there
            "spatial_merge_size": files.config.get("spatial_merge_size"),
            "num_position_embeddings": table and table.shape[0],
            "deepstack_visual_indexes": sorted(int(found[1]) for found in deepstack if found),
            "min_pixels": files.config.get("image_min_pixels"),
            "max_pixels": files.config.get("image_max_pixels"),
        }

    def with_default_options(self) -> Self:
        """The published limit is 16,384 tokens, which would take a processor many minutes to encode."""
        most = MOST_TOKENS_BY_DEFAULT * (self.patch_size * self.merge_size) ** 2
        return self.with_options({"max_pixels": min(self.max_pixels, most)})

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """transformers' newer name for the two limits is `size`."""
        size = options["size"] if isinstance(options.get("size"), Mapping) else {}
        limits = {"min_pixels": size.get("shortest_edge"), "max_pixels": size.get("longest_edge")}
        return super().with_options({**limits, **options})

    @property
    def merge_size(self) -> int:
        return self.spatial_merge_size

    def view_sizes(self, size: Size) -> list[Size]:
        """Rounds each side to whole tokens, and scales both if the area is then outside the limits."""
        if max(size) > _MOST_ASPECT_RATIO * min(size):
            raise ValueError(f"one of its sides is over {_MOST_ASPECT_RATIO} times as long as the other")
        unit, area = self.patch_size * self.merge_size, math.prod(size)
        sides = [round(side / unit) for side in size]
        if math.prod(sides) * unit**2 > self.max_pixels:
            sides = [max(1, math.floor(side / math.sqrt(area / self.max_pixels) / unit)) for side in size]
        elif math.prod(sides) * unit**2 < (least := min(self.min_pixels, self.max_pixels)):
            sides = [math.ceil(side * math.sqrt(least / area) / unit) for side in size]
        return [Size(sides[0] * unit, sides[1] * unit)]

    def framed_marker(self, tokens: ImageTokens) -> str:
        return "".join(tokens)

    def expansion(self, tokens: ImageTokens, size: Size, view: str) -> str:
        return view

    def load(self, loader: Loader, text_width: int) -> Tower:
        return Qwen3VlTower(self, loader, text_width)


class _Merger:
    """An MLP over each token's patches. Its norm takes one patch at a time, or all of a token's."""

    def __init__(self, loader: Loader, names: list[str], norm_width: int, width: int, outputs: int) -> None:
        self._ops, self._norm_width, self._width = loader.ops, norm_width, width
        self._norm = LayerNorm(loader.at(names[0]), norm_width, 1e-6)
        self._first = loader.linear({names[1]: width}, width, bias=True)
        self._second = loader.linear({names[2]: outputs}, width, bias=True)

    def __call__(self, patches: Tensor) -> Tensor:
        activated = self._first(self._norm(patches.view(-1, self._norm_width)).view(-1, self._width))
        self._ops.gelu(activated)
        return self._second(activated)


class Qwen3VlTower(Tower):
    """After a token's embedding come its deepstack features, one for each of the decoder's first layers."""

    def __init__(self, config: Qwen3VlConfig, loader: Loader, text_width: int) -> None:
        self._config, self._ops, self._text_width = config, loader.ops, text_width
        width, merged = config.hidden_size, config.hidden_size * config.merge_size**2
        self._embedding = loader.ops.linear(
            [_still_image_kernel(config, loader.at("v"))], loader.floats("v.patch_embd.bias", width)
        )
        side = math.isqrt(config.num_position_embeddings)
        table = loader.floats("v.position_embd.weight", config.num_position_embeddings, width)
        self._positions = table[: side * side].numpy().reshape(side, side, width)
        self._layers = [
            TransformerLayer(config, loader.at(f"v.blk.{index}")) for index in range(config.num_hidden_layers)
        ]
        self._merger = _Merger(loader, ["v.post_ln", "mm.0", "mm.2"], width, merged, text_width)
        self._deepstack = {}
        for index, layer in enumerate(config.deepstack_visual_indexes):
            name = f"deepstack.{index}" if loader.has(f"deepstack.{index}.fc1") else f"v.deepstack.{layer}"
            self._deepstack[layer] = _Merger(loader.at(name), list(_MERGER_NAMES), merged, merged, text_width)
        # Half of a head's pairs turn with the row and half with the column. A frequency of 0 turns nothing.
        half = config.head_size // 2
        frequencies = 1.0 / config.rope_theta ** (torch.arange(0, half, 2).float() / half)
        both = torch.block_diag(frequencies, frequencies)
        self._frequencies = [loader.ops.constant(axis) for axis in both]

    def encode(self, pixels: Pixels) -> Tensor:
        config, ops = self._config, self._ops
        rows, columns = (side // config.patch_size for side in pixels.shape[:2])
        places = patch_places(rows, columns, config.merge_size)
        patches = patch_values(pixels, config, config.patch_size, config.merge_size)
        residual = self._embedding(on_device(ops, patches))
        positions = _stretched(_stretched(self._positions, rows).swapaxes(0, 1), columns)
        ops.add(residual, on_device(ops, positions[places[1], places[0]]))
        rotations = [
            ops.rope_cos_sin(ops.indices(axis), frequencies, 1.0)
            for axis, frequencies in zip(places, self._frequencies, strict=True)
        ]
        attention = EncoderAttention(ops, config.num_attention_heads, config.head_size, len(residual))
        deepstack = []
        for index, layer in enumerate(self._layers):
            layer.forward(residual, attention, rotations)
            if index in self._deepstack:
                deepstack.append(self._deepstack[index](residual))
        parts = [self._merger(residual), *deepstack]
        output = ops.empty(len(parts[0]), len(parts) * self._text_width)
        for part, place in zip(parts, output.split(self._text_width, 1), strict=True):
            ops.copy(part[:, None], place[:, None])
        return output


def _still_image_kernel(config: Qwen3VlConfig, loader: Loader) -> Tensor:
    """The convolution spans frames of video. An image is the same in each, so their kernels are summed."""
    width, patch = config.hidden_size, config.patch_size
    if "v.patch_embd.weight.1" in loader.weights:  # an mmproj file has a tensor for each frame
        first, second = (patch_kernel(loader, f"patch_embd.weight{end}", width, patch) for end in ("", ".1"))
        return first + second
    frames = loader.floats("patch_embd.weight", width, 3, config.temporal_patch_size, patch, patch)
    return frames.sum(2).permute(0, 2, 3, 1).flatten(1)


def _stretched(table: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    """Interpolates the first axis linearly to a new length. Its first and last entries stay as they are."""
    places = np.linspace(0, len(table) - 1, length, dtype=np.float32)
    lower = places.astype(int)
    share = (places % 1)[:, None, None]
    stretched: NDArray[np.float32] = table[lower] * (1 - share)
    stretched += table[np.minimum(lower + 1, len(table) - 1)] * share
    return stretched
