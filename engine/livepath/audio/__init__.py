from livepath.audio.mel import HOP, SAMPLE_RATE, log_mel
from livepath.audio.sound import Ear, Sound

__all__ = ["HOP", "SAMPLE_RATE", "Ear", "Sound", "log_mel"]
