"""A recording's log-mel spectrogram, in memory that does not grow with its length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from livepath.audio.mel import HOP, SAMPLE_RATE, log_mel, normalized, peak_amplitudes, sample_frames

# In a window with no sample above this, Whisper is sure that it hears "you".
_SILENCE = 1e-4


@dataclass(frozen=True)
class AudioSpec:
    """A model's audio input: windows of `frames` by `bins`, each of which takes `tokens` prompt positions."""

    bins: int
    frames: int
    tokens: int
    token_id: int  # the placeholder at those positions


class Spectrogram:
    """Every window is normalised by the loudest point of the whole recording. So one pass over the samples
    finds that and keeps the first window, and a second pass computes the others as they are asked for.
    """

    def __init__(
        self, blocks: Iterable[NDArray[np.float32]], bins: int, window_frames: int, *, whole_windows: bool
    ) -> None:
        """Silence pads the samples to one window, or to a whole number of them with `whole_windows`."""
        self._blocks, self._bins = blocks, bins
        self._window_frames, self._whole_windows = window_frames, whole_windows
        self._samples, self._peak = 0, -np.inf
        self._start, self._held = 0, np.zeros((0, bins), np.float32)
        audible = []
        for frames in sample_frames(self._padded()):
            mel = log_mel(frames, bins)
            self._peak = mel.max(initial=self._peak)
            audible.append(peak_amplitudes(frames) > _SILENCE)
            if len(self._held) < window_frames:
                self._held = np.concatenate([self._held, mel])
        self._is_audible = np.concatenate(audible)
        self._later = self._frames_after(len(self._held))

    @property
    def seconds(self) -> float:
        return self._samples / SAMPLE_RATE

    @property
    def frames(self) -> int:
        """The number of frames, without the padding."""
        return max(1, self._samples // HOP)

    @property
    def padded_frames(self) -> int:
        return len(self._is_audible)

    def is_silent(self, start: int) -> bool:
        """Whether the window that begins at this frame is silent."""
        return not self._is_audible[start : start + self._window_frames].any()

    def window(self, start: int) -> NDArray[np.float32]:
        """`[frames, bins]` from this frame on, with zeros past the end. `start` may never go back."""
        while True:
            dropped = min(start - self._start, len(self._held))
            self._start, self._held = self._start + dropped, self._held[dropped:]
            if len(self._held) >= self._window_frames or (frames := next(self._later, None)) is None:
                break
            self._held = np.concatenate([self._held, log_mel(frames, self._bins)])
        window = normalized(self._held[: self._window_frames], self._peak)
        return np.pad(window, ((0, self._window_frames - len(window)), (0, 0)))

    def _frames_after(self, skipped: int) -> Iterator[NDArray[np.float32]]:
        for frames in sample_frames(self._padded()):
            yield frames[skipped:]
            skipped = max(0, skipped - len(frames))

    def _padded(self) -> Iterator[NDArray[np.float32]]:
        count, window = 0, self._window_frames * HOP
        for block in self._blocks:
            count += len(block)
            yield block
        self._samples = count
        padding = -count % window if self._whole_windows else 0
        # In two pieces, so that the second is all silence and needs no transform.
        yield from np.split(np.zeros(max(padding, window - count), np.float32), [SAMPLE_RATE // 10])
