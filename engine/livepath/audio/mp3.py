"""An MP3's length is known only if its first frame is a Xing header, which counts the others."""

import re

_LAYER_3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x00-\xff]{2}")
_MPEG_1_RATES = (44_100, 48_000, 32_000)
# A Xing header with one field, a count of more frames than any file has.
_ENDLESS = b"Xing" + (1).to_bytes(4) + (1 << 26).to_bytes(4)


def uncounted_stream(data: bytes) -> bytes | None:
    """The frames of an MP3 that has no such header, after one that claims too many. Otherwise None.

    libsndfile would guess the length from the first frame's bit rate, and stop there.
    """
    start = 0
    while data.startswith(b"ID3", start):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(data[start + 9 : start + 5 : -1]))
    header = _LAYER_3.search(data, start, start + 4096)
    if header is None or re.search(rb"Xing|Info", data[header.start() : header.start() + 48]):
        return None
    _, version, rates, mode = header[0]
    is_first_version, is_mono = version >> 3 & 3 == 3, mode >> 6 == 3
    rate = _MPEG_1_RATES[(rates >> 2 & 3) % 3] >> {3: 0, 2: 1, 0: 2}[version >> 3 & 3]
    side_information = (17 if is_mono else 32) if is_first_version else (9 if is_mono else 17)
    # The ninth bit rate, with no checksum and no padding.
    frame = bytes([0xFF, version | 1, 0x90 | rates & 0x0C, mode]) + bytes(side_information) + _ENDLESS
    size = (144 * 128_000 if is_first_version else 72 * 80_000) // rate
    return frame.ljust(size, b"\0") + data[header.start() :]
