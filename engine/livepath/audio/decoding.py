"""Turns an audio file, a block at a time, into the mono 16 kHz samples that models take."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby

import av
import numpy as np
import soxr
from numpy.typing import NDArray

from livepath.audio.containers import decoded_frames
from livepath.audio.mel import SAMPLE_RATE
from livepath.errors import RequestError

_BLOCK_SECONDS, _BLOCK_VALUES = 5, 1 << 19
_SAMPLE_RATES = range(1000, 768_001)
# Silence compresses to nothing, so neither size nor duration bounds the work. This is 192 kHz stereo.
_VALUES_PER_ALLOWED_SECOND = 384_000
# A float file may go past 1, and some tools write 16-bit values into one.
_LOUDEST = 1e6
# Channels whose correlation is below this would cancel in an average.
_INVERTED_BELOW = -0.1


@dataclass(frozen=True)
class AudioFile:
    """An uploaded file, which is decoded anew each time that it is iterated over."""

    data: bytes
    max_seconds: float
    # How much of `max_seconds` the request's earlier audio has taken.
    earlier_seconds: float
    # The request's field, for errors.
    param: str

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        try:
            yield from _mono_blocks(self._within_limits(decoded_frames(self.data)))
        except av.FFmpegError as error:
            raise RequestError(
                f"The audio file is damaged or not supported: {error.strerror}.", self.param
            ) from error
        except RequestError as error:
            error.param = self.param
            raise

    def _within_limits(self, frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Counts what is decoded, because headers overstate and understate the length."""
        seconds, values = self.earlier_seconds, 0
        for frame in frames:
            rate, channels = frame.sample_rate, frame.layout.nb_channels
            if rate not in _SAMPLE_RATES:
                raise RequestError(f"A sample rate of {rate} Hz is not supported. Use 1 kHz to 768 kHz.")
            seconds += frame.samples / rate
            values += frame.samples * channels
            if round(seconds, 4) > self.max_seconds:
                raise RequestError(
                    f"The audio is over the limit of {self.max_seconds:g} seconds (--max-audio-seconds)."
                )
            if values > self.max_seconds * _VALUES_PER_ALLOWED_SECOND:
                raise RequestError(
                    f"The audio has too many samples for --max-audio-seconds {self.max_seconds:g}, "
                    f"with {channels} channels at {rate} Hz. Resample it to 16 kHz mono."
                )
            yield frame
        if not values:
            raise RequestError("The audio is empty: the file has a header, and no samples.")


def _mono_blocks(frames: Iterator[av.AudioFrame]) -> Iterator[NDArray[np.float32]]:
    """Files that were joined may each have their own rate and channels."""
    runs = groupby(
        frames,
        lambda frame: (frame.sample_rate, frame.layout.nb_channels, frame.layout.name, frame.format.name),
    )
    for (rate, channels, *_), run in runs:
        converter = av.AudioResampler(
            "fltp", frame_size=min(_BLOCK_SECONDS * rate, _BLOCK_VALUES // channels)
        )
        # The resampler that librosa and transformers use, so that near ties fall as they do there.
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for frame in chain(run, [None]):
            for block in converter.resample(frame):
                yield resampler.resample_chunk(_downmix(np.asarray(block.to_ndarray(), np.float32)))
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _downmix(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Averages the channels, after turning over any that was wired with the opposite polarity."""
    if not np.abs(channels).max() <= _LOUDEST:
        raise RequestError("The audio is damaged: it has samples that are not finite, or far out of range.")
    total: NDArray[np.float32] = channels[0].copy()
    for channel in channels[1:]:
        scale = np.sqrt(np.square(total).sum()) * np.sqrt(np.square(channel).sum())
        total += -channel if (total * channel).sum() < _INVERTED_BELOW * scale else channel
    return total / np.float32(len(channels))
