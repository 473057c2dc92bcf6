"""A file's identity, which changes when the file is replaced or written to."""

import os
from typing import NamedTuple, Self


class FileIdentity(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
