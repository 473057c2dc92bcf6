"""Which files see which, worked out from `#include` lines without any search path."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence

from livepath_audit.syntax.cpp.source import Unit
from livepath_audit.syntax.native.closure import Closure
from livepath_audit.syntax.registry import CPP_HEADERS


def is_header(path: str) -> bool:
    return path.lower().endswith(CPP_HEADERS)


def is_c(path: str) -> bool:
    return path.lower().endswith(".c")


def shared_folders(left: str, right: str) -> int:
    return posixpath.commonprefix([left, right]).count("/")


class Includes:
    def __init__(self, units: Mapping[str, Unit], files: Sequence[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in files:
            self._by_name[posixpath.basename(path).lower()].append(path)
        direct: dict[str, list[str]] = defaultdict(list)
        # Where one file includes another.
        self.lines: dict[tuple[str, str], list[int]] = defaultdict(list)
        for path, unit in units.items():
            for line, name in unit.includes:
                for found in self.resolve(path, name):
                    direct[path].append(found)
                    self.lines[path, found].append(line)
        self._graph = Closure[str]()
        self._graph.add(direct)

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

    def sees(self, path: str, other: str) -> bool:
        """Whether a file is the other one or includes it, however indirectly."""
        return path == other or bool(self._graph.reached[path] & self._graph.bits.get(other, 0))

    def seen_from(self, path: str) -> list[str]:
        return [path, *self._graph.members(self._graph.reached[path])]

    def is_included(self, path: str) -> bool:
        return path in self._graph.bits
