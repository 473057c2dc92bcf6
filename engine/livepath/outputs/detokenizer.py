"""Incremental detokenising: it holds back only text that may be part of a character or a stop string."""

import codecs
from collections.abc import Sequence


class Detokenizer:
    def __init__(self, stops: Sequence[str] = (), keep_stop: bool = False) -> None:
        self._stops = stops
        self._keep_stop = keep_stop
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.matched: str | None = None

    def feed(self, data: bytes, may_stop: bool = True, last: bool = False) -> str:
        """The text that is now certain. Sets `matched` when a stop string ends the output."""
        checked = len(self._held)
        text = self._held + self._decoder.decode(data, last)
        # A stop string counts only if it ends in the new text.
        found = [(text.find(stop, max(0, checked - len(stop) + 1)), stop) for stop in self._stops if may_stop]
        ends = [(start + len(stop), start, stop) for start, stop in found if start >= 0]
        if ends:
            end, start, self.matched = min(ends)
            return text[: end if self._keep_stop else start]
        cut = (
            len(text)
            if last
            else min((start_of_prefix(text, stop) for stop in self._stops), default=len(text))
        )
        self._held = text[cut:]
        return text[:cut]


def start_of_prefix(text: str, stop: str) -> int:
    """Where the longest unfinished `stop` at the end of `text` starts."""
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
