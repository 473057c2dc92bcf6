"""Copying a tree, uncommitted and ignored files included, so that nothing in the copy leads back to it."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from livepath_audit.errors import CannotCheck
from livepath_audit.project.git import share_history

MOST_BYTES = 4 << 30
# Such a file may give the tests a path into the tree, such as that of a database.
_SETTINGS_FILE = re.compile(r"(?:^|/)\.env[^/]*$|\.(?:env|ini|cfg|conf|toml|ya?ml|json|properties)$")
_MOST_SETTINGS_BYTES = 1 << 18
_BUILD_FOLDERS = frozenset({"CMakeCache.txt", "build.ninja", "config.status"})
_LEFT_OUT = frozenset({".git", "__pycache__", ".hypothesis", ".tox", ".nox"})


@dataclass
class SourceTree:
    """What a copy holds. Paths are relative to the root."""

    root: Path
    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    symlinks: list[str] = field(default_factory=list)
    # Linked to instead of copied: virtual environments, node_modules, and the `scratch-links` setting.
    shared: list[str] = field(default_factory=list)
    # Those of `shared` that are virtual environments. The copy links to a shadow of each.
    environments: list[str] = field(default_factory=list)
    # A configured build names its sources by absolute path.
    build_folders: list[str] = field(default_factory=list)

    def is_shared(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{each}/") for each in self.shared)

    def redirect_paths(self, text: str, copy: Path) -> str:
        """The text with paths into the tree pointing into the copy."""
        shared = "|".join(re.escape(f"/{path}") + r"(?![\w.-])" for path in self.shared) or "(?!)"
        spellings = {str(self.root), _logical(self.root)}
        start = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return re.sub(
            rf"(?:(?<![\w./-])|(?<=-[A-Z])|(?<=://)|(?<=:///))(?:{start})(?![\w.-]|{shared})",
            lambda _: str(copy),
            text,
        )


def _logical(root: Path) -> str:
    """The root as the shell spells it, which may be through a symlink."""
    here = Path(os.environ.get("PWD", root))
    return str(next((folder for folder in (here, *here.parents) if folder.resolve() == root), root))


def list_tree(root: Path, links: Sequence[str]) -> SourceTree:
    """Decides what to copy, what to link and what to leave out. Raises CannotCheck if it is too large."""
    tree, is_linked = SourceTree(root), GitIgnoreSpec.from_lines(links).match_file
    sizes: Counter[str] = Counter()
    pending = [""]
    while pending:
        folder = pending.pop()
        entries = list(_entries(root / folder))
        names = {entry.name for entry in entries}
        if folder and names & {"pyvenv.cfg", "conda-meta"}:
            tree.shared.append(folder.rstrip("/"))
            tree.environments += [folder.rstrip("/")] if "pyvenv.cfg" in names else []
            continue
        if folder and "CACHEDIR.TAG" in names:
            continue
        tree.folders.append(folder)
        if folder and names & _BUILD_FOLDERS:
            tree.build_folders.append(folder)
        for entry in entries:
            path = folder + entry.name
            if entry.name in _LEFT_OUT:
                continue
            if entry.is_symlink() and not _is_written_through(root, entry):
                tree.symlinks.append(path)
            elif entry.name == "node_modules" or is_linked(path + "/" * entry.is_dir()):
                tree.shared.append(path)
            elif entry.is_dir():
                pending.append(f"{path}/")
            elif entry.is_file() and os.access(entry.path, os.R_OK):
                tree.files.append(path)
                sizes[path.partition("/")[0]] += entry.stat().st_size
    if sizes.total() > MOST_BYTES:
        raise CannotCheck(
            f"the tree is over {MOST_BYTES >> 30} GiB, too large to copy; its largest part is "
            f"{sizes.most_common(1)[0][0]}. List what tests only read under the scratch-links setting"
        )
    return tree


def _is_written_through(root: Path, link: os.DirEntry[str]) -> bool:
    """Whether a link leads to an environment or a build folder outside the tree. It counts as a folder."""
    target = Path(os.path.realpath(link.path))
    if not link.is_dir() or target.is_relative_to(root) or root.is_relative_to(target):
        return False
    marks = ("pyvenv.cfg", "CACHEDIR.TAG", *_BUILD_FOLDERS)
    return link.name in ("target", "build") or any(os.path.exists(target / name) for name in marks)


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            yield from listing
    except PermissionError:
        return  # the tests could not read it either


def copy_tree(tree: SourceTree, copy: Path) -> None:
    for folder in tree.folders:
        (copy / folder).mkdir(parents=True, exist_ok=True)
    for path in tree.files:
        copy_file(tree, path, copy)
    for path in set(tree.shared) - set(tree.environments):
        if os.path.basename(path) == "node_modules" and (tree.root / path).is_dir():
            _link_packages(tree, path, copy)
        else:
            (copy / path).symlink_to(tree.root / path)
    for path in tree.symlinks:
        target = Path(os.path.realpath(tree.root / path))
        (copy / path).symlink_to(
            copy / target.relative_to(tree.root) if target.is_relative_to(tree.root) else target
        )
    # Builds and tests ask git for versions and file lists.
    if (tree.root / ".git").exists():
        share_history(tree.root, copy)


def _link_packages(tree: SourceTree, folder: str, copy: Path) -> None:
    """One link for each package, so that those of the workspace are the copy's, and caches stay in it."""
    (copy / folder).mkdir()
    for entry in _entries(tree.root / folder):
        path, target = f"{folder}/{entry.name}", Path(os.path.realpath(entry.path))
        is_own = (
            target.is_relative_to(tree.root) and "node_modules" not in target.relative_to(tree.root).parts
        )
        if entry.name.startswith(("@", ".bin")) and entry.is_dir(follow_symlinks=False):
            _link_packages(tree, path, copy)
        elif not entry.name.startswith((".cache", ".vite", ".tmp")):
            (copy / path).symlink_to(copy / target.relative_to(tree.root) if is_own else target)


def copy_file(tree: SourceTree, path: str, copy: Path) -> None:
    source, target = f"{tree.root}/{path}", f"{copy}/{path}"
    try:
        shutil.copy2(source, target)
    except FileNotFoundError:
        return  # it was deleted after the tree was listed
    is_built = path.startswith(tuple(tree.build_folders)) or path in ("CMakeCache.txt", "build.ninja")
    # A root as short as `/app` may as well be the start of a URL's path.
    is_setting = _SETTINGS_FILE.search(path) and (len(tree.root.parts) > 2 or ".env" in path)
    if is_built or (is_setting and os.path.getsize(target) < _MOST_SETTINGS_BYTES):
        data, times = Path(target).read_bytes(), os.stat(source)
        if b"\0" in data:
            os.utime(target, (1, 1))  # so it is built again: it may load libraries from the original
        elif (text := tree.redirect_paths(os.fsdecode(data), copy)) != os.fsdecode(data):
            os.chmod(target, times.st_mode | 0o200)
            Path(target).write_bytes(os.fsencode(text))
            os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
