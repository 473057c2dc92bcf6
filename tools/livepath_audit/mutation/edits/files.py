"""Reads the files to mutate, and makes the mutations that take whole files: a revert and a patch."""

import os
import tempfile
from functools import cached_property
from pathlib import Path

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.mutation.model import Edit, Mutant, Patch, Revert
from livepath_audit.project.config import Config, load_config
from livepath_audit.project.git import GitError, Repository, apply_patch, patched_paths
from livepath_audit.project.text import decode
from livepath_audit.project.tree import open_project
from livepath_audit.syntax.model import TextFile
from livepath_audit.syntax.registry import open_file


def inside(root: Path, name: str) -> str:
    """A file's path from the root, with links followed so that the real file is the one changed."""
    file = Path(os.path.realpath(root / name.replace("\\", "/")))
    if not file.is_relative_to(root):
        raise UsageError(f"{name} is outside the tree that is copied, {root}")
    return file.relative_to(root).as_posix()


def read(root: Path, path: str) -> bytes | None:
    try:
        return (root / path).read_bytes() if os.path.isfile(root / path) else None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error


class WorkingTree:
    """The user's files. Each is parsed once, however many mutations it gets."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._opened: dict[str, TextFile] = {}

    @cached_property
    def config(self) -> Config:
        return load_config(self.root)

    @cached_property
    def files(self) -> list[str]:
        return open_project(self.root, self.config, strict=False).files

    def read_bytes(self, path: str) -> bytes:
        if (data := read(self.root, path)) is None:
            raise SourceError("no such file")
        return data

    def open(self, name: str) -> TextFile:
        """The result is a ParsedFile if the audit reads the file's language."""
        path = inside(self.root, name)
        if path not in self._opened:
            data = self.read_bytes(path)
            self._opened[path] = open_file(path, data, self)
        return self._opened[path]


def revert(root: Path, change: Revert) -> Mutant:
    path = inside(root, change.path)
    with Repository(root) as repository:
        earlier = repository.read(repository.require(change.revision, "revert"), path)
    edit = Edit(path, read(root, path), earlier)
    if edit.before is None and edit.after is None:
        raise UsageError(f"{path}: no such file, now or at {change.revision}")
    return Mutant((edit,))


def patch(root: Path, change: Patch) -> Mutant:
    data = read(root, change.path)
    if data is None:
        raise UsageError(f"{change.path}: no such patch file")
    complaints = []
    # As it is, and then as clean text, for a patch that an editor saved with a BOM or CRLF.
    for text in dict.fromkeys([data, decode(data).encode().rstrip(b"\n") + b"\n"]):
        for strip in ("-p1", "-p0"):
            try:
                return _applied(root, text, strip)
            except GitError as error:
                complaints.append(error.reason)
    raise UsageError(f"{change.path} does not apply: {complaints[0]}")


def _applied(root: Path, data: bytes, strip: str) -> Mutant:
    """Applies the patch to copies of the files that it names."""
    with tempfile.TemporaryDirectory(prefix="audit-patch-") as name:
        folder = Path(name).resolve()
        paths = {
            name: inside(root, name)
            for name in patched_paths(folder, data, strip)
            if not name.startswith("/") and ".." not in name.split("/")
        }
        for name, path in paths.items():
            if (content := read(root, path)) is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        apply_patch(folder, data, strip)
        return Mutant(tuple(Edit(path, read(root, path), read(folder, name)) for name, path in paths.items()))
