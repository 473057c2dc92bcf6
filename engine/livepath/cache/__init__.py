from livepath.cache.disk import DiskStore
from livepath.cache.pool import BlockPool, blocks_for, extend_hashes
from livepath.cache.sizing import size_cache, size_states, wanted_context
from livepath.cache.states import StateLease, StateManager

__all__ = [
    "BlockPool",
    "DiskStore",
    "StateLease",
    "StateManager",
    "blocks_for",
    "extend_hashes",
    "size_cache",
    "size_states",
    "wanted_context",
]
