from livepath.ops.backends import choose_ops
from livepath.ops.vocabulary import (
    BLOCK_TOKENS,
    PADDING,
    CacheShape,
    Draws,
    Experts,
    LayerCache,
    Linear,
    Ops,
    Recorder,
    Routing,
    Segment,
    TokenMap,
)

__all__ = [
    "BLOCK_TOKENS",
    "PADDING",
    "CacheShape",
    "Draws",
    "Experts",
    "LayerCache",
    "Linear",
    "Ops",
    "Recorder",
    "Routing",
    "Segment",
    "TokenMap",
    "choose_ops",
]
