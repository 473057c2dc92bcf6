"""Gemma 3: the image is squeezed into one square for SigLIP, whose patches are averaged into tokens."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from PIL.Image import Resampling
from pydantic import Field, PositiveInt
from torch import Tensor

from livepath.checkpoint import TowerFiles
from livepath.checkpoint.gguf.architecture import plus_constant
from livepath.checkpoint.weights import StoredTensor
from livepath.layers import Loader, RmsNorm
from livepath.vision.base import ImageTokens, Pixels, Size, Tower
from livepath.vision.patches import averaged, on_device
from livepath.vision.siglip import SIGLIP_NAMES, Siglip, SiglipConfig

_NORM = "mm.soft_emb_norm.weight"


class Gemma3Config(SiglipConfig):
    model_types = ("gemma3",)
    text_model_types = ("gemma3_text",)
    projector_type = "gemma3"
    modules = ("vision_tower", "multi_modal_projector")
    tokens = ImageTokens("<start_of_image>", "<image_soft_token>", "<end_of_image>")
    token_id_keys = ImageTokens("boi_token_index", "image_token_index", "eoi_token_index")
    tensor_names: ClassVar[Mapping[str, str]] = SIGLIP_NAMES | {
        "mm.soft_emb_norm": "multi_modal_projector.mm_soft_emb_norm",
        "mm.input_projection.weight": "multi_modal_projector.mm_input_projection_weight",
    }
    options = ("do_pan_and_scan",)

    hidden_size: PositiveInt = 768
    num_attention_heads: PositiveInt = 12
    mm_tokens_per_image: PositiveInt = Field(256, le=4096)
    pooling_size: PositiveInt | None = None  # an mmproj file states this in place of the tokens
    resample: Resampling = Resampling.BILINEAR
    do_pan_and_scan: Literal[False] = False

    @classmethod
    def keys_from_gguf(cls, files: TowerFiles) -> dict[str, Any]:
        return super().keys_from_gguf(files) | {"pooling_size": files.config.get("projector.scale_factor", 4)}

    def rearranged(self, tensors: dict[str, StoredTensor], is_gguf: bool) -> dict[str, StoredTensor]:
        """Drops SigLIP's own pooling head. The norm's gain is one plus its weight, except in GGUF."""
        tensors = {name: each for name, each in tensors.items() if not name.startswith("vision_tower.head.")}
        if not is_gguf and _NORM in tensors:
            tensors = tensors | {_NORM: plus_constant(tensors[_NORM], 1)}
        return super().rearranged(tensors, is_gguf)

    @property
    def merge_size(self) -> int:
        return self.pooling_size or self.image_size // self.patch_size // math.isqrt(self.mm_tokens_per_image)

    def view_sizes(self, size: Size) -> list[Size]:
        return [Size(self.image_size, self.image_size)]

    def marker(self, tokens: ImageTokens) -> str:
        return tokens.start

    def expansion(self, tokens: ImageTokens, size: Size, view: str) -> str:
        return f"\n\n{super().expansion(tokens, size, view)}\n\n"

    def longest_view(self) -> int:
        return math.prod(self.grid(Size(self.image_size, self.image_size)))

    def load(self, loader: Loader, text_width: int) -> Tower:
        return Gemma3Tower(self, loader, text_width)


class Gemma3Tower(Tower):
    def __init__(self, config: Gemma3Config, loader: Loader, text_width: int) -> None:
        self._ops, self._merge_size = loader.ops, config.merge_size
        self._siglip = Siglip(config, loader.at("v"))
        self._norm = RmsNorm(loader.at("mm.soft_emb_norm"), config.hidden_size, config.layer_norm_eps)
        transposed = loader.floats("mm.input_projection.weight", config.hidden_size, text_width)
        self._projection = loader.ops.linear([transposed.T.contiguous()])

    def encode(self, pixels: Pixels) -> Tensor:
        pooled = averaged(self._siglip(pixels), self._merge_size)
        return self._projection(self._norm(on_device(self._ops, pooled)))
