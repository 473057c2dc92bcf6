"""From the bytes of an audio file to the mono 16 kHz samples that models hear."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from livepath.audio.mel import SAMPLE_RATE
from livepath.audio.mp3 import uncounted_stream
from livepath.audio.recordings import recordings
from livepath.audio.truncation import is_cut_short, truncated, unreadable_because
from livepath.errors import RequestError

_VALUES_AT_ONCE = 1 << 18
# Silence compresses to nothing, so neither size nor duration bounds the work. This is 192 kHz stereo.
_VALUES_PER_ALLOWED_SECOND = 384_000
# A float file may go past 1, and some tools write 16-bit values into one.
_LOUDEST = 1e6
_MOST_RECORDINGS = 1000


class _Bytes(io.BytesIO):
    def seek(self, offset: int, whence: int = 0, /) -> int:
        """A damaged header may point before the start, and an exception cannot leave libsndfile."""
        return super().seek(offset if whence else max(offset, 0), whence)


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Or each read ends with a seek, which garbles MP3 and fails on FLAC of unknown length."""
        return False


@dataclass
class _Allowance:
    most_seconds: float
    seconds: float  # that earlier recordings have taken
    values: int = 0

    def check(self, file: _Stream, frames: int, bound: str) -> None:
        if (seconds := self.seconds + frames / file.samplerate) > self.most_seconds:
            raise RequestError(
                f"The audio is {bound}{seconds:.1f} seconds long, and the limit is {self.most_seconds:g} "
                "(--max-audio-seconds)."
            )
        if self.values + frames * file.channels > self.most_seconds * _VALUES_PER_ALLOWED_SECOND:
            raise RequestError(
                f"The audio has too many samples for --max-audio-seconds {self.most_seconds:g}, "
                f"with {file.channels} channels at {file.samplerate} Hz. Resample it to 16 kHz mono."
            )


def read_audio(data: bytes, most_seconds: float, heard_seconds: float, param: str) -> NDArray[np.float32]:
    """`heard_seconds` is how much of `most_seconds` the request's earlier audio has taken."""
    allowance = _Allowance(most_seconds, heard_seconds)
    pieces: list[NDArray[np.float32]] = []
    try:
        for earlier, recording in enumerate(recordings(data)):
            if earlier == _MOST_RECORDINGS:
                raise RequestError(f"The audio file is damaged, or joins more than {earlier} recordings.")
            file, stated = _open(recording)
            with file:
                if is_cut_short(recording, file.format, file.extra_info):
                    raise truncated(file.format)
                pieces += _resampled(file, _blocks(file, stated, allowance))
    except RequestError as error:
        error.param = param
        raise
    if not sum(map(len, pieces)):
        raise RequestError("The audio is empty: the file has a header, and no samples.", param)
    return np.concatenate(pieces)


def _open(data: bytes) -> tuple[_Stream, int]:
    """The file, and how many frames it says that it has; 0 if it does not say."""
    try:
        file = _Stream(_Bytes(data))
        if file.format == "MP3" and (uncounted := uncounted_stream(data)):
            file.close()
            return _Stream(_Bytes(uncounted)), 0
    except soundfile.LibsndfileError as error:
        raise RequestError(unreadable_because(data)) from error
    is_known = file.frames < 1 << 62 and file.subtype not in ("MPEG_LAYER_I", "MPEG_LAYER_II")
    return file, file.frames if is_known else 0


def _blocks(file: _Stream, stated: int, allowance: _Allowance) -> Iterator[NDArray[np.float32]]:
    allowance.check(file, stated, "")
    frames, at_once = 0, max(1, min(_VALUES_AT_ONCE // file.channels, 8 * file.samplerate))
    try:
        while len(block := file.read(at_once, "float32", always_2d=True)):
            allowance.check(file, frames := frames + len(block), "at least ")
            yield block
    except soundfile.LibsndfileError as error:
        raise truncated(file.format) from error
    if frames < stated:
        raise truncated(file.format)
    allowance.seconds += frames / file.samplerate
    allowance.values += frames * file.channels


def _resampled(file: _Stream, blocks: Iterator[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
    resampler = soxr.ResampleStream(file.samplerate, SAMPLE_RATE, 1)
    for block in blocks:
        if not np.abs(block).max() <= _LOUDEST:
            raise RequestError(
                "The audio is damaged: it has samples that are not finite, or far out of range."
            )
        yield resampler.resample_chunk(block.mean(1))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
