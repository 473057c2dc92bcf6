"""Says what is wrong with an audio file. libsndfile reads most truncated ones without complaint."""

import re

from livepath.errors import RequestError

_READABLE = {
    rb"(RIFF|RIFX|RF64)(.{4}WAVE|.{0,7}\Z)": "WAV",
    rb"fLaC": "FLAC",
    rb"OggS": "Ogg",
    rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]": "MP3",
}
_UNREADABLE = {
    rb"\x1a\x45\xdf\xa3": "WebM or Matroska",
    rb".{4}ftyp": "MP4 or M4A",
    rb"\xff[\xf1\xf9]": "AAC",
}
# What libsndfile logs when a header promises more than there is.
_SHORTFALL = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
# A program that writes to a pipe cannot go back to fill in a length, so it gives one this large.
_UNKNOWN_LENGTH = 0x7F00_0000
_OGG_HEADER, _OGG_LAST_PAGE = 27, 4


def unreadable_because(data: bytes) -> str:
    if not data:
        return "The audio file is empty."
    if name := _format(data, _READABLE):
        return f"The {name} file is truncated or damaged, or its codec is not supported."
    name = _format(data, _UNREADABLE)
    problem = f"{name} is not supported" if name else "The file is not audio, or is in an unsupported format"
    return f"{problem}. Send WAV, FLAC, MP3 or Ogg."


def truncated(format: str) -> RequestError:
    return RequestError(f"The {format} file is truncated or damaged: it ends before its audio does.")


def is_cut_short(data: bytes, format: str, log: str) -> bool:
    if format == "OGG":
        return _ends_inside_a_page(data)
    return any(int(found) + 1 < int(stated) < _UNKNOWN_LENGTH for stated, found in _SHORTFALL.findall(log))


def _format(data: bytes, signatures: dict[bytes, str]) -> str | None:
    return next(
        (name for signature, name in signatures.items() if re.match(signature, data, re.DOTALL)), None
    )


def _ends_inside_a_page(data: bytes) -> bool:
    """A live recording may lack the flag on its last page, but it stops where a page does."""
    page = data[data.rfind(b"OggS\0") :]
    if len(page) < _OGG_HEADER:
        return True
    segments = page[_OGG_HEADER - 1]
    length = _OGG_HEADER + segments + sum(page[_OGG_HEADER : _OGG_HEADER + segments])
    return len(page) < length if page[5] & _OGG_LAST_PAGE else len(page) != length
