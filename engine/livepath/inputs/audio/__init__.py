"""Audio on its way into prompts, and transcripts on their way out."""

from livepath.checkpoint import Checkpoint
from livepath.config import EngineSettings
from livepath.inputs.audio.base import (
    AUDIO_PLACEHOLDER,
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
    "AUDIO_PLACEHOLDER",
    "AudioProcessor",
    "Transcript",
    "Transcription",
    "TranscriptionRequest",
    "load_audio_processor",
]


def load_audio_processor(
    checkpoint: Checkpoint, config: ModelConfig, tokenizer: Tokenizer, settings: EngineSettings
) -> AudioProcessor | None:
    """Before the weights, so that a missing library or token fails at once."""
    if isinstance(config, WhisperConfig):
        return WhisperProcessor(config, checkpoint, tokenizer, settings)
    return (
        VoxtralProcessor(config.audio_spec(), tokenizer, settings)
        if isinstance(config, VoxtralConfig)
        else None
    )
