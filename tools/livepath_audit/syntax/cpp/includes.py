"""Which files see which, worked out from `#include` lines without any search path."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

from livepath_audit.syntax.cpp.source import Unit
from livepath_audit.syntax.registry import CPP_HEADERS


def is_header(path: str) -> bool:
    return path.lower().endswith(CPP_HEADERS)


def shared_folders(left: str, right: str) -> int:
    return posixpath.commonprefix([left, right]).count("/")


class Includes:
    def __init__(self, units: Mapping[str, Unit], files: Sequence[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in files:
            self._by_name[posixpath.basename(path).lower()].append(path)
        self._direct: dict[str, list[str]] = defaultdict(list)
        # Where one file includes another.
        self.lines: dict[tuple[str, str], list[int]] = defaultdict(list)
        for path, unit in units.items():
            for line, name in unit.includes:
                for found in self.resolve(path, name):
                    self._direct[path].append(found)
                    self.lines[path, found].append(line)
        self._seen_from: dict[str, frozenset[str]] = {}

    def resolve(self, includer: str, name: str) -> list[str]:
        """The file beside the includer, or else the nearest files whose paths end in `name`."""
        named = self._by_name.get(posixpath.basename(name).lower(), [])
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), name))
        if beside in named and beside != includer:
            return [beside]
        tail = "/" + posixpath.normpath(name).lstrip("./").lower()
        found = [path for path in named if f"/{path}".lower().endswith(tail) and path != includer]
        nearest = max((shared_folders(path, includer) for path in found), default=0)
        return [path for path in found if shared_folders(path, includer) == nearest]

    def seen_from(self, path: str) -> frozenset[str]:
        """The file and all that it includes, however indirectly."""
        if path not in self._seen_from:
            seen, pending = {path}, [path]
            while pending:
                new = [each for each in self._direct.get(pending.pop(), ()) if each not in seen]
                seen.update(new)
                pending += new
            self._seen_from[path] = frozenset(seen)
        return self._seen_from[path]
