"""The part of a prompt that is not text."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# While a prompt is being built, this stands where an item's placeholder tokens will go.
PLACEHOLDER = -1


class DeferredFeatures(NamedTuple):
    """Features that are not kept, but made again whenever the encoder needs them."""

    digest: bytes
    make: Callable[[], NDArray[Any]]


Features = NDArray[Any] | DeferredFeatures


def digest_of(features: NDArray[Any]) -> bytes:
    digest = hashlib.sha256(str(features.shape).encode())
    digest.update(features.data)
    return digest.digest()


@dataclass(frozen=True, eq=False)
class MultimodalItem:
    """One input of a model's encoder: a window of audio, an image, or a tile of one.

    It fills the prompt's positions from `start` up to `end`, which hold placeholder tokens.
    """

    start: int
    end: int
    features: Features  # a spectrogram, or RGB bytes as [height, width, 3]
    patches: int = 0  # the rows that a vision tower computes, which are more than the item's tokens
    grid: tuple[int, int] | None = None  # its tokens' rows and columns, if the decoder has M-RoPE
    is_bidirectional: bool = False  # its tokens attend to each other both ways, so no step may end inside it
    shared_key: bytes | None = None

    @cached_property
    def digest(self) -> bytes:
        features = self.features
        return features.digest if isinstance(features, DeferredFeatures) else digest_of(features)

    def encoder_input(self) -> NDArray[Any]:
        return self.features.make() if isinstance(self.features, DeferredFeatures) else self.features

    @property
    def cache_key(self) -> Hashable:
        """Items with the same key share one output of the encoder."""
        return self.shared_key or self

    @property
    def encoder_cost(self) -> int:
        return self.patches or self.end - self.start

    def shared_within(self, salt: bytes) -> Self:
        """Returns the item with a key for its content, which only requests with that cache salt share."""
        shared = replace(self, shared_key=salt + self.digest)
        vars(shared)["digest"] = self.digest  # so that the engine's thread need not hash it again
        return shared

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end


def whole_item_across(items: Sequence[MultimodalItem], boundary: int) -> MultimodalItem | None:
    """The item that must be computed whole, and that a step would cut by ending before that position."""
    return next((item for item in items if item.is_bidirectional and item.start < boundary < item.end), None)


def rotary_positions(items: Sequence[MultimodalItem], start: int, end: int) -> NDArray[np.int32]:
    """Returns M-RoPE's time, height and width for each token from `start` up to `end`, as three rows.

    An image's tokens share one time, and count their rows and columns from it. For text the three are equal,
    and it resumes one past an image's largest position, so it falls behind its place in the cache.
    """
    positions, lag = np.tile(np.arange(start, end, dtype=np.int32), (3, 1)), 0
    for item in items:
        if item.grid is None or item.start >= end:
            continue
        if item.overlaps(start, end):
            inside = np.arange(max(start, item.start), min(end, item.end))
            rows, columns = np.divmod(inside - item.start, item.grid[1])
            positions[:, inside - start] = item.start - lag + np.stack([0 * rows, rows, columns])
        saved = item.end - item.start - max(item.grid)
        positions[:, max(item.end - start, 0) :] -= saved
        lag += saved
    return positions
