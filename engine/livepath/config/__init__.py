"""Every setting. `fields.py` says how one is declared, and `docs/engine/settings.md` lists them."""

from livepath.config.engine import EngineSettings
from livepath.config.listing import ListedModel
from livepath.config.model import REASONING_PARSERS, TOOL_CALL_PARSERS
from livepath.config.replicas import ReplicaSettings
from livepath.config.resources import DTYPES, QUANTIZATIONS, STORED_FORMATS
from livepath.config.server import RequestSettings, ServerSettings
from livepath.config.speculation import SpeculationSettings, speculation_error
from livepath.config.speech import SpeechSettings

__all__ = [
    "DTYPES",
    "QUANTIZATIONS",
    "REASONING_PARSERS",
    "STORED_FORMATS",
    "TOOL_CALL_PARSERS",
    "EngineSettings",
    "ListedModel",
    "ReplicaSettings",
    "RequestSettings",
    "ServerSettings",
    "SpeculationSettings",
    "SpeechSettings",
    "speculation_error",
]
