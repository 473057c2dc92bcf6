"""Logs what the server refuses, and why. It imports little, so it works while a model loads."""

import logging
import re
import time
from collections import Counter

from livepath.errors import LivepathError
from livepath.server.errors import HttpError, status_of

_log = logging.getLogger(__name__)
_MAX_LINES = 100  # of one kind in a period, so that a flood neither fills the disk nor hides other kinds
_PERIOD_SECONDS = 60
_LONGEST_LINE = 500
# Messages quote a request only after a colon, after "; got", or in quotes. "field: " may come first.
_OWN_WORDS = re.compile(r"""(\S+: )?.*?(?=: |; got | ['"]|$)""", re.DOTALL)


class _LimitedLog:
    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()
        self._period_began_at = time.monotonic()

    def warn(self, kind: object, line: str) -> None:
        if (now := time.monotonic()) - self._period_began_at > _PERIOD_SECONDS:
            if left_out := sum(max(0, count - _MAX_LINES) for count in self._counts.values()):
                _log.warning("%d earlier refusals were left out of this log.", left_out)
            self._counts.clear()
            self._period_began_at = now
        self._counts[kind] += 1
        if self._counts[kind] <= _MAX_LINES:
            more = " More like this are left out for up to a minute." * (self._counts[kind] == _MAX_LINES)
            _log.warning("%s%s", _escaped(line[:_LONGEST_LINE]), more)


_limited = _LimitedLog()


def log_refusal(client: str, method: str, path: str, error: LivepathError) -> None:
    if path == "/health":  # its 503 is an answer, and is asked for every few seconds
        return
    status, cause = status_of(error), str(error)
    if status == 400 and not isinstance(error, HttpError) and (own := _OWN_WORDS.match(cause)):
        cause = own[0]
    verb = "Failed" if status == 500 else "Refused"
    _limited.warn(
        (status, getattr(error, "code", None)),
        f"{verb} {method:.10} {path:.100} from {client:.60} with {status}: {cause.removesuffix('.')}.",
    )


def log_closing(client: str, reason: str) -> None:
    _limited.warn(reason, f"Closed a connection from {client}: {reason}")


def _escaped(text: str) -> str:
    """A client's line break or terminal code must not forge a line of the log."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
