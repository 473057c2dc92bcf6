"""Rewriting a text in passes, while keeping track of where each part of it came from."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from typing import TypeAlias

# The starts and the ends of the ranges that one pass replaced, on one side of it.
_Ranges: TypeAlias = tuple[list[int], list[int]]


class Rewritten:
    """A text, and a map between its offsets and those of the text that it was made from.

    A range that ends inside a replacement is widened to the whole replacement.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._passes: list[tuple[_Ranges, _Ranges]] = []

    def replace(self, edits: Iterable[tuple[int, int, str]]) -> "Rewritten":
        """Apply each (start, end, new text). They must be in order, and must not overlap."""
        old: _Ranges = ([], [])
        new: _Ranges = ([], [])
        pieces, done, growth = [], 0, 0
        for start, end, replacement in edits:
            pieces += [self.text[done:start], replacement]
            old[0].append(start)
            old[1].append(end)
            new[0].append(start + growth)
            growth += len(replacement) - (end - start)
            new[1].append(end + growth)
            done = end
        if pieces:
            self.text = "".join([*pieces, self.text[done:]])
            self._passes = [*self._passes, (old, new)]
        return self

    def sub(self, pattern: re.Pattern[str], replacement: str | Callable[[re.Match[str]], str]) -> "Rewritten":
        """Like `re.sub`."""
        edits = (
            (found, found.expand(replacement) if isinstance(replacement, str) else replacement(found))
            for found in pattern.finditer(self.text)
        )
        return self.replace((*found.span(), new) for found, new in edits if new != found[0])

    def back(self, start: int, end: int) -> tuple[int, int]:
        """The range of the original text that became this one."""
        for old, new in reversed(self._passes):
            start, end = _mapped(start, end, new, old)
        return start, end

    def forward(self, start: int, end: int) -> tuple[int, int]:
        """What a range of the original text became."""
        for old, new in self._passes:
            start, end = _mapped(start, end, old, new)
        return start, end


def _mapped(start: int, end: int, source: _Ranges, target: _Ranges) -> tuple[int, int]:
    if (at := bisect_right(source[0], start) - 1) >= 0:
        start = target[0][at] if start < source[1][at] else start - source[1][at] + target[1][at]
    if (at := bisect_left(source[0], end) - 1) >= 0:
        end = target[1][at] + max(0, end - source[1][at])
    # The ends of an empty range cross over where something was deleted, and then enclose it.
    return min(start, end), max(start, end)


def as_bytes(text: str) -> Rewritten:
    """Maps the offsets of a text forward to those of its UTF-8 encoding."""
    rewritten = Rewritten(text)
    if not text.isascii():
        rewritten.sub(re.compile(r"[^\0-\x7f]"), lambda found: "?" * len(found[0].encode(errors="replace")))
    return rewritten
