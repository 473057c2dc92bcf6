"""Reads experts' bytes from their files, several at a time, into a few buffers."""

import contextlib
import mmap
import os
from collections import deque
from collections.abc import Container, Iterable, Sequence

import numpy as np

from livepath import _native
from livepath.checkpoint import FileRange, Weight
from livepath.errors import WeightFileError
from livepath.experts.files import SECTOR, WeightFile

_THREADS = 4


def _sectors(source: FileRange) -> int:
    """Returns the size of the whole sectors that hold the range."""
    return -(-(source.offset % SECTOR + source.size) // SECTOR) * SECTOR


def buffer_bytes(experts: Iterable[Sequence[FileRange]]) -> int:
    return max(sum(map(_sectors, ranges)) for ranges in experts)


class ExpertReader:
    """Reads experts in the order requested, as buffers become free. Dropping one frees its buffer."""

    def __init__(self, experts: Sequence[Sequence[FileRange]], buffers: int, direct: bool) -> None:
        identities = {source.path: source.identity for ranges in experts for source in ranges}
        self._files = {path: WeightFile(path, identity, direct) for path, identity in identities.items()}
        self.is_direct = all(file.is_direct for file in self._files.values())
        self.buffers, size = buffers, buffer_bytes(experts)
        memory = mmap.mmap(-1, self.buffers * size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        if hasattr(mmap, "MADV_HUGEPAGE"):  # a read is then one piece to the disk, not one for each page
            with contextlib.suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
        self._memory = np.frombuffer(memory, np.uint8).reshape(self.buffers, size)
        self._native = _native.Reader(_THREADS, self._memory)
        self._free = deque(range(self.buffers))
        self._waiting: dict[int, Sequence[FileRange]] = {}
        self._started: dict[int, tuple[int, Sequence[FileRange]]] = {}

    def request(self, key: int, ranges: Sequence[FileRange]) -> None:
        self._waiting[key] = ranges
        self._start_waiting()

    def completed(self, keys: Container[int]) -> list[int]:
        is_done = self._native.is_done
        return [key for key, (buffer, _) in self._started.items() if key in keys and is_done(buffer)]

    def wait_for_one(self, keys: Container[int]) -> None:
        """Waits for the earliest of the keys. It has a buffer, since prefetches never hold them all."""
        self._native.wait(next(buffer for key, (buffer, _) in self._started.items() if key in keys))

    def matrices(self, key: int) -> list[Weight]:
        """Returns the matrices of a completed read. They are valid until the expert is dropped."""
        buffer, ranges = self._started[key]
        matrices, at = [], 0
        for source, error in zip(ranges, self._native.wait(buffer), strict=True):
            if error:
                raise _failure(source, error)
            self._files[source.path].check_unchanged()
            start = at + source.offset % SECTOR
            matrices.append(source.decode(self._memory[buffer, start : start + source.size]))
            at += _sectors(source)
        return matrices

    def drop(self, keys: Sequence[int]) -> None:
        for key in keys:
            if self._waiting.pop(key, None) is None:
                buffer, _ = self._started.pop(key)
                self._native.cancel(buffer)
                self._free.append(buffer)  # last, because a read of it may still be under way
        self._start_waiting()

    def drop_all(self) -> None:
        self.drop([*self._waiting, *self._started])

    def _start_waiting(self) -> None:
        while self._waiting and self._free:
            key = next(iter(self._waiting))
            self._started[key] = buffer, ranges = self._free.popleft(), self._waiting.pop(key)
            pieces, at = [], 0
            for source in ranges:
                lead, size = source.offset % SECTOR, _sectors(source)
                pieces.append(
                    (self._files[source.path].descriptor, source.offset - lead, size, lead + source.size, at)
                )
                at += size
            self._native.start(buffer, pieces)


def _failure(source: FileRange, error: int) -> WeightFileError:
    cause = os.strerror(error) if error > 0 else "the file ends before them, so it has been cut short"
    return WeightFileError(
        f"Cannot read an expert's {source.size:,} bytes at byte {source.offset:,} of {source.path}: {cause}.",
        source.path,
    )
