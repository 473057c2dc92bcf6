"""Memory for the native back end: reserved in large pieces, and committed when first touched."""

import contextlib
import ctypes
import math
import mmap
import os
import sys
import threading
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HUGE_PAGE = 2 << 20
_CACHE_LINE = 64
_MADV_POPULATE_WRITE = 23  # since Linux 5.14


def reserve(size: int) -> NDArray[np.uint8]:
    """Maps zeroed, page-aligned memory. Large mappings ask for huge pages, which cause fewer TLB misses."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else 1
    try:
        mapping = mmap.mmap(-1, size + alignment - 1, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot reserve {size:,} bytes: {error.strerror}") from error
    memory = np.frombuffer(mapping, np.uint8)
    start = -memory.ctypes.data % alignment
    if alignment > 1 and hasattr(mmap, "MADV_HUGEPAGE"):
        # Leaving out the end keeps Linux from merging mappings, and it cannot fork one larger than memory.
        with contextlib.suppress(OSError):  # a kernel built without huge pages refuses
            mapping.madvise(mmap.MADV_HUGEPAGE, 0, len(mapping) - 2 * mmap.PAGESIZE)
    return memory[start : start + size]


def _commit(memory: NDArray[np.uint8]) -> None:
    """Makes pages resident without writing to them, so another thread may be filling them meanwhile."""
    madvise = ctypes.CDLL(None).madvise  # unlike `mmap.madvise`, it releases the GIL
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    address = memory.ctypes.data
    # A page at a time, because the process can map nothing else during a call.
    for start in range(0, len(memory) - _HUGE_PAGE + 1, _HUGE_PAGE):
        if madvise(address + start, _HUGE_PAGE, _MADV_POPULATE_WRITE):
            return


class WeightHeap:
    """A bump allocator for weights, so that matrices smaller than a huge page still share one."""

    _SLAB_BYTES = 256 << 20

    def __init__(self) -> None:
        self._unused: NDArray[np.uint8] = np.empty(0, np.uint8)

    def expect(self, size: int) -> None:
        """Commits memory for the coming weights on another core. That takes longer than packing them."""
        # Pages go to the NUMA node that commits them, and one node's bandwidth is not the machine's.
        if sys.platform == "linux" and not os.path.exists("/sys/devices/system/node/node1"):
            self._unused = reserve(size + self._SLAB_BYTES)  # with room in case the size is a little short
            threading.Thread(target=_commit, args=[self._unused[:size]], name="commit", daemon=True).start()

    def zeros(self, *shape: int) -> NDArray[np.uint8]:
        size = math.prod(shape)
        if size > len(self._unused):
            self._unused = reserve(max(size, self._SLAB_BYTES))
        taken, self._unused = self._unused[:size], self._unused[size + -size % _CACHE_LINE :]
        return taken.reshape(shape)


class Arena:
    """A pool of activation buffers. A buffer is reused once its tensor and all views of it are gone.

    Every layer therefore works in the same few cache-warm buffers, and a step takes no page faults.
    """

    def __init__(self) -> None:
        self._buffers: list[tuple[int, NDArray[np.uint8]]] = []
        self._free: defaultdict[int, list[NDArray[np.uint8]]] = defaultdict(list)

    def lease(self, rows: int, width: int, dtype: type[np.float32 | np.int32]) -> NDArray[Any]:
        size = max(mmap.PAGESIZE, 1 << (4 * rows * width - 1).bit_length())
        free = self._free[size]
        if not free:
            free.append(reserve(size))
            self._buffers.append((free[-1].ctypes.data, free[-1]))
        buffer = free.pop()
        lease: NDArray[Any] = np.ndarray((rows, width), dtype, buffer)
        weakref.finalize(lease, free.append, buffer)
        return lease

    def unpinned(self, array: NDArray[Any]) -> NDArray[Any]:
        """Returns a view of the same memory that does not keep its buffer from being reused."""
        address = array.ctypes.data
        for start, buffer in self._buffers:
            if start <= address < start + len(buffer):
                return np.ndarray(array.shape, array.dtype, buffer, address - start, array.strides)
        return array
