"""The models that one server offers, each with its own names and settings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from livepath.config.engine import EngineSettings
from livepath.errors import SettingsError

# The models share one thread pool and one memory budget, so none can have its own value for these.
SHARED_SETTINGS = ("device", "threads", "instruction_set", "memory_share", "gpu_memory_utilization")


@dataclass(frozen=True)
class ListedModel:
    source: str  # a Hub name, a folder or a file
    names: tuple[str, ...]  # what requests may call it; metrics carry the first
    settings: EngineSettings
    # A --max-model-len for all the models. It shortens longer contexts, and leaves shorter ones alone.
    context_limit: int | None = None


def check_listing(models: Sequence[ListedModel]) -> None:
    """Refuses what cannot be served by models that load on demand."""
    adapters = Counter(name for model in models for name in model.settings.adapter_sources)
    for name, count in adapters.items():
        if count > 1:
            raise SettingsError(
                f"Two models have the adapter {name}. Give lora-modules to one of them, in --config."
            )
    for name, count in (Counter(name for model in models for name in set(model.names)) + adapters).items():
        if count > 1:
            raise SettingsError(f"Two models are called {name}. Give each its own served-model-name.")
    for settings in (model.settings for model in models):
        if settings.tensor_parallel_size > 1:
            raise SettingsError("--tensor-parallel-size cannot go with several models or --memory-budget.")
        if settings.device not in ("auto", "cpu"):
            raise SettingsError(
                f"--device {settings.device} cannot go with several models or --memory-budget: "
                "they run on the CPU. Start a server for each model on the GPU."
            )
