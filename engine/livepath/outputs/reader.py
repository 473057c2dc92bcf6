"""Reads text that is still arriving.

Each method is a generator that yields whenever it cannot decide without more text. So a parser built
from them reads as if it had the whole output, and cannot tell where that was split.
"""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeAlias, TypeVar

from livepath.outputs.detokenizer import start_of_prefix

Result = TypeVar("Result")
Waiting: TypeAlias = Generator[None, None, Result]
Sink = Callable[[str], object]

_SPACE = re.compile(r"\s*")


class NotACall(Exception):
    """What the reader has read since it last committed is ordinary text."""


class Reader:
    def __init__(self) -> None:
        self._text = ""
        self._at = 0
        self._ended = False
        self._pending: list[str] = []

    def add(self, text: str, last: bool) -> None:
        # What is left unread is at most a marker or a look ahead, so this copy keeps the cost linear.
        self._text, self._at, self._ended = self._text[self._at :] + text, 0, last

    def commit(self) -> str:
        """Returns and forgets all that was read since the last call.

        A parser that finds that this was not markup after all can still pass it on as text.
        """
        text = "".join(self._pending)
        self._pending.clear()
        return text

    def take(self, length: int) -> str:
        text = self._text[self._at : self._at + length]
        self._at += len(text)
        self._pending.append(text)
        return text

    def peek(self) -> Waiting[str]:
        """The next character, or nothing at the end."""
        while self._at == len(self._text) and not self._ended:
            yield
        return self._text[self._at : self._at + 1]

    def run(self, characters: re.Pattern[str], sink: Sink | None = None) -> Waiting[str]:
        """Reads as long as characters match a pattern of the form `[...]*`."""
        pieces = []
        while True:
            found = characters.match(self._text, self._at)
            pieces.append(self.take(len(found[0]) if found else 0))
            if sink is not None:
                sink(pieces[-1])
            if self._at < len(self._text) or self._ended:
                return "".join(pieces)
            yield

    def ahead(self, characters: re.Pattern[str], limit: int) -> Waiting[str]:
        """Looks at a run like `run`'s, up to a limit, and at the character after it."""
        while True:
            found = characters.match(self._text, self._at, self._at + limit)
            end = found.end() if found else self._at
            if end < len(self._text) or self._ended:
                return self._text[self._at : end + 1]
            yield

    def is_at(self, marker: str) -> Waiting[bool]:
        while self._is_partly(marker) and not self._ended:
            yield
        return self._text.startswith(marker, self._at)

    def next_is(self, marker: str) -> Waiting[bool]:
        """Reads any white space, and looks at what follows."""
        yield from self.run(_SPACE)
        return (yield from self.is_at(marker))

    def skip(self, marker: str) -> Waiting[bool]:
        """Reads any white space, and the marker if it is next."""
        is_next = yield from self.next_is(marker)
        self.take(len(marker) if is_next else 0)
        return is_next

    def skip_each(self, markers: Iterable[str]) -> Waiting[None]:
        """Reads whichever of them come, in order, and one that the end of the output cuts short."""
        for marker in filter(str.strip, markers):
            if not (yield from self.skip(marker)) and self._is_partly(marker):
                self.take(len(marker))

    def until(self, markers: Sequence[str], sink: Sink) -> Waiting[str | None]:
        """Passes text on as soon as it cannot be part of a marker. Reads and returns the first marker."""
        pattern = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        while not (found := pattern.search(self._text, self._at)):
            rest = self._text[self._at :]
            doubtful = [] if self._ended else [start_of_prefix(rest, marker) for marker in markers]
            self._pass_on(min(doubtful, default=len(rest)), sink)
            if self._ended:
                return None
            yield
        self._pass_on(found.start() - self._at, sink)
        return self.take(len(found[0]))

    def _pass_on(self, length: int, sink: Sink) -> None:
        sink(self.take(length))
        self.commit()

    def _is_partly(self, marker: str) -> bool:
        return len(self._text) - self._at < len(marker) and marker.startswith(self._text[self._at :])
