"""Whisper's log-mel spectrogram. It is NumPy with no BLAS, whose threads would spin beside the kernels'."""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
HOP = 160
_WINDOW = 400
_TAPER = np.hanning(_WINDOW + 1)[:-1].astype(np.float32)
# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
_KNEE_MELS, _KNEE_HERTZ, _LOG_STEP = 15, 1000, math.log(6.4) / 27


def sample_frames(blocks: Iterable[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
    """Overlapping frames of samples, one centred on every `HOP`th, in runs of `[frames, samples]`."""
    rest, has_started = np.zeros(0, np.float32), False
    for block in blocks:
        rest = np.concatenate([rest, block])
        if len(rest) >= _WINDOW:
            rest, has_started = rest if has_started else np.pad(rest, (_WINDOW // 2, 0), "reflect"), True
            frames = sliding_window_view(rest, _WINDOW)[::HOP]
            yield frames
            rest = rest[len(frames) * HOP :]
    yield sliding_window_view(np.pad(rest, (0, _WINDOW // 2), "reflect"), _WINDOW)[::HOP][:-1]


def peak_amplitudes(frames: NDArray[np.float32]) -> NDArray[np.float32]:
    """The peak of the `HOP` samples from the centre of each frame, so that each sample counts once."""
    peaks: NDArray[np.float32] = np.abs(frames[:, _WINDOW // 2 : _WINDOW // 2 + HOP]).max(1)
    return peaks


def log_mel(frames: NDArray[np.float32], bins: int) -> NDArray[np.float32]:
    """The log-mel spectrogram as `[frames, bins]`, before it is normalised."""
    mel = np.zeros((bins, len(frames)), np.float32)
    if frames.any():  # a short clip's window is mostly padding
        spectrum = np.fft.rfft(frames * _TAPER)
        power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
        for row, (band, weights) in zip(mel, _filters(bins), strict=True):
            row[:] = (power[band] * weights).sum(0)
    np.log10(np.maximum(mel, 1e-10, out=mel), out=mel)
    return mel.T


def normalized(mel: NDArray[np.float32], peak: float) -> NDArray[np.float32]:
    """Cuts off 80 dB below `peak`, which is the largest value in the whole recording."""
    return np.ascontiguousarray(np.maximum(mel, np.float32(peak) - 8) / np.float32(4) + np.float32(1))


@cache
def _filters(bins: int) -> list[tuple[NDArray[np.intp], NDArray[np.float32]]]:
    """Triangles of equal area, each as the frequencies that it covers and a column of their weights."""
    mels = np.linspace(0, _KNEE_MELS + math.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) / _LOG_STEP, bins + 2)
    edges = _KNEE_HERTZ * np.where(
        mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    )
    hertz = np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)
    triangles = (
        np.interp(hertz, each, (0, 2 / (each[2] - each[0]), 0)) for each in sliding_window_view(edges, 3)
    )
    return [(each.nonzero()[0], each[each != 0, None].astype(np.float32)) for each in triangles]
