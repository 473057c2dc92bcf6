"""A file that weights are read from while the model serves, and that must not change meanwhile."""

import contextlib
import hashlib
import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from livepath.checkpoint import FileIdentity, FileRange, Weight
from livepath.errors import ModelError, WeightFileError

SECTOR = 4096  # direct I/O takes offsets, sizes and addresses that are multiples of this
_SAMPLES, _SAMPLE_BYTES = 256, 16 * SECTOR


class WeightFile:
    """An open weight file. Renaming another file over it is harmless, but writing into it is detected."""

    def __init__(self, path: Path, identity: FileIdentity, direct: bool) -> None:
        """`identity` is the file's when its header was read, before the other weights were."""
        self._path, self._identity = path, identity
        descriptor = _open_direct(path) if direct else None
        self.is_direct = descriptor is not None
        self.descriptor = _open_cached(path) if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        status = os.fstat(self.descriptor)
        if FileIdentity.of(status) != identity:
            raise ModelError(f"{path} changed while the model was loading. Load it again.")
        self._status_changed, self._digest = status.st_ctime_ns, self._sampled_digest()

    def read(self, source: FileRange) -> Weight:
        """Reads and decodes a range at once. The file must not have been opened for direct I/O."""
        data = np.empty(source.size, np.uint8)
        try:
            os.preadv(self.descriptor, [data.data], source.offset)
        except OSError as error:
            raise WeightFileError(f"Cannot read {self._path}: {error.strerror}.", self._path) from error
        self.check_unchanged()  # which also catches a read that was cut short
        return source.decode(data)

    def check_unchanged(self) -> None:
        """Raises if the file has changed. Call it after a read, since a write sets the times first."""
        status = os.fstat(self.descriptor)
        identity = FileIdentity.of(status)
        if (identity, status.st_ctime_ns) == (self._identity, self._status_changed):
            return
        # chmod and renaming move the time of the last change of status, but so does a copy that sets the
        # modification time back. Samples tell those apart. They excuse a write only if they cover the file.
        may_be_same = identity == self._identity or identity.size <= _SAMPLES * _SAMPLE_BYTES
        if not may_be_same or self._sampled_digest() != self._digest:
            change = "been cut short" if identity.size < self._identity.size else "changed"
            raise WeightFileError(
                f"Cannot read the weights of {self._path}: the file has {change} since the model was "
                "loaded, so they may be another model's. Load the model again.",
                self._path,
            )
        self._identity, self._status_changed = identity, status.st_ctime_ns

    def _sampled_digest(self) -> bytes:
        digest, pieces = hashlib.sha256(), -(-self._identity.size // _SAMPLE_BYTES)
        with mmap.mmap(-1, _SAMPLE_BYTES) as buffer:
            for piece in range(0, pieces, -(-pieces // _SAMPLES)):
                os.lseek(self.descriptor, piece * _SAMPLE_BYTES, os.SEEK_SET)
                digest.update(buffer[: os.readv(self.descriptor, [buffer])])
        return digest.digest()


def _open_cached(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}") from error
    if hasattr(os, "posix_fadvise"):  # reading ahead would only fetch experts that nobody chose
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
    return descriptor


def _open_direct(path: Path) -> int | None:
    """Opens with O_DIRECT, or returns None if that is unsupported, which may show only at the first read."""
    with contextlib.ExitStack() as undo, contextlib.suppress(OSError, AttributeError):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
        undo.callback(os.close, descriptor)
        os.preadv(descriptor, [mmap.mmap(-1, SECTOR)], 0)
        undo.pop_all()
        return descriptor
    return None
