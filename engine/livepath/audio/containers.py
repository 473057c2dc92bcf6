"""Opens an audio file with PyAV, and yields the decoded frames of each recording in it."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, pairwise

import av
from av.container import InputContainer

from livepath.errors import RequestError

# FFmpeg knows hundreds more, among them playlists, which would make it open other files and URLs.
_CONTAINERS = "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,mpeg,ogg,w64,wav"
# A cut at the end of a file, or a tag between joined files, spoils a packet and loses no speech.
_MAX_UNDECODABLE_SECONDS = 1
_MAX_RECORDINGS = 1000
_ID3_HEADER = re.compile(rb"(?s)ID3...(....)")
_OGG_FIRST_PAGE, _OGG_LATER_PAGE = b"OggS\0\2" + bytes(8), re.compile(rb"OggS\x00[^\x02]")
_WAV_HEADER = re.compile(rb"(?s)RIFF.{4}WAVE")
_TAG = re.compile(rb"\0?(TAG|ID3|APETAGEX)")
_WAV_CHUNK = re.compile(rb"(?s)\0?[\w ]{4}(.{4})")


def decoded_frames(data: bytes) -> Iterator[av.AudioFrame]:
    if not data:
        raise RequestError("The audio file is empty.")
    starts = list(islice(_recording_starts(data), _MAX_RECORDINGS + 1))
    if len(starts) > _MAX_RECORDINGS:
        raise RequestError(f"The audio file is damaged, or joins more than {_MAX_RECORDINGS} recordings.")
    for start, end in pairwise([*starts, len(data)]):
        with _open(data[start:end]) as container:
            yield from _decode(container)


def _recording_starts(data: bytes) -> Iterator[int]:
    """FFmpeg reads joined MP3s through, but stops after one WAV, and garbles a second Ogg Vorbis file."""
    start = 0
    if tag := _ID3_HEADER.match(data):  # FFmpeg skips one only before some formats
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
        start = len(data) - len(data[tag.end() + size :].lstrip(b"\0"))
    yield start
    if _WAV_HEADER.match(data, start):
        yield from (header.start() for header in _WAV_HEADER.finditer(data, start + 1))
    while data.startswith(_OGG_FIRST_PAGE, start) and (page := _OGG_LATER_PAGE.search(data, start)):
        if (start := data.find(_OGG_FIRST_PAGE, page.end())) < 0:
            return
        yield start


def _decode(container: InputContainer) -> Iterator[av.AudioFrame]:
    stream = container.streams.best("audio")
    if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
        raise RequestError("The file has no audio track, or its codec is not supported.")
    undecodable = 0.0
    for packet in container.demux(stream):
        try:
            yield from stream.decode(packet)
        except av.InvalidDataError as error:
            undecodable += float((packet.duration or 0) * packet.time_base)
            if undecodable > _MAX_UNDECODABLE_SECONDS:
                raise RequestError("The audio file is damaged: part of it cannot be decoded.") from error


def _open(data: bytes) -> InputContainer:
    container = _container(data)
    if container.format.name != "wav":
        return container
    with container:
        is_understated = _has_samples_past_stated_length(container, data)
    return _container(data, ignore_length=str(int(is_understated)))


def _container(data: bytes, **options: str) -> InputContainer:
    # FFmpeg would decode a video's first frames to describe it, and they can be of any size.
    options |= {"format_whitelist": _CONTAINERS, "codec_whitelist": _audio_decoders()}
    try:
        return av.open(io.BytesIO(data), "r", container_options=options, metadata_errors="ignore")
    except (av.FFmpegError, ValueError) as error:
        raise RequestError(
            "The file is not audio, or its header is truncated or damaged. "
            "Send WAV, FLAC, MP3, Ogg, WebM, M4A or MP4."
        ) from error


@cache
def _audio_decoders() -> str:
    names = []
    for name in av.codecs_available:
        with suppress(ValueError):  # it only encodes
            if av.Codec(name, "r").type == "audio":
                names.append(name)
    return ",".join(names)


def _has_samples_past_stated_length(wav: InputContainer, data: bytes) -> bool:
    """A recorder that was interrupted leaves a stale length. What follows a right one is metadata."""
    end = max((packet.pos + packet.size for packet in wav.demux() if packet.pos is not None), default=0)
    chunk = _WAV_CHUNK.match(data, end)
    is_chunk = chunk and chunk.end() + int.from_bytes(chunk[1], "little") <= len(data)
    return len(data) - end > 8 and not is_chunk and not _TAG.match(data, end)
