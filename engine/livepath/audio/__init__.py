from livepath.audio.mel import HOP, SAMPLE_RATE
from livepath.audio.sound import Ear, Sound
from livepath.audio.spectrogram import Spectrogram

__all__ = ["HOP", "SAMPLE_RATE", "Ear", "Sound", "Spectrogram"]
