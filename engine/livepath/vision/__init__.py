"""Vision towers, which turn an image into rows of a decoder's embeddings. Each family has one file.

To add one, start from `smolvlm.py`, and follow "Adding a tower" in docs/engine/images.md.
"""

from livepath.vision.base import Size, VisionConfig
from livepath.vision.loading import LazyTower
from livepath.vision.registry import NoMmproj, Vision, open_vision

__all__ = ["LazyTower", "NoMmproj", "Size", "Vision", "VisionConfig", "open_vision"]
