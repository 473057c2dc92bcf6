"""The files of the audited tree."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Protocol

from pathspec import GitIgnoreSpec

from livepath_audit.errors import SourceError
from livepath_audit.project.config import Config
from livepath_audit.project.git import tracked_despite_ignores
from livepath_audit.project.paths import parents
from livepath_audit.project.roles import Role, conventional_role
from livepath_audit.project.text import decode

_NEVER_SOURCE = frozenset({"__pycache__", "node_modules", "site-packages", "dist-packages"})
# A folder that holds one of these is an environment, a build tree or a cache, whatever its name.
_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG"})
_CI_FOLDERS = (".github", ".gitea", ".forgejo", ".gitlab", ".circleci", ".buildkite", ".ci", ".platform")


class Files(Protocol):
    """The files of a project, in the working tree or at some revision."""

    @property
    def files(self) -> Sequence[str]: ...

    def read_bytes(self, path: str) -> bytes: ...


@dataclass
class Project:
    root: Path
    config: Config
    # Every file that is not ignored or excluded, sorted, relative to the root, with `/`.
    files: list[str]
    skipped: list[tuple[str, str]]
    # Whether the public API is a root, be it asked for or assumed.
    library: bool
    _roles: dict[str, Role] = field(default_factory=dict)
    # The tree of which this is a scratch copy at another commit.
    copy_of: Path | None = None
    # Told of every file that is read, with its content or the reason why there is none.
    on_read: Callable[[str, bytes], object] = lambda path, data: None
    # For the folder of each Python package of a workspace, whether its own evidence makes it a library.
    packages: dict[str, bool] = field(default_factory=dict)

    def is_library(self, path: str) -> bool:
        """Whether the public API of a Python file is a root."""
        return self.library or next((self.packages[f] for f in parents(path) if f in self.packages), False)

    def ci_files(self) -> list[str]:
        """The jobs in hidden folders, which `files` leaves out."""
        found = (file for folder in _CI_FOLDERS for file in self.root.glob(f"{folder}/**/*"))
        paths = (file.relative_to(self.root).as_posix() for file in found if file.is_file())
        return sorted(path for path in paths if path.endswith((".yml", ".yaml", ".sh")))

    def is_in_submodule(self, path: str) -> bool:
        """Whether a file belongs to another repository, which is checked out inside this one."""
        root = self.copy_of or self.root
        is_nested = any((root / folder / ".git").exists() for folder in parents(path)[:-1])
        return is_nested and any((folder / ".git").exists() for folder in (root, *root.resolve().parents))

    def role(self, path: str) -> Role:
        if path not in self._roles:
            self._roles[path] = conventional_role(path)
        return self._roles[path]

    def set_role(self, path: str, role: Role) -> None:
        """Overrule the conventions, as an explicit entry does for its file."""
        self._roles[path] = role

    def read_bytes(self, path: str) -> bytes:
        try:
            data = self._read(path)
        except SourceError as error:
            self.on_read(path, os.fsencode(f"unreadable: {error}"))
            raise
        self.on_read(path, data)
        return data

    def _read(self, path: str) -> bytes:
        limit = self.config.max_file_bytes
        try:
            if (size := (self.root / path).stat().st_size) > limit:
                raise SourceError(f"{size:,} bytes is over the max-file-bytes setting of {limit:,}")
            return (self.root / path).read_bytes()
        except OSError as error:
            raise SourceError(error.strerror or str(error)) from error

    def metadata_beside(self) -> list[Path]:
        """Where an installed package, audited on its own, has its scripts declared."""
        is_package = "__init__.py" in self.files
        return sorted(self.root.resolve().parent.glob("*-info/entry_points.txt")) if is_package else []

    def read_text(self, path: str) -> str:
        return decode(self.read_bytes(path))


def open_project(root: Path, config: Config, strict: bool = True, is_export: bool = False) -> Project:
    """List the tree. With `strict`, a pattern that matches no file is an error.

    An export of a commit holds only tracked files, so `.gitignore` leaves out none of them.
    """
    skipped: list[tuple[str, str]] = []
    files = sorted(_walk(root, skipped, is_export))

    kept = set(files)
    for pattern in config.exclude:
        must_match = strict and not _is_on_disk(root, pattern)
        kept.difference_update(config.matching("exclude", pattern, files, must_match))
    is_excluded = config.matcher("exclude", *config.exclude)
    skipped = [(path, cause) for path, cause in skipped if not is_excluded(path)]
    project = Project(root, config, sorted(kept), skipped, config.library)
    for pattern in config.tests:
        for path in config.matching("tests", pattern, files, strict):
            project.set_role(path, Role.TEST)
    return project


def _is_on_disk(root: Path, pattern: str) -> bool:
    """Excluding what the walk leaves out anyway, such as a virtual environment, is no mistake."""
    stem = pattern.removesuffix("**").strip("/")
    return bool(stem.strip(".")) and "**" not in stem and any(root.glob(stem))


def _walk(root: Path, skipped: list[tuple[str, str]], is_export: bool) -> Iterator[str]:
    real_root = root.resolve()

    @cache
    def tracked() -> set[str]:
        paths = tracked_despite_ignores(root)
        return {*paths, *(f"{folder}/" for path in paths for folder in parents(path))}

    def is_ignored(path: str) -> bool:
        return _ignored(path, ignores) and path not in tracked()

    pending: list[tuple[str, tuple[tuple[str, GitIgnoreSpec], ...]]] = [("", ())]
    while pending:
        folder, ignores = pending.pop()
        try:
            with os.scandir(root / folder) as listing:
                entries = list(listing)
        except OSError as error:
            skipped.append((folder.rstrip("/") or ".", error.strerror or str(error)))
            continue
        names = {entry.name for entry in entries}
        if folder and (names & _MARKERS or (".git" in names and _is_second_worktree(root, folder))):
            continue
        if ".gitignore" in names and not is_export:
            ignores = (*ignores, (folder, _read_ignores(root / folder / ".gitignore")))
        for entry in entries:
            path = folder + entry.name
            if entry.is_dir(follow_symlinks=False):
                hidden = entry.name.startswith(".") and entry.name != ".agents"
                if not (hidden or entry.name in _NEVER_SOURCE or _is_build_copy(entry, names)):
                    pending += [] if is_ignored(path + "/") else [(path + "/", ignores)]
            elif not is_ignored(path) and _is_own_file(entry, real_root):
                yield path


def _is_second_worktree(root: Path, folder: str) -> bool:
    """`git worktree add` can put another copy of the whole project inside it."""
    with suppress(OSError):
        return re.search(rb"[/\\]worktrees[/\\][^/\\]+$", (root / folder / ".git").read_bytes()) is not None
    return False


def _is_build_copy(folder: os.DirEntry[str], siblings: set[str]) -> bool:
    """setuptools leaves a second copy of every module under build/lib."""
    packaged = folder.name == "build" and bool(siblings & {"pyproject.toml", "setup.py"})
    return packaged and any(Path(folder.path).glob("bdist.*"))


def _is_own_file(entry: os.DirEntry[str], real_root: Path) -> bool:
    """False for pipes and devices, linked folders, and links to a file that the walk meets anyway."""
    if not entry.is_symlink():
        return entry.is_file()
    target = Path(os.path.realpath(entry.path))
    if not os.path.exists(entry.path):
        return True  # Reading it fails, and says why.
    return target.is_file() and not target.is_relative_to(real_root)


def _read_ignores(file: Path) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(decode(file.read_bytes()).splitlines() if file.is_file() else [])
    except (OSError, ValueError):
        return GitIgnoreSpec.from_lines([])


def _ignored(path: str, ignores: tuple[tuple[str, GitIgnoreSpec], ...]) -> bool:
    for folder, spec in reversed(ignores):
        decision = spec.check_file(path[len(folder) :]).include
        if decision is not None:
            return decision
    return False
