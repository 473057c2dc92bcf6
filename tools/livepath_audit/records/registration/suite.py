"""What the readers of pytest, CMake and cargo projects have in common."""

import re
from dataclasses import dataclass

_FIXTURES = re.compile(
    r"(?:^|/)(?:(?:test_?)?data|fixtures?|resources|(?:\w+_)?templates?|third[_-]?party|vendor(?:ed)?"
    r"|external|extern|deps|typing|mypy|type_?check(?:s|ing)?)/",
    re.IGNORECASE,
)


@dataclass(slots=True, frozen=True)
class TestFile:
    path: str
    line: int
    # Why its tests never run. Empty if they do.
    problem: str = ""


def is_fixture(path: str) -> bool:
    """Other people's tests, sample projects, and files written for a type checker are not meant to run."""
    return bool(_FIXTURES.search(path))
