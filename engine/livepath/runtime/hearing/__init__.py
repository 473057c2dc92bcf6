"""Audio on its way into prompts, and transcripts on their way out."""

from livepath.checkpoint import Checkpoint
from livepath.config import EngineSettings
from livepath.models import ModelConfig
from livepath.models.voxtral import VoxtralConfig
from livepath.models.whisper import WhisperConfig
from livepath.runtime.hearing.base import AUDIO_HERE, Hearing, Transcript, Transcription, TranscriptionRequest
from livepath.runtime.hearing.voxtral import VoxtralHearing
from livepath.runtime.hearing.whisper import WhisperHearing
from livepath.text import Tokenizer

__all__ = ["AUDIO_HERE", "Hearing", "Transcript", "Transcription", "TranscriptionRequest", "load_hearing"]


def load_hearing(
    checkpoint: Checkpoint, config: ModelConfig, tokenizer: Tokenizer, settings: EngineSettings
) -> Hearing | None:
    """Before the weights, so that a missing library or token fails at once."""
    if isinstance(config, WhisperConfig):
        return WhisperHearing(config, checkpoint, tokenizer, settings)
    return VoxtralHearing(config.ear(), tokenizer, settings) if isinstance(config, VoxtralConfig) else None
