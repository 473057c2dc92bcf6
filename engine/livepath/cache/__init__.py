from livepath.cache.disk import DiskStore
from livepath.cache.pool import BlockPool, blocks_for, extend_hashes
from livepath.cache.sizing import (
    BlockCounts,
    BlockSizes,
    context_bytes,
    size_cache,
    size_states,
    wanted_context,
)
from livepath.cache.states import StateLease, StateManager
from livepath.cache.windows import WindowLease, WindowManager

__all__ = [
    "BlockCounts",
    "BlockPool",
    "BlockSizes",
    "DiskStore",
    "StateLease",
    "StateManager",
    "WindowLease",
    "WindowManager",
    "blocks_for",
    "context_bytes",
    "extend_hashes",
    "size_cache",
    "size_states",
    "wanted_context",
]
