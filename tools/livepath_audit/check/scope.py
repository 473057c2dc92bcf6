"""Says where the tree that was checked is not quite what the user may take it for."""

from collections.abc import Iterator
from pathlib import Path

from livepath_audit.project.git import Repository, path_in_checkout

_PROJECT_FILES = (
    ".agents",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Cargo.toml",
    "CMakeLists.txt",
    "package.json",
    "go.mod",
)
_MOST_NAMED = 3


def enclosing_project(root: Path) -> Path | None:
    """The project of the same checkout that a folder is only a part of."""
    folder = root.resolve()
    inside = [folder, *folder.parents[: path_in_checkout(root).count("/")]]
    nearest = next(
        (each for each in inside if any((each / name).exists() for name in _PROJECT_FILES)), folder
    )
    return None if nearest == folder else nearest


def notes_on_change(repository: Repository, base: str) -> Iterator[str]:
    uncommitted = repository.uncommitted()
    if uncommitted and base != repository.commit_id("HEAD"):
        more = f" and {len(uncommitted) - _MOST_NAMED} more" if len(uncommitted) > _MOST_NAMED else ""
        names = ", ".join(uncommitted[:_MOST_NAMED]) + more
        yield f"The working tree was checked, and not HEAD, from which it differs in {names}."
    elif not uncommitted and base == repository.commit_id("HEAD"):
        yield "Nothing has changed since then. To check the last commit, give --since HEAD~."
    for path in repository.moved_submodules(base):
        yield f"The submodule {path} has moved. Calls into it are followed, but its changes are not reviewed."
