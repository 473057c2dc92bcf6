"""Tensor parallelism. Rank 0 leads from the engine's process, and each other rank is a worker process.

Nothing is imported here, because a worker must answer its leader before torch has loaded.
"""
