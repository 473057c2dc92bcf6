"""The settings of music generation, which `Synthesizer` takes as keywords."""

import re
from dataclasses import dataclass

from livepath.config.checks import spellings
from livepath.config.engine import EngineSettings
from livepath.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class SpeechSettings:
    speech_device: str | int = "host"
    revision: str | None = None
    dtype: str = "auto"
    quantization: str | None = None
    threads: int | None = None
    instruction_set: str = "auto"

    def __post_init__(self) -> None:
        self.cpu_settings()
        self.torch_device()

    def cpu_settings(self) -> EngineSettings:
        return EngineSettings(
            device="cpu",
            dtype=self.dtype,
            quantization=self.quantization,
            threads=self.threads,
            instruction_set=self.instruction_set,
        )

    def torch_device(self) -> str | None:
        """What torch calls `speech_device`, or None for the host. By number, the host is 0."""
        name = str(self.speech_device).strip().lower()
        if name in ("host", "cpu", "0"):
            return None
        if re.fullmatch(r"[1-9][0-9]?", name):
            return f"cuda:{int(name) - 1}"
        if name == "torch-cpu" or re.fullmatch(r"cuda(:[1-9]?[0-9])?", name):
            return name.removeprefix("torch-")
        raise SettingsError(
            f"{spellings('speech_device')} must be host, cuda, cuda:N, torch-cpu or a device's number; "
            f"got {self.speech_device!r:.40}"
        )
