"""Keeping the result of a step for as long as its inputs, and every file that it read, stay the same."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar, cast

from livepath_audit.analysis.store import Cache
from livepath_audit.errors import SourceError
from livepath_audit.project.tree import Project

T = TypeVar("T")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@contextmanager
def recording(project: Project) -> Iterator[dict[str, bytes]]:
    """The digest of each file that is read meanwhile, as it was read."""
    read: dict[str, bytes] = {}
    outer = project.on_read

    def note(path: str, data: bytes) -> None:
        content = hashlib.sha256(data).digest()
        # A file that changes between two reads matches nothing afterwards.
        read[path] = content if read.get(path, content) == content else b""
        outer(path, data)

    project.on_read = note
    try:
        yield read
    finally:
        project.on_read = outer


def are_unchanged(project: Project, read: dict[str, bytes]) -> bool:
    """Files are compared by content, because an edit can keep both the size and the time."""
    with recording(project) as now:
        for path in read:
            with suppress(SourceError):
                project.read_bytes(path)
    return now == read


class Steps:
    """The kept results of one tree. Each step has one entry, so old results do not pile up.

    A scratch copy at another commit has entries of its own, and may also use those of the working tree.
    """

    def __init__(self, project: Project, cache: Cache) -> None:
        self._project, self._cache = project, cache
        tree = str((project.copy_of or project.root).resolve())
        self._owners = [(tree, "earlier"), (tree,)] if project.copy_of else [(tree,)]

    def load(self, step: str) -> bytes | None:
        return next(filter(None, (self._cache.get(digest(each, step)) for each in self._owners)), None)

    def save(self, step: str, data: bytes) -> None:
        self._cache.put(digest(self._owners[0], step), data)

    def reuse(self, step: str, inputs: str, job: Callable[[], T]) -> T:
        """`inputs` is a digest of all that the job depends on, but for the files that it reads."""
        for owner in self._owners:
            saved = self._cache.get(digest(owner, step))
            if saved and saved.startswith(inputs.encode()):
                read, kept = pickle.loads(memoryview(saved)[len(inputs) :])
                if are_unchanged(self._project, read):
                    return cast(T, kept)
        with recording(self._project) as read:
            result = job()
        if self._cache.is_writable:
            self.save(step, inputs.encode() + pickle.dumps((read, result), pickle.HIGHEST_PROTOCOL))
        return result
