"""The interface between the engine and a family of vision towers.

An image becomes one or more *views*: resized copies or tiles, each of which is encoded alone. A view is cut
into square patches, and each square of `merge_size` patches a side becomes one token.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling
from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveFloat, PositiveInt
from torch import Tensor

from livepath.checkpoint import TowerFiles
from livepath.checkpoint.weights import StoredTensor
from livepath.layers import Loader

Pixels = NDArray[np.uint8]  # [height, width, 3]
# An image is cut down to this many tokens, as in llama.cpp, unless --mm-processor-kwargs asks for more.
MOST_TOKENS_BY_DEFAULT = 4096
_ForEachColour = BeforeValidator(lambda value: [value] * 3 if isinstance(value, int | float) else value)
# The keys of an mmproj file that every family reads, by transformers' names for them.
_GGUF_KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "layer_norm_eps": "attention.layer_norm_epsilon",
    **{key: key for key in ("image_size", "patch_size", "image_mean", "image_std")},
}


class Size(NamedTuple):
    width: int
    height: int


class ImageTokens(NamedTuple):
    """The special tokens that go before an image's placeholders, fill them, and go after them."""

    start: str
    placeholder: str
    end: str


class Tower(ABC):
    @abstractmethod
    def encode(self, pixels: Pixels) -> Tensor:
        """Returns the embeddings of a view's tokens, row by row."""


class VisionConfig(BaseModel, ABC):
    """A family's keys in `vision_config` and in its image processor's config. It also builds the tower."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, frozen=True)

    model_types: ClassVar[tuple[str, ...]]  # of the multimodal models
    text_model_types: ClassVar[tuple[str, ...]]  # of the decoders in them
    projector_type: ClassVar[str]  # in an mmproj file
    tokens: ClassVar[ImageTokens]
    token_id_keys: ClassVar[ImageTokens]  # where config.json has the ids of those tokens
    modules: ClassVar[tuple[str, ...]]  # of a multimodal checkpoint, which hold the tower
    # Towers load tensors by their names in mmproj files. This has a pattern for each one's in safetensors.
    tensor_names: ClassVar[Mapping[str, str]]
    options: ClassVar[tuple[str, ...]] = ()  # the keys that --mm-processor-kwargs may set
    has_mrope: ClassVar[bool] = False

    patch_size: PositiveInt = 16
    resample: Resampling = Resampling.BICUBIC
    do_resize: Literal[True] = True
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: Annotated[tuple[float, float, float], _ForEachColour] = (0.5, 0.5, 0.5)
    image_std: Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], _ForEachColour] = (0.5, 0.5, 0.5)

    @classmethod
    def keys_from_gguf(cls, files: TowerFiles) -> dict[str, Any]:
        return {ours: files.config.get(key) for ours, key in _GGUF_KEYS.items()}

    def rearranged(self, tensors: dict[str, StoredTensor], is_gguf: bool) -> dict[str, StoredTensor]:
        """Brings the tensors, which have an mmproj file's names by now, into the shapes that it loads."""
        return tensors

    def with_default_options(self) -> Self:
        return self

    def with_options(self, options: Mapping[str, Any]) -> Self:
        own = {key: value for key, value in options.items() if key in self.options and value is not None}
        return self.model_validate(self.model_dump() | own) if own else self

    @property
    @abstractmethod
    def merge_size(self) -> int: ...

    @abstractmethod
    def view_sizes(self, size: Size) -> list[Size]:
        """Raises ValueError if the model cannot read an image of that size."""

    def views(self, image: Image) -> list[Image]:
        return [image.resize(size, self.resample) for size in self.view_sizes(Size(*image.size))]

    def grid(self, view: Size) -> tuple[int, int]:
        """The rows and columns of a view's tokens."""
        side = self.patch_size * self.merge_size
        return view.height // side, view.width // side

    def marker(self, tokens: ImageTokens) -> str:
        """The token that stands for an image in a prompt."""
        return tokens.placeholder

    def framed_marker(self, tokens: ImageTokens) -> str:
        """All that the family's own chat template writes for an image."""
        return self.marker(tokens)

    def expansion(self, tokens: ImageTokens, size: Size, view: str) -> str:
        """The text that replaces an image's marker. It has `view` where each view's placeholders go."""
        return tokens.start + view + tokens.end

    def longest_view(self) -> int:
        """The most tokens in a view. Only a family whose decoder may take a view whole need say."""
        return 0

    @abstractmethod
    def load(self, loader: Loader, text_width: int) -> Tower: ...
