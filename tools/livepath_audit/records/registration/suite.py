"""What the readers of pytest, CMake and cargo projects have in common."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.records.library import Library

_FIXTURES = re.compile(
    r"(?:^|/)(?:(?:test_?)?data|fixtures?|resources|(?:\w+_)?templates?|third[_-]?party|vendor(?:ed)?"
    r"|external|extern|deps|typing|mypy|type_?check(?:s|ing)?)/",
    re.IGNORECASE,
)
_RUNNER = re.compile(
    r"(?:^|/)(?:(?:GNU)?[Mm]akefile(?:\.\w+)?|[Jj]ustfile|tox\.ini|noxfile\.py|meson\.build|BUILD(?:\.\w+)?|SCons\w+"
    r"|Jenkinsfile|[^/]+\.(?:sh|bat|ps1|mk|ya?ml))$|^\.agents/gates/"
)
_CI_FILES = (".github/workflows/*.y*ml", ".circleci/*.yml", ".buildkite/**/*.y*ml", ".ci/*")
_PATH_WORD = re.compile(r"[\w.*+/-]+")
_EXCLUSION = re.compile(r"--(?:ignore(?:-glob)?|deselect|exclude)[= ]+\S+|(?:^|\s)#.*")


@dataclass(slots=True, frozen=True)
class TestFile:
    path: str
    line: int
    # Why its tests never run. Empty if they do.
    problem: str = ""


def is_fixture(path: str) -> bool:
    """Other people's tests, sample projects, and files written for a type checker are not meant to run."""
    return bool(_FIXTURES.search(path))


class Runners:
    """The lines of scripts, makefiles, CI jobs and gates, any of which may run a test by its name."""

    def __init__(self, library: Library) -> None:
        self._library = library

    @cached_property
    def _lines_by_word(self) -> dict[str, list[str]]:
        project = self._library.project
        hidden = (file for pattern in _CI_FILES for file in project.root.glob(pattern) if file.is_file())
        paths = [
            *filter(_RUNNER.search, project.files),
            *(f.relative_to(project.root).as_posix() for f in hidden),
        ]
        lines = defaultdict(list)
        for path in paths:
            for line in self._library.read(path).replace("\\\n", " ").split("\n"):
                for word in _PATH_WORD.findall(_EXCLUSION.sub("", line)):
                    parts = word.strip("/").split("/")[-12:]
                    for start in range(len(parts)):
                        lines["/".join(parts[start:])].append(line)
        return lines

    def name(self, path: str) -> bool:
        return posixpath.basename(path) in self._lines_by_word

    def lines_with(self, folder: str) -> list[str]:
        return self._lines_by_word.get(folder, [])
