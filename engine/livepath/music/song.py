"""A finished song, and the progress of one that is being made."""

import io
import os
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Progress(NamedTuple):
    """Composing counts frames, and may end short of its total. Rendering counts passes of the DiT."""

    stage: Literal["composing", "rendering"]
    done: int
    total: int


@dataclass(frozen=True)
class Song:
    samples: NDArray[np.float32]  # [channel, sample], from -1 to 1
    sample_rate: int
    seed: int

    @property
    def seconds(self) -> float:
        return int(self.samples.shape[1]) / self.sample_rate

    def wav(self) -> bytes:
        """A 16-bit WAV file."""
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((len(self.samples), 2, self.sample_rate, 0, "NONE", ""))
            file.writeframes(np.rint(self.samples.T * 32767).astype(np.int16).tobytes())
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.wav())
