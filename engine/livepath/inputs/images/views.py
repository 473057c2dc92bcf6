"""Makes an image's views, and lets a waiting prompt do without them.

A file of a few bytes may be resized to many megabytes, and a queue may hold a thousand prompts. So a prompt
keeps the file, and its views are made again when the tower needs them, which takes far less time than the
tower does. The views of the latest few images are remembered, so a lone request makes them only once.
"""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from livepath.inputs.images.files import HeldImage, decoded, open_image
from livepath.multimodal import DeferredFeatures, Features, digest_of
from livepath.vision import Size, VisionConfig
from livepath.vision.base import Pixels

_REMEMBERED_IMAGES = 4  # a step stops in the middle of at most three prompts


@dataclass(frozen=True, eq=False)
class _Picture:
    source: HeldImage
    config: VisionConfig


class ViewMaker:
    def __init__(self, most_pixels: int) -> None:
        self._made = lru_cache(_REMEMBERED_IMAGES)(partial(_size_and_views, most_pixels=most_pixels))

    def views(self, source: HeldImage, config: VisionConfig) -> tuple[Size, list[Features]]:
        """Returns the upright image's size, and its views or the means to make them, whichever is smaller."""
        size, views = self._made(picture := _Picture(source, config))
        if isinstance(source, bytes) and len(source) > sum(view.nbytes for view in views):
            return size, list(views)
        return size, [
            DeferredFeatures(digest_of(view), partial(self._view, picture, index))
            for index, view in enumerate(views)
        ]

    def _view(self, picture: _Picture, index: int) -> Pixels:
        return self._made(picture)[1][index]


def _size_and_views(picture: _Picture, most_pixels: int) -> tuple[Size, list[Pixels]]:
    image = decoded(open_image(picture.source, most_pixels))
    return Size(*image.size), [np.asarray(view) for view in picture.config.views(image)]
