"""Audio to test with: speech from espeak-ng, and tones in every format."""

import io
import subprocess
from functools import cache

import av
import numpy as np
import soundfile
import soxr

SENTENCE = "The train leaves at seven in the morning."
GERMAN = "Guten Morgen, wie geht es Ihnen heute? Das Wetter ist sehr schön, und wir gehen in den Garten."
STORY = (
    "We walked down to the harbour early in the morning. A man was selling bread from a small cart. "
    "Later the wind picked up and the sky turned grey. The children ran home before the rain began. "
    "In the evening we cooked fish and talked about the summer. The train left at seven the next day. "
    "I still remember the smell of the sea. My brother said that he would come again next year. "
    "We never did go back, but we often spoke of it."
)


@cache
def spoken(text, voice="en"):
    """A 22 kHz WAV file whose header, written to a pipe, has no real length."""
    command = ["espeak-ng", "-v", voice, "-s", "135", "--stdout", text]
    return subprocess.run(command, capture_output=True, check=True).stdout


def at_16_khz(data):
    samples, rate = soundfile.read(io.BytesIO(data), dtype="float32")
    return soxr.resample(samples, rate, 16_000)


def encoded(samples, rate=16_000, format="WAV", subtype=None, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, subtype, format=format, **options)
    return buffer.getvalue()


class _Pipe(io.BytesIO):
    def seekable(self):
        return False


def recorded(samples, container, codec, live=False, **options):
    """As a browser or a phone saves 48 kHz samples. A live recording cannot go back to state its length."""
    buffer = _Pipe() if live else io.BytesIO()
    with av.open(buffer, "w", container, options) as file:
        stream = file.add_stream(codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = 48_000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def sweep(seconds, rate=16_000, pitch=200):
    """A tone that rises and falls, so that no two windows are alike."""
    time = np.arange(int(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * pitch * (time + 0.5 * np.sin(time)))
