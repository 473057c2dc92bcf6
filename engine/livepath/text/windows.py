"""Tokenises a long text a window at a time, with the same tokens as a single call would give.

The tokenizers library takes some 300 bytes of memory for each byte of its input, and cannot be stopped
early. Cutting the text is no answer, because a token's neighbours decide where it begins and ends. So
windows overlap. The overlap is tokenised three times: as the end of one window, alone, and as the start of
the next. Where all three agree, neither edge has had any effect, and the two windows are joined there.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

WINDOW = 32 << 10  # characters
_OVERLAP = 4 << 10
_WIDEST = 512 << 10
# A tokenizer may put a space before its input, which throws a run of one character out of step.
_SHIFTS = sorted(range(-16, 17), key=abs)
_NOT_SPACE = re.compile(r"\S")
_NOT_BLANK = re.compile(r"[\S\r\n]")


@dataclass(frozen=True)
class _Window:
    start: int
    end: int
    sequel: str  # stands for the text after `end`
    tokens: list[int]
    settled: int = 0  # this many of its tokens belong to the window before


class Windows:
    """`encode` adds no special tokens, and `spell` gives the bytes of a token."""

    def __init__(self, text: str, encode: Callable[[str], list[int]], spell: Callable[[int], bytes]) -> None:
        self._text = text
        self._encode = encode
        self._spell = spell
        self._run_ends: dict[re.Pattern[str], range] = {}

    def tokens(self) -> Iterator[list[int]]:
        """The text's tokens, some at a time."""
        window = self._window(0, WINDOW)
        while window.end < len(self._text):
            if joined := self._join(window):
                kept, following = joined
            elif (width := window.end - window.start) < _WIDEST:
                window = self._window(window.start, window.end + width, window.settled)
                continue
            else:  # as in a huge run of characters that have no token, where a cut changes nothing
                kept, following = len(window.tokens), self._window(window.end, window.end + _WIDEST)
            yield window.tokens[window.settled : kept]
            window = following
        yield window.tokens[window.settled :]

    def _join(self, window: _Window) -> tuple[int, _Window] | None:
        """How many of the window's tokens to keep and the next window, if the two agree anywhere."""
        boundary = self._boundary(window)
        for start in (boundary + shift for shift in _SHIFTS if boundary + shift > window.start):
            overlap = self._encode(self._text[start : window.end] + window.sequel)
            shared = _shared_ending(window.tokens[window.settled :], overlap)
            if shared < max(2, len(overlap) // 2):
                continue
            settled = len(overlap) - shared
            following = self._window(start, window.end + WINDOW, settled)
            checked = settled + shared // 2
            agrees = following.tokens[:checked] == overlap[:checked]
            return (len(window.tokens) - shared, following) if agrees else None
        return None

    def _boundary(self, window: _Window) -> int:
        """About where the token starts that is one overlap before the window's end."""
        ending = b""
        for token in reversed(window.tokens):
            ending = self._spell(token) + ending
            if len(ending) >= _OVERLAP:
                break
        return window.end + len(window.sequel) - len(ending.decode(errors="ignore"))

    def _window(self, start: int, end: int, settled: int = 0) -> _Window:
        """How white space is split depends on both ends of its run, so a window avoids ending in one."""
        text, sequel = self._text, ""
        if end < len(text) and text[end].isspace():
            run_end = self._run_end(_NOT_SPACE, end)
            if run_end - start < _WIDEST:
                end = run_end + 64
            else:  # the run is shortened instead
                blanks_end = self._run_end(_NOT_BLANK, end)
                sequel = text[blanks_end : blanks_end + 64]
        return _Window(start, end, sequel, self._encode(text[start:end] + sequel), settled)

    def _run_end(self, other: re.Pattern[str], start: int) -> int:
        """Where `other` next matches. The answer is kept, or a long run would be read once per window."""
        if start not in self._run_ends.get(other, ()):
            found = other.search(self._text, start)
            self._run_ends[other] = range(start, (found.start() if found else len(self._text)) + 1)
        return self._run_ends[other][-1]


def _shared_ending(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(reversed(first), reversed(second), strict=False))
    return next((count for count, (one, other) in pairs if one != other), min(len(first), len(second)))
