"""Paths inside a project. They start at its root, which is the empty string, and use `/`."""

import posixpath


def joined(folder: str, path: str) -> str:
    normal = posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))
    return "" if normal == "." else normal


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


def parents(path: str) -> list[str]:
    """The folders around a path, from the nearest to the root."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in reversed(range(len(parts)))]
