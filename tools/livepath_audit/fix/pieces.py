"""What is removed, what stands in its way, and how lines are cut out of a file."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, Protocol

from livepath_audit.analysis.facts import Node
from livepath_audit.fix.draft import Draft
from livepath_audit.syntax.model import Definition, Splice, TextFile
from livepath_audit.syntax.registry import PYTHON, language_of

Spans = Iterable[tuple[int, int]]
# Such a comment is about the file or a whole section, and not about the definition below it.
_NOT_ITS_OWN = re.compile(
    rb"(?i)^#!|^//!|^/\*!|coding[:=]|copyright|licen[cs]e|spdx|[-=#/]{4}|\b(end)?region\b"
    rb"|\b(fmt|clang-format|ruff|mypy|flake8|pylint|isort|pyright)\b[: ]"
)


@dataclass(eq=False)
class Piece:
    """A function, class or file to remove. A file has no definitions."""

    name: str
    path: str
    line: int
    end_line: int
    # A property and its setter, or a function and its overloads, go together.
    definitions: list[Definition] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @property
    def word(self) -> str:
        return self.definitions[0].name.rpartition(".")[2]


class Obstacle(NamedTuple):
    reason: str
    # A doubt gives way when the user names the code. Anything else would break the program.
    is_doubt: bool = False


class Going:
    """The pieces that are to go, by place."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.by_path: dict[str, list[Piece]] = defaultdict(list)
        for piece in pieces:
            self.by_path[piece.path].append(piece)

    def holds(self, path: str, line: int) -> bool:
        return any(
            not piece.definitions or any(each.span.holds_line(line) for each in piece.definitions)
            for piece in self.by_path.get(path, ())
        )


class Remover(Protocol):
    """What one language knows about removing its code."""

    def obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        """Why a piece must stay, if all of `going` goes."""

    def remove(self, pieces: list[Piece], draft: Draft) -> None:
        """Removes the pieces from a copy of the tree that this was made for, with what only they used."""


def cut(file: TextFile, definitions: Spans, others: Spans = ()) -> list[Splice]:
    """Splices that remove spans, and the blank lines that become spare. A definition takes its comment."""
    lines = file.source.split(b"\n")
    starts = list(accumulate((len(each) + 1 for each in lines), initial=0))
    is_python = language_of(file.path, fragments=True) is PYTHON
    marker = (b"#",) if is_python else (b"//",)
    splices, gone = [], set[int]()
    for start, end, with_comments in (*((*e, True) for e in definitions), *((*e, False) for e in others)):
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1
        rest = file.source[end : starts[last + 1]].strip()
        is_alone = not rest or rest.startswith(marker) or re.fullmatch(rb"/\*(?:(?!\*/).)*\*/", rest)
        if file.source[starts[first] : start].strip() or not is_alone:
            splices.append(Splice(start, end + (file.source[end : end + 1] == b" "), ""))
            continue
        while is_python and _is_inner_comment(lines[last + 1 : last + 2], lines[first]):
            last += 1
        gone.update(range(_comment_start(lines, first, marker) if with_comments else first, last + 1))
    splices = [each for each in splices if bisect_right(starts, each.start) - 1 not in gone]
    for first, last in _with_spare_blanks(lines, gone):
        splices.append(Splice(starts[first], min(starts[last + 1], len(file.source)), ""))
    return splices


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _is_inner_comment(below: list[bytes], header: bytes) -> bool:
    return any(each.lstrip().startswith(b"#") and _indent(each) > _indent(header) for each in below)


def _comment_start(lines: list[bytes], first: int, marker: tuple[bytes, ...]) -> int:
    """The first line of the comment that stands right above a line, or else that line."""
    start = first
    while start:
        above = start - 1
        if marker != (b"#",) and lines[above].rstrip().endswith(b"*/"):
            while above and b"/*" not in lines[above]:
                above -= 1
            is_comment = lines[above].lstrip().startswith(b"/*")
        else:
            is_comment = lines[above].lstrip().startswith(marker) and not re.search(
                b"\"\"\"|'''", lines[above]
            )
        is_general = any(_NOT_ITS_OWN.search(each.strip()) for each in lines[above:start])
        if not is_comment or is_general or _indent(lines[above]) != _indent(lines[first]):
            break
        start = above
    return start


def _with_spare_blanks(lines: list[bytes], gone: set[int]) -> Iterator[tuple[int, int]]:
    """Each run of lines to remove. Of the blank lines on its two sides, only one gap stays."""
    done = -1
    for first in sorted(gone):
        if first <= done:
            continue
        above, last, below = first - 1, first, first + 1
        while above >= 0 and not lines[above].strip():
            above -= 1
        while below < len(lines) and (below in gone or not lines[below].strip()):
            last, below = below if below in gone else last, below + 1
        done = last
        if below == len(lines):
            yield above + 1, below - 1
        elif lines[below].lstrip().startswith(b"}"):
            yield above + 1, last
        elif above < 0 or lines[above].rstrip().endswith((b":", b"{")) or first - above >= below - last:
            yield first, below - 1
        else:
            yield above + 1, last
