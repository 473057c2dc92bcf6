"""The recordings in a file. libsndfile reads only the first of several, and takes some tags for damage."""

import re
from collections.abc import Iterator

from livepath.audio.mp3 import mp3_streams, past_tags

_ID3_V1_BYTES = 128
_OGG_PAGE, _OGG_FIRST_PAGE = b"OggS\0", b"OggS\0\2"
_NO_LENGTH = b"\xff" * 4


def recordings(data: bytes) -> Iterator[bytes]:
    """Each as a file of its own."""
    body = data[past_tags(data, 0) :]
    if body.startswith(_OGG_PAGE):
        yield from _ogg_links(body)
    elif body.startswith(b"RIFF"):
        yield _open_ended(body)
    elif body.startswith(b"fLaC"):
        yield body[:-_ID3_V1_BYTES] if body.startswith(b"TAG", -_ID3_V1_BYTES) else body
    elif body.startswith(b"\xff"):
        yield from mp3_streams(body)
    else:
        yield data


def _ogg_links(data: bytes) -> Iterator[bytes]:
    """First pages that come together belong to tracks that play together."""
    start = 0
    for page in re.finditer(re.escape(_OGG_FIRST_PAGE + bytes(8)), data):
        before = data.rfind(_OGG_PAGE, 0, page.start())
        if before >= 0 and not data.startswith(_OGG_FIRST_PAGE, before):
            yield data[start : (start := page.start())]
    yield data[start:]


def _open_ended(wav: bytes) -> bytes:
    """Some programs that write to a pipe leave the length at zero."""
    at = wav.find(b"data" + bytes(4), 0, 4096)
    if at < 0 or int.from_bytes(wav[4:8], "little") > at:
        return wav
    return wav[:4] + _NO_LENGTH + wav[8 : at + 4] + _NO_LENGTH + wav[at + 8 :]
