from livepath.ops.backends import choose_ops
from livepath.ops.vocabulary import (
    BLOCK_TOKENS,
    PADDING,
    CacheShape,
    Draws,
    LayerCache,
    Linear,
    Ops,
    Recorder,
    Segment,
    TokenMap,
)

__all__ = [
    "BLOCK_TOKENS",
    "PADDING",
    "CacheShape",
    "Draws",
    "LayerCache",
    "Linear",
    "Ops",
    "Recorder",
    "Segment",
    "TokenMap",
    "choose_ops",
]
