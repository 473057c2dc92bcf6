"""The settings for models that embed or rerank, and for LoRA adapters that requests choose by name."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from livepath.config.fields import Settings, setting, spellings
from livepath.errors import SettingsError

WantedTask = Literal["auto", "generate", "pooling", "embed", "score"]
_SYNONYMS: Mapping[str, WantedTask] = {
    **dict.fromkeys(("auto", "none"), "auto"),
    **dict.fromkeys(("embed", "embedding"), "embed"),
    **dict.fromkeys(("score", "classify"), "score"),
    "generate": "generate",
    "pooling": "pooling",
}


class PoolingOptions(NamedTuple):
    mode: str | None
    activates: bool | None


@dataclass(frozen=True, kw_only=True)
class PoolingSettings(Settings):
    heading = "Embedding and reranking"

    task: str = setting(
        "auto",
        "What the model does. auto follows its files.",
        choices=("auto", "generate", "embed", "embedding", "score", "classify"),
    )
    runner: str = setting("auto", "vLLM's newer name for --task.", choices=("auto", "generate", "pooling"))
    convert: str = setting(
        "auto", "vLLM's task for --runner pooling.", choices=("auto", "none", "embed", "classify")
    )
    pooler_config: Mapping[str, Any] | None = setting(
        None,
        'Pooling that replaces the model\'s, as in {"pooling_type": "MEAN", "normalize": true}.',
        aliases=("--override-pooler-config",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.wanted_task, self.pooling_options  # they refuse what is invalid

    @property
    def wanted_task(self) -> WantedTask:
        wishes = {_SYNONYMS[each] for each in (self.task, self.runner, self.convert)} - {"auto"}
        if wishes & {"embed", "score"}:
            wishes.discard("pooling")
        if len(wishes) > 1:
            raise SettingsError("--task, --runner and --convert disagree; give only one.")
        return wishes.pop() if wishes else "auto"

    @property
    def pooling_options(self) -> PoolingOptions:
        name, mode, activates = spellings("pooler_config"), None, None
        for key, value in (self.pooler_config or {}).items():
            if key in ("pooling_type", "seq_pooling_type"):
                if (mode := str(value).lower()) not in ("cls", "mean", "last"):
                    raise SettingsError(f"{name} takes CLS, MEAN or LAST for {key}; got {value!r:.80}")
            elif key not in ("normalize", "use_activation"):
                raise SettingsError(
                    f"{name} takes pooling_type, normalize and use_activation; got {key!r:.80}"
                )
            elif not isinstance(activates := value, bool):
                raise SettingsError(f"{name} takes true or false for {key}; got {value!r:.80}")
        return PoolingOptions(mode, activates)


@dataclass(frozen=True, kw_only=True)
class AdapterSettings(Settings):
    heading = "LoRA adapters"

    enable_lora: bool = setting(False, "Accepted as in vLLM. --lora-modules alone is enough.")
    lora_modules: tuple[str, ...] | Mapping[str, Any] = setting(
        (), "Adapters that a request chooses by giving NAME as its model.", metavar="NAME=PATH..."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.adapter_sources  # refuses what is invalid

    @property
    def adapter_sources(self) -> dict[str, str]:
        """Each adapter's folder, file or Hub name, by the name that requests use."""
        given, flag = self.lora_modules, spellings("lora_modules")
        if isinstance(given, Mapping):
            entries = list(given.items())
        else:
            entries = list(map(_name_and_path, given if isinstance(given, list | tuple) else [given]))
        sources: dict[str, str] = {}
        for name, path in entries:
            if not (isinstance(name, str) and name and isinstance(path, str | os.PathLike) and path):
                raise SettingsError(
                    f'{flag} takes NAME=PATH, or {{"name": ..., "path": ...}}; got {given!r:.200}'
                )
            if name in sources:
                raise SettingsError(f"{flag} has two adapters called {name:.80}.")
            sources[name] = os.fspath(path)
        return sources


def _name_and_path(entry: Any) -> tuple[Any, Any]:
    if isinstance(entry, str) and not entry.lstrip().startswith("{"):
        return entry.partition("=")[::2]
    try:
        keys = json.loads(entry) if isinstance(entry, str) else entry
    except ValueError:
        keys = None
    return (keys.get("name"), keys.get("path")) if isinstance(keys, Mapping) else (None, None)
