"""The prefix cache's tier on disk, which outlasts the process.

Each block or recurrent state that the pools publish is also written as one entry, with the drafter's part if
there is one. When a sequence starts, whatever continues its hit in memory is read into its own blocks.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from livepath.cache import BlockPool, DiskStore, StateLease, StateManager, WindowManager
from livepath.errors import SettingsError
from livepath.ops import BLOCK_TOKENS, Caches, LayerCache
from livepath.ops.native.cache import NativeLayerCache
from livepath.ops.native.state import NativeSlots
from livepath.runtime.sequence import Sequence

# Each block counts as used this many nanoseconds before its parent, so a prefix is evicted from its end.
_AGE_PER_BLOCK = 2000


class _Entries:
    """Copies one pool's blocks, or its slots, to the store and back."""

    def __init__(
        self,
        store: DiskStore,
        prefix: bytes,
        pool: BlockPool,
        layers: list[Callable[[int], NDArray[np.uint8]]],
    ) -> None:
        self._store, self._prefix, self._pool, self._layers = store, prefix, pool, layers
        self.size = sum(layer(0).size for layer in layers)

    def __contains__(self, digest: bytes) -> bool:
        return self._key(digest) in self._store

    def load(self, digest: bytes, index: int) -> bool:
        if (data := self._store.read(self._key(digest), self.size)) is None:
            return False
        for memory, stored in self._parts(index, np.frombuffer(data, np.uint8)):
            memory[:] = stored
        return True

    def save(self, used_at: dict[bytes, int]) -> None:
        """Marks those on disk as used, so that writing the others does not evict them, and then writes."""
        keys = {digest: self._key(digest) for digest in used_at}
        if stored := {key: used_at[digest] for digest, key in keys.items() if key in self._store}:
            self._store.touch(stored)
        for digest, key in keys.items():
            if key not in stored and (published := self._pool.cached_prefix([digest])):
                self._store.write(key, partial(self._snapshot, published[0]), used_at[digest])

    def _snapshot(self, index: int) -> memoryview:
        """A copy, since the pool may reuse the memory before the disk has it."""
        data = np.empty(self.size, np.uint8)
        for memory, stored in self._parts(index, data):
            stored[:] = memory
        return data.data

    def _parts(
        self, index: int, data: NDArray[np.uint8]
    ) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.uint8]]]:
        for layer in self._layers:
            memory = layer(index)
            yield memory, data[: memory.size].reshape(memory.shape)
            data = data[memory.size :]

    def _key(self, digest: bytes) -> bytes:
        return hashlib.sha256(self._prefix + digest).digest()


def _blocks_of(layers: list[LayerCache]) -> list[Callable[[int], NDArray[np.uint8]]]:
    return [layer.block_memory for layer in layers if isinstance(layer, NativeLayerCache)]


class PromptCache(Collector):
    """The scheduler calls it between steps, when all that is published has been computed by every model."""

    def __init__(
        self,
        store: DiskStore,
        fingerprint: bytes,
        caches: list[Caches],
        pool: BlockPool,
        states: StateManager | None,
        windows: WindowManager | None,
    ) -> None:
        """`caches` are the model's, and then any drafter's."""
        self._store, self._pool, self._state_manager, self._window_manager = store, pool, states, windows
        sliding = caches[0].sliding if windows else []
        full = [
            layer for each in caches for layer in (*each.attention, *each.sliding) if layer not in sliding
        ]
        slots = [
            layer.slot_memory for each in caches for layer in each.recurrent if isinstance(layer, NativeSlots)
        ]
        self._blocks = _Entries(
            store, fingerprint + (b"full" if windows else b"block"), pool, _blocks_of(full)
        )
        self._windows = (
            _Entries(store, fingerprint + b"window", windows.pool, _blocks_of(sliding)) if windows else None
        )
        self._states = states and _Entries(store, fingerprint + b"state", states.pool, list(slots))
        block_bytes = self._blocks.size + (self._windows.size if self._windows else 0)
        least = 2 * (block_bytes + (self._states.size if self._states else 0))
        if store.limit < least:
            raise SettingsError(
                f"--prompt-cache-max-bytes is too small for this model. Give at least {least}."
            )
        self._most_blocks = store.limit // max(1, block_bytes)
        self._progress: dict[Sequence, tuple[int, int]] = {}  # its blocks saved, and when it started
        self._restored_tokens = 0

    def stored_blocks(self, hashes: list[bytes], known: int) -> int:
        """How many of the blocks can be had, given that the first `known` can."""
        missing = (index for index in range(known, len(hashes)) if hashes[index] not in self._blocks)
        return next(missing, len(hashes))

    def restore(self, sequence: Sequence, hashes: list[bytes], lease: StateLease | None) -> None:
        """Advances a sequence that has just got its blocks, over as many of `hashes` as the disk has."""
        start, end = sequence.computed // BLOCK_TOKENS, len(hashes)
        while self._states and end > start and hashes[end - 1] not in self._states:
            end -= 1
        failed = (at for at in range(start, end) if not self._blocks.load(hashes[at], sequence.blocks[at]))
        end = next(failed, end)
        if self._states and self._state_manager and lease:
            while end > start and not self._states.load(hashes[end - 1], lease.own):
                end -= 1
            if end > start:
                self._state_manager.resume_from_own(lease, hashes[end - 1])
        if self._windows and self._window_manager and sequence.window:
            windows, on_disk = self._window_manager, self._windows
            end = windows.resumable(hashes[:end], lambda digest: digest in windows.pool or digest in on_disk)
            if end <= start or not windows.skip_to(sequence.window, hashes[:end], on_disk.load):
                end = start
        for index in range(start, end):
            self._pool.publish(sequence.blocks[index], hashes[index])
        sequence.computed = end * BLOCK_TOKENS
        self._restored_tokens += (end - start) * BLOCK_TOKENS

    def save_progress(self, sequences: Iterable[Sequence]) -> None:
        """Saves what the last step added. A state within an answer waits, since the next replaces it."""
        for sequence in sequences:
            saved, started_at = self._progress.get(sequence) or (0, time.time_ns())
            if (filled := sequence.computed // BLOCK_TOKENS) > saved:
                in_prompt = len(sequence.prompt_ids) // BLOCK_TOKENS
                self._save(sequence, saved, started_at, states_up_to=in_prompt)
                self._progress[sequence] = filled, started_at

    def save_all(self, sequence: Sequence) -> None:
        """Saves a sequence that is leaving the batch, with whatever the disk has lost or failed to write."""
        self._progress.pop(sequence, None)
        self._save(sequence, 0, time.time_ns(), states_up_to=len(sequence.block_hashes))

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "livepath:prompt_cache_hits", "Prompt tokens read from disk", self._restored_tokens
        )
        yield from self._store.collect()

    def _save(self, sequence: Sequence, start: int, used_at: int, states_up_to: int) -> None:
        hashes = sequence.block_hashes
        end = min(sequence.computed // BLOCK_TOKENS, len(hashes), self._most_blocks)
        times = {index: used_at - index * _AGE_PER_BLOCK for index in range(start, end)}
        for entries in filter(None, (self._blocks, self._windows)):
            entries.save({hashes[index]: moment for index, moment in times.items()})
        if self._states:  # the deepest first, in case the disk falls behind
            deepest_first = (index for index in reversed(times) if index < states_up_to)
            self._states.save({hashes[index]: times[index] - _AGE_PER_BLOCK // 2 for index in deepest_first})
