"""Builds prompts from audio, and transcripts from the tokens that they generate."""

from livepath.checkpoint import Checkpoint
from livepath.config import EngineSettings
from livepath.inputs.audio.base import (
    AudioProcessor,
    Transcript,
    Transcription,
    TranscriptionRequest,
)
from livepath.inputs.audio.voxtral import VoxtralProcessor
from livepath.inputs.audio.whisper import WhisperProcessor
from livepath.models import ModelConfig
from livepath.models.voxtral import VoxtralConfig
from livepath.models.whisper import WhisperConfig
from livepath.text import Tokenizer

__all__ = [
    "AudioProcessor",
    "Transcript",
    "Transcription",
    "TranscriptionRequest",
    "load_audio_processor",
]


def load_audio_processor(
    checkpoint: Checkpoint, config: ModelConfig, tokenizer: Tokenizer, settings: EngineSettings
) -> AudioProcessor | None:
    """Returns None for a text model. It runs before the weights load, so that it fails early."""
    if isinstance(config, WhisperConfig):
        return WhisperProcessor(config, checkpoint, tokenizer, settings)
    return (
        VoxtralProcessor(config.audio_spec(), tokenizer, settings)
        if isinstance(config, VoxtralConfig)
        else None
    )
