"""A private folder of checksummed files within a size limit, which several processes may share.

It takes no locks. A name stands for one content, a file gets its name only when it is complete, and every
read is checked. So a crash, a full disk or another process can cause a miss, but never a wrong entry.
"""

import logging
import os
import re
import shutil
import stat
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from livepath.errors import SettingsError

_log = logging.getLogger(__name__)
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.\w+\.tmp)?")
_HEADER_BYTES = 36  # the entry's key, and a CRC-32 of its data
_MAX_PENDING_BYTES = 512 << 20
# The folder is measured again after this fraction of its limit is written, since others may write to it too.
_SCANS_PER_LIMIT = 16


class DiskStore(Collector):
    """Entries under 32-byte keys. A file's modification time says when it was used, and the oldest go."""

    def __init__(self, folder: str | os.PathLike[str], limit: int) -> None:
        # In a folder of their own, so that the user's keeps its permissions and its other files.
        self._folder = Path(os.path.expanduser(folder)).absolute() / "entries"
        try:
            self._make_folder()
        except (OSError, ValueError) as error:
            raise SettingsError(f"--prompt-cache-dir cannot be used: {error}") from error
        self.limit = limit
        self._room = 0  # the bytes that may be written before the next scan
        self._lock = threading.Lock()
        self._pending: set[bytes] = set()
        self._pending_bytes = self._written_bytes = self._damaged = self._failed_writes = 0
        self._has_warned = False
        # This also waits for what earlier engines of this process have yet to write.
        _writer(os.getpid()).submit(self._trim, 0).exception()

    def __contains__(self, key: bytes) -> bool:
        return key in self._pending or os.access(self._path(key), os.F_OK)

    def read(self, key: bytes, size: int) -> memoryview | None:
        """Returns the entry's `size` bytes, or None. A damaged entry is removed, to be written again."""
        path = self._path(key)
        try:
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
                with open(path, "rb") as file:
                    header, data = file.read(_HEADER_BYTES), memoryview(file.read(size + 1))
                if len(data) == size and header == _header(key, data):
                    return data
            self._damaged += 1
            os.unlink(path)
        except OSError:
            pass
        return None

    def write(self, key: bytes, snapshot: Callable[[], memoryview], used_at: int) -> None:
        """Calls `snapshot` now, and writes its result later. It skips the entry if the disk is far behind."""
        if self._pending_bytes >= _MAX_PENDING_BYTES:
            with self._lock:
                self._failed_writes += 1
            return
        data = snapshot()
        with self._lock:
            self._pending.add(key)
            self._pending_bytes += len(data)
        _in_background(lambda: self._write(key, data, used_at))

    def touch(self, used_at: dict[bytes, int]) -> None:
        """Records when these entries were used, in nanoseconds since the epoch."""

        def touch_each() -> None:
            for key, moment in used_at.items():
                with suppress(OSError):
                    os.utime(self._path(key), ns=(moment, moment), follow_symlinks=False)

        _in_background(touch_each)

    def collect(self) -> Iterator[Metric]:
        for kind, name, meaning, value in (
            (CounterMetricFamily, "written_bytes", "Bytes written", self._written_bytes),
            (GaugeMetricFamily, "pending_bytes", "Bytes waiting to be written", self._pending_bytes),
            (CounterMetricFamily, "failed_writes", "Entries that could not be written", self._failed_writes),
            (CounterMetricFamily, "damaged_entries", "Entries that failed their check", self._damaged),
        ):
            yield kind(f"livepath:prompt_cache_{name}", meaning, value)

    def _path(self, key: bytes) -> str:
        return f"{self._folder}/{key.hex()}"

    def _make_folder(self) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.stat()
            if status.st_uid != os.geteuid():
                raise PermissionError(f"{folder} belongs to another user. Give a folder of your own.")
            if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise PermissionError(f"other users can write to {folder}. Run chmod 700 on it.")
        if not os.access(self._folder, os.W_OK | os.X_OK):
            raise PermissionError(f"{self._folder} is not writable.")

    def _write(self, key: bytes, data: memoryview, used_at: int) -> None:
        size = _HEADER_BYTES + len(data)
        try:
            if size > self._room or not self._folder.exists():
                self._trim(size)
            self._room -= size
            self._replace(key, data, used_at)
            self._written_bytes += size
        except OSError as error:
            self._room = 0
            with self._lock:
                self._failed_writes += 1
            if not self._has_warned:
                _log.warning("Cannot write to --prompt-cache-dir, so some prompts are not kept: %s", error)
            self._has_warned = True
        finally:
            with self._lock:
                self._pending.discard(key)
                self._pending_bytes -= len(data)

    def _replace(self, key: bytes, data: memoryview, used_at: int) -> None:
        """There is no fsync: what a power cut leaves unfinished fails its checksum."""
        descriptor, unfinished = tempfile.mkstemp(".tmp", f"{key.hex()}.", self._folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_header(key, data))
                file.write(data)
            os.utime(unfinished, ns=(used_at, used_at))
            os.replace(unfinished, self._path(key))
        except OSError:
            os.unlink(unfinished)
            raise

    def _trim(self, needed: int) -> None:
        """Removes the oldest files, those of killed writers included, until there is room to write more."""
        self._make_folder()  # the user may have deleted it
        files = sorted(self._files())
        used = sum(size for _, size, _ in files)
        limit = min(self.limit, (used + shutil.disk_usage(self._folder).free) * 9 // 10)
        self._room = max(needed, limit // _SCANS_PER_LIMIT)
        for _, size, path in files:
            if used + self._room + limit // _SCANS_PER_LIMIT <= limit:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            used -= size

    def _files(self) -> Iterator[tuple[int, int, str]]:
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):  # another process has just removed it
                if _OUR_FILES.fullmatch(entry.name) and not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    yield status.st_mtime_ns, status.st_size, entry.path


def _header(key: bytes, data: memoryview) -> bytes:
    return key + zlib.crc32(data).to_bytes(4)


@cache
def _writer(process: int) -> ThreadPoolExecutor:
    """Python lets this thread finish its queue before it exits. A forked process needs one of its own."""
    return ThreadPoolExecutor(1, "prompt-cache")


def _in_background(job: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # Python is exiting
        _writer(os.getpid()).submit(job)
