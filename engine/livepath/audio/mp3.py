"""An MP3 is a run of frames. Its length is known only if the first is a Xing header, which counts them."""

import re
from collections.abc import Iterator

from livepath.audio.truncation import truncated

# Of layer 3, with a stated bit rate.
_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef][\x00-\xff]")
_COUNT = re.compile(rb"(?s).{13,38}?(Xing|Info)\0\0\0")
_PADDING = re.compile(rb"\0*")
_MPEG_1_RATES = (44_100, 48_000, 32_000)
_MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# A Xing header with one field, a count of more frames than any file has.
_ENDLESS = b"Xing" + (1).to_bytes(4) + (1 << 26).to_bytes(4)
# Fewer in a row may be chance, in a tag's picture.
_FEWEST_FRAMES = 3
_MOST_FALSE_STARTS = 10_000


def past_tags(data: bytes, start: int) -> int:
    """Past the ID3 tags at `start`, and the zeros that may follow them."""
    while data.startswith(b"ID3", start):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(data[start + 9 : start + 5 : -1]))
    return padding.end() if (padding := _PADDING.match(data, start)) else start


def mp3_streams(data: bytes) -> Iterator[bytes]:
    """The files that were joined to make this one, without their tags. Other data comes back whole."""
    if not _HEADER.match(data) or _run(data, 0)[1] < _FEWEST_FRAMES:
        yield data
        return
    at, false_starts = 0, 0
    while header := _HEADER.search(data, past_tags(data, at)):
        end, frames = _run(data, header.start())
        if frames >= _FEWEST_FRAMES and end <= len(data):
            yield data[header.start() : (at := end)]
        elif frames < _FEWEST_FRAMES and false_starts < _MOST_FALSE_STARTS:
            at, false_starts = header.start() + 1, false_starts + 1
        else:
            raise truncated("MP3")


def uncounted_stream(data: bytes) -> bytes | None:
    """The frames of an MP3 that has no such header, after one that claims too many. Otherwise None.

    libsndfile would guess the length from the first frame's bit rate, and stop there.
    """
    start = past_tags(data, 0)
    header = _HEADER.search(data, start, start + 4096)
    if header is None or _COUNT.match(data, header.start()):
        return None
    _, version, rates, mode = header[0]
    is_mono = mode >> 6 == 3
    side_information = (17 if is_mono else 32) if _is_mpeg_1(header[0]) else (9 if is_mono else 17)
    # The ninth bit rate, with no checksum and no padding.
    frame = bytes([0xFF, version | 1, 0x90 | rates & 0x0C, mode]) + bytes(side_information) + _ENDLESS
    return frame.ljust(_frame_bytes(frame), b"\0") + data[header.start() :]


def _run(data: bytes, start: int) -> tuple[int, int]:
    """Where the frames from `start` end, and how many they are."""
    end, frames, rate = start, 0, _rate(data[start : start + 4])
    while (header := _HEADER.match(data, end)) and _rate(header[0]) == rate:
        if frames and _COUNT.match(data, end):
            break
        end, frames = end + _frame_bytes(header[0]), frames + 1
    return end, frames


def _is_mpeg_1(header: bytes) -> bool:
    return header[1] >> 3 & 3 == 3


def _rate(header: bytes) -> int:
    return _MPEG_1_RATES[(header[2] >> 2 & 3) % 3] >> {3: 0, 2: 1, 0: 2}[header[1] >> 3 & 3]


def _frame_bytes(header: bytes) -> int:
    scale, kilobits = (144_000, _MPEG_1_KILOBITS) if _is_mpeg_1(header) else (72_000, _MPEG_2_KILOBITS)
    return scale * kilobits[header[2] >> 4] // _rate(header) + (header[2] >> 1 & 1)
