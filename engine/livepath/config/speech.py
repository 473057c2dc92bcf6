"""The settings of music generation, which `Synthesizer` takes as keywords."""

import re
from dataclasses import dataclass

from livepath.config.engine import EngineSettings
from livepath.config.fields import Settings, same_as, setting, spellings
from livepath.config.resources import QUANTIZATIONS
from livepath.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class SpeechSettings(Settings):
    heading = "Music model"

    speech_device: str | int = setting(
        "host",
        "Where the music model runs: host, cuda or cuda:N. torch-cpu runs the GPU's code path on the CPU.",
        metavar="DEVICE",
    )
    quantization: str | None = setting(
        None, "Quantise the weights to this type as they load.", choices=QUANTIZATIONS, aliases=("-q",)
    )
    revision: str | None = same_as(EngineSettings, "revision")
    hf_token: str | bool | None = same_as(EngineSettings, "hf_token")
    dtype: str = same_as(EngineSettings, "dtype")
    threads: int | None = same_as(EngineSettings, "threads")
    instruction_set: str = same_as(EngineSettings, "instruction_set")

    def __post_init__(self) -> None:
        self._replace("dtype", self.cpu_settings().dtype)
        super().__post_init__()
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
