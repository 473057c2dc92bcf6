"""The cache on disk: bytes under a key, kept between runs.

Entries are unpickled and believed, so each is signed, and one that fails its signature is a miss. That
covers a damaged entry, and also a cache that came from elsewhere, say inside a cloned repository: the signing
key depends on the inode and change time of a file in the cache, which no copy or checkout can reproduce.

An entry is written to a temporary file and then renamed, so a killed or concurrent run leaves none half done.
"""

import hashlib
import hmac
import os
import shutil
import stat
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_DAY = 24 * 3600
_SIGNATURE_BYTES = 32


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "livepath-audit"


class Cache:
    """A cache that cannot be read or written only makes the run slower."""

    def __init__(self, folder: Path | None) -> None:
        self.folder: Path | None = None
        self._signing_key = b""
        if folder is None:
            return
        own = folder / f"v-{_version()}"
        with suppress(OSError):
            own.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._signing_key, self.folder = _signing_key(own / "key"), own
            own.touch()
            (own / "tmp").mkdir(exist_ok=True)
            _remove_stale(folder, own)

    @property
    def is_writable(self) -> bool:
        return self.folder is not None and os.access(self.folder, os.W_OK)

    def get(self, key: str) -> bytes | None:
        """What was put under a key, unless it has been changed since."""
        if self.folder:
            with suppress(OSError), open(self.folder / key, "rb", buffering=0) as file:
                signature, data = file.read(_SIGNATURE_BYTES), file.readall()
                if hmac.compare_digest(signature, self._signature(key, data)):
                    return data
        return None

    def put(self, key: str, data: bytes) -> None:
        if self.folder:
            with suppress(OSError):
                with tempfile.NamedTemporaryFile(
                    prefix="unfinished-", dir=self.folder / "tmp", delete=False
                ) as file:
                    file.writelines((self._signature(key, data), data))
                os.replace(file.name, self.folder / key)

    def _signature(self, key: str, data: bytes) -> bytes:
        signer = hmac.new(self._signing_key, f"{key}\0".encode(), "sha256")
        signer.update(data)
        return signer.digest()


def _signing_key(file: Path) -> bytes:
    """The file is never written again, so its change time stays the moment at which it appeared here."""
    with suppress(FileExistsError), file.open("xb") as new:
        new.write(os.urandom(32))
    status = file.lstat()
    secret = file.read_bytes() if stat.S_ISREG(status.st_mode) else os.urandom(32)
    return secret + ascii((status.st_ino, status.st_ctime_ns)).encode()


def _remove_stale(folder: Path, own: Path) -> None:
    """Entries that were unused for a month, and what killed runs left behind."""
    now = time.time()
    for version in folder.glob("v-" + "[0-9a-f]" * 16):
        if version.stat().st_mtime < now - 30 * _DAY:
            shutil.rmtree(version)
    for unfinished in (own / "tmp").glob("unfinished-*"):
        if unfinished.stat().st_mtime < now - _DAY:
            unfinished.unlink()
    # Each edit, and each new place of a tree, leaves entries behind. Listing them is slow, so do it daily.
    swept = own / "tmp" / "swept"
    if not swept.exists() or swept.stat().st_mtime < now - _DAY:
        swept.touch()
        for entry in own.iterdir():
            status = entry.stat()
            if entry.name not in ("key", "tmp") and max(status.st_atime, status.st_mtime) < now - 30 * _DAY:
                entry.unlink()


@cache
def _version() -> str:
    """A hash of all that decides what is stored: the interpreter, this package and its parsers."""
    digest = hashlib.sha256(sys.version.encode())
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".toml")):
                digest.update(Path(folder, name).read_bytes())
    # The name of a distribution's folder has its version, and `importlib.metadata` is slow to import.
    for library in ("msgspec", "tree_sitter"):
        if (spec := find_spec(library)) and spec.origin:
            installed = os.listdir(Path(spec.origin).parents[1])
            digest.update(ascii(sorted(name for name in installed if name.startswith(library))).encode())
    return digest.hexdigest()[:16]
