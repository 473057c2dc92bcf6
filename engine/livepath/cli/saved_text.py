"""Text files as editors and shells save them: UTF-8, UTF-16 or Windows-1252, with any line ends."""

import io
import json
from collections.abc import Iterator
from typing import BinaryIO


def decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252")


def numbered_lines(file: BinaryIO, longest: int) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, as UTF-8. One that is over `longest` is cut, to just over that length."""
    start = file.tell()
    encoding = json.detect_encoding(file.read(4))
    file.seek(start)
    is_wide = not encoding.startswith("utf-8")
    text = io.TextIOWrapper(file, encoding, errors="replace" if is_wide else "surrogateescape")
    number = 0
    while line := text.readline(longest + 1):
        number += 1
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(1 << 20)
        # Files that were joined end to end have a byte-order mark at the start of each.
        if line.lstrip("\ufeff").strip():
            yield number, _as_utf8(line.removesuffix("\n"))
    text.detach().seek(start)


def _as_utf8(line: str) -> bytes:
    try:
        return line.encode()
    except UnicodeEncodeError:
        data = line.encode(errors="surrogateescape")
    # Any real UTF-8 beside the stray bytes means damage, and not another encoding.
    if any("\x80" <= character < "\udc80" or character > "\udcff" for character in line):
        return data
    return data.decode("cp1252", "replace").encode()
