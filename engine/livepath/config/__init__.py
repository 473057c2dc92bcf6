"""Every setting. Each has a flag of the same name, and `docs/engine/settings.md` explains it."""

from livepath.config.checks import settings_from
from livepath.config.engine import (
    DEVICES,
    DTYPES,
    INSTRUCTION_SETS,
    KV_CACHE_DTYPES,
    QUANTIZATIONS,
    REASONING_PARSERS,
    TOOL_CALL_PARSERS,
    EngineSettings,
)
from livepath.config.replicas import ReplicaSettings
from livepath.config.server import ServerSettings
from livepath.config.speculation import SpeculationSettings, speculation_error
from livepath.config.speech import SpeechSettings

__all__ = [
    "DEVICES",
    "DTYPES",
    "INSTRUCTION_SETS",
    "KV_CACHE_DTYPES",
    "QUANTIZATIONS",
    "REASONING_PARSERS",
    "TOOL_CALL_PARSERS",
    "EngineSettings",
    "ReplicaSettings",
    "ServerSettings",
    "SpeculationSettings",
    "SpeechSettings",
    "settings_from",
    "speculation_error",
]
