"""A digest of everything that a report depends on, so that an unchanged program is not solved again."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from livepath_audit.analysis.indexing import Progress, pickled_units
from livepath_audit.analysis.store import Cache
from livepath_audit.project.tree import Project

T = TypeVar("T")


def remembered(project: Project, cache: Cache, progress: Progress, form: str, job: Callable[[], T]) -> T:
    """What the job gave the last time that it saw the same program."""
    if not cache.is_writable:
        return job()
    # One entry for each tree and form, so that old reports do not pile up.
    key = hashlib.sha256(ascii((project.root.resolve(), form)).encode()).hexdigest()
    state = fingerprint(project, cache, progress).encode()
    if (saved := cache.get(key)) and saved.startswith(state):
        return cast(T, pickle.loads(saved[len(state) :]))
    result = job()
    if fingerprint(project, cache, lambda *_: None).encode() == state:  # No file changed meanwhile.
        cache.put(key, state + pickle.dumps(result))
    return result


def fingerprint(project: Project, cache: Cache, progress: Progress) -> str:
    """Source files count as parsed, so an edit that changes no code and moves none changes nothing."""
    root = project.root.resolve()
    digest = hashlib.sha256(ascii((root, project.config, project.skipped)).encode())
    units = pickled_units(project, cache, progress)
    for path in project.files:
        content = units.get(path, b"")
        if path not in units or path.endswith("setup.py"):  # Manifests, templates and specs are read as text.
            content += _state(root / path)
        digest.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
    # A package takes its name from the folders above it, and its scripts from the metadata beside it.
    digest.update(bytes((folder / "__init__.py").is_file() for folder in root.parents))
    for metadata in project.metadata_beside():
        digest.update(_state(metadata))
    return digest.hexdigest()


def _state(file: Path) -> bytes:
    """A small file's content. A large one is most likely data, and goes by its size and times."""
    with suppress(OSError):
        status = file.stat()
        if status.st_size <= 32_000:
            return file.read_bytes()
        return ascii((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
    return b""
