from livepath.cache.pool import BlockPool, blocks_for, extend_hashes
from livepath.cache.sizing import size_cache, wanted_context

__all__ = ["BlockPool", "blocks_for", "extend_hashes", "size_cache", "wanted_context"]
