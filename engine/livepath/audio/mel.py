"""Whisper's log-mel spectrogram. It is NumPy with no BLAS, whose threads would spin beside the kernels'."""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
HOP = 160
_WINDOW = 400
_FRAMES_AT_ONCE = 500
# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
_KNEE_MELS, _KNEE_HERTZ, _LOG_STEP = 15, 1000, math.log(6.4) / 27


def log_mel(samples: NDArray[np.float32], bins: int) -> NDArray[np.float32]:
    """`[frames, bins]`, with a frame for each `HOP` samples."""
    frames = sliding_window_view(np.pad(samples, _WINDOW // 2, "reflect"), _WINDOW)[::HOP][:-1]
    taper = np.hanning(_WINDOW + 1)[:-1].astype(np.float32)
    mel = np.zeros((bins, len(frames)), np.float32)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        run = slice(start, start + _FRAMES_AT_ONCE)
        if (tapered := frames[run] * taper).any():  # a short clip's window is mostly padding
            spectrum = np.fft.rfft(tapered)
            power = np.ascontiguousarray((spectrum.real**2 + spectrum.imag**2).T)
            for row, (band, weights) in zip(mel, _filters(bins), strict=True):
                row[run] = (power[band] * weights).sum(0)
    np.log10(np.maximum(mel, 1e-10, out=mel), out=mel)
    np.maximum(mel, mel.max() - 8, out=mel)
    return np.ascontiguousarray(mel.T / np.float32(4) + np.float32(1))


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
