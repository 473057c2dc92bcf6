"""How many cores and how much memory this process may use."""

import ctypes
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


def usable_cores() -> int:
    """Counts the physical cores, within the process's affinity and its container's CPU quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            limits.append(max(1, math.floor(quota[0] / quota[1])))
    return min(limits)


class MemoryLeft(NamedTuple):
    size: int
    limit: str  # what sets it

    def __str__(self) -> str:
        return f"{self.limit} leaves {in_units(self.size)}"


def available_memory(part: float = 1) -> int:
    """Returns `part` of the bytes that can be used without swapping or passing a limit."""
    return int(part * min(left.size for left in (machine_memory_left(), process_memory_left()) if left))


def machine_memory_left(with_swap: bool = False) -> MemoryLeft:
    """Returns what all the processes of this machine or container can still allocate."""
    free = psutil.virtual_memory().available + (psutil.swap_memory().free if with_swap else 0)
    limits = [MemoryLeft(free, "the memory that is in use on this machine")]
    for group, limit in _memory_limits():
        # Only anonymous memory counts as used, because the page cache is reclaimable.
        words = _words(group / "memory.stat")
        stats = dict(zip(words[::2], words[1::2], strict=False))
        used = int(stats.get("anon") or stats.get("total_rss") or 0)
        limits.append(MemoryLeft(max(0, limit - used), f"the container's limit of {in_units(limit)}"))
    return min(limits)


def process_memory_left() -> MemoryLeft | None:
    """Returns what this process's ulimits still allow, or None if it has none."""
    usage, limits = psutil.Process().memory_info(), []
    for flag, kind, field in (("-v", resource.RLIMIT_AS, "vms"), ("-d", resource.RLIMIT_DATA, "data")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY and hasattr(usage, field):
            left = max(0, limit - getattr(usage, field))
            limits.append(MemoryLeft(left, f"the ulimit {flag} of {in_units(limit)}"))
    return min(limits, default=None)


def private_memory() -> int:
    """Returns this process's memory apart from mapped files, which a second such process would also need."""
    usage = psutil.Process().memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def return_freed_memory() -> None:
    """Gives the system what the allocator has freed, which glibc would otherwise keep."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def in_units(size: int) -> str:
    """Formats a size as the flags take it, such as 1.5GiB, rounded up."""
    power = min(max(size.bit_length() - 1, 10) // 10, 4)
    return f"{math.ceil(size * 10 / 1024**power) / 10:g}{' KMGT'[power]}iB"


def memory_left_of_share(share: float) -> int:
    """Returns the bytes that this process can allocate before it holds that share of the total memory."""
    total = min([psutil.virtual_memory().total, *(limit for _, limit in _memory_limits())])
    return max(0, min(int(share * total) - psutil.Process().memory_info().rss, available_memory()))


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _control_groups("memory"):
        for limit in _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes"):
            yield group, limit


_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def _control_groups(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's cgroup and its ancestors, in cgroup v2 and v1."""
    for line in _words(_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_MOUNT / controllers / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _numbers(path: Path) -> list[int]:
    """Reads a file's numbers, without `max` and -1, which mean no limit."""
    return [int(word) for word in _words(path) if word.isdigit()]
