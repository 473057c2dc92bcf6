from livepath.audio.mel import HOP, SAMPLE_RATE
from livepath.audio.spectrogram import AudioSpec, Spectrogram

__all__ = ["HOP", "SAMPLE_RATE", "AudioSpec", "Spectrogram"]
