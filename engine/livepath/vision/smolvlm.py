"""SmolVLM and Idefics3: square tiles and then the whole image, through SigLIP and a pixel shuffle."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from PIL.Image import Image, Resampling
from pydantic import BaseModel, Field, PositiveInt, model_validator
from torch import Tensor

from livepath.checkpoint import TowerFiles
from livepath.layers import Loader
from livepath.vision.base import ImageTokens, Pixels, Size, Tower
from livepath.vision.siglip import SIGLIP_NAMES, Siglip, SiglipConfig

_FAKE_TOKEN = "<fake_token_around_image>"


class _Edge(BaseModel):
    longest_edge: PositiveInt = Field(le=4096)


class SmolVlmConfig(SiglipConfig):
    model_types = ("idefics3", "smolvlm")
    text_model_types = ("llama",)
    projector_type = "idefics3"
    modules = ("vision_model", "connector")
    tokens = ImageTokens(_FAKE_TOKEN, "<image>", _FAKE_TOKEN)
    token_id_keys = ImageTokens("", "image_token_id", "")
    tensor_names: ClassVar[Mapping[str, str]] = SIGLIP_NAMES | {
        "mm.model.fc": "connector.modality_projection.proj"
    }
    options = ("size", "do_image_splitting")

    patch_size: PositiveInt = 32
    scale_factor: PositiveInt = 2
    resample: Resampling = Resampling.LANCZOS
    size: _Edge = _Edge(longest_edge=4 * 364)
    max_image_size: _Edge | None = None  # the processor's size for a tile
    do_image_splitting: bool = True

    @model_validator(mode="after")
    def _check_tile(self) -> Self:
        if self.max_image_size and self.max_image_size.longest_edge != self.image_size:
            raise ValueError("the processor's max_image_size must be the tower's image_size")
        return self

    @classmethod
    def keys_from_gguf(cls, files: TowerFiles) -> dict[str, Any]:
        """As in llama.cpp, an older file that has no size for the whole image gets no tiles."""
        longest_edge = files.config.get("preproc_image_size") or files.config.get("image_size")
        return super().keys_from_gguf(files) | {
            "scale_factor": files.config.get("projector.scale_factor"),
            "size": {"longest_edge": longest_edge},
        }

    @property
    def merge_size(self) -> int:
        return self.scale_factor

    def view_sizes(self, size: Size) -> list[Size]:
        return [Size(self.image_size, self.image_size)] * (len(self._tiles(size)) + 1)

    def views(self, image: Image) -> list[Image]:
        """It resizes in the same steps as transformers, since each step changes the pixels."""
        size, side = Size(*image.size), self.image_size
        whole, tiles = image.resize(self._scaled(size), self.resample), self._tiles(size)
        if tiles:
            whole = whole.resize(((tiles[-1][1] + 1) * side, (tiles[-1][0] + 1) * side), self.resample)
        boxes = [(column * side, row * side, (column + 1) * side, (row + 1) * side) for row, column in tiles]
        return [*map(whole.crop, boxes), whole.resize((side, side), self.resample)]

    def expansion(self, tokens: ImageTokens, size: Size, view: str) -> str:
        tiles = self._tiles(size)
        text = "".join(
            f"{tokens.start}<row_{row + 1}_col_{column + 1}>{view}" + "\n" * (column == tiles[-1][1])
            for row, column in tiles
        )
        return text + "\n" * bool(tiles) + f"{tokens.start}<global-img>{view}{tokens.end}"

    def load(self, loader: Loader, text_width: int) -> Tower:
        return SmolVlmTower(self, loader, text_width)

    def _scaled(self, size: Size) -> Size:
        """The longer side becomes `longest_edge`, and the shorter an even number."""
        edge, ratio = self.size.longest_edge, size.width / size.height
        shorter = int(edge / ratio if ratio >= 1 else edge * ratio)
        shorter = max(1, shorter + shorter % 2)
        return Size(edge, shorter) if ratio >= 1 else Size(shorter, edge)

    def _tiles(self, size: Size) -> list[tuple[int, int]]:
        """The row and column of each tile. An image that fits in one has none."""
        scaled, side = self._scaled(size), self.image_size
        ratio, longer = scaled.width / scaled.height, -(-max(scaled) // side)
        shorter = max(1, -(-int(longer * side / ratio if ratio >= 1 else longer * side * ratio) // side))
        if longer == 1 or not self.do_image_splitting:
            return []
        rows, columns = (shorter, longer) if ratio >= 1 else (longer, shorter)
        return [(row, column) for row in range(rows) for column in range(columns)]


class SmolVlmTower(Tower):
    def __init__(self, config: SmolVlmConfig, loader: Loader, text_width: int) -> None:
        self._siglip = Siglip(config, loader.at("v"))
        self._merged_width = config.hidden_size * config.merge_size**2
        self._projection = loader.linear({"mm.model.fc": text_width}, self._merged_width)

    def encode(self, pixels: Pixels) -> Tensor:
        return self._projection(self._siglip(pixels).view(-1, self._merged_width))
