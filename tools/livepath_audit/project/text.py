"""The one place where the bytes of a user's file become text."""

import logging
from pathlib import Path
from typing import NamedTuple

from livepath_audit.errors import UsageError

# The library warns of replaced characters for an empty file, although it replaces none.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


class SavedText(NamedTuple):
    """A file's text with its line ends untouched. `mark + text.encode(encoding)` gives its bytes back."""

    text: str
    encoding: str
    # The byte-order mark, if there is one.
    mark: bytes


def saved_text(data: bytes, declared: str = "utf-8") -> SavedText:
    """A byte-order mark decides the encoding. Without one, it is the first of these that fits."""
    from bs4.dammit import UnicodeDammit  # It is slow to load, and `--help` reads no file.

    read = UnicodeDammit(data, user_encodings=[declared, "windows-1252", "latin-1"])
    mark = data[: len(data) - len(read.detector.markup)]
    return SavedText(read.unicode_markup or "", read.original_encoding or declared, mark)


def decode(data: bytes, declared: str = "utf-8") -> str:
    """A file's text with `\\n` line ends."""
    return saved_text(data, declared).text.replace("\r\n", "\n").replace("\r", "\n")


def read_named(file: Path, label: str) -> str:
    """The text of a file that the command cannot do without. `label` starts the error message."""
    try:
        return decode(file.read_bytes())
    except OSError as error:
        raise UsageError(f"{label}: {error.strerror}") from error
