"""Extracts the text model from a multimodal checkpoint, which also holds encoders for images or audio."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from livepath.errors import ModelError


@dataclass(frozen=True)
class Wrapper:
    model_type: str
    towers: tuple[str, ...]  # the modules beside the text model, which `vision` loads apart or nothing does
    path: tuple[str, ...] = ("text_config",)  # the keys that lead to the text model's config
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that its text config may leave out


# transformers takes these from the outermost config that has them.
_INHERITED = ("tie_word_embeddings", "eos_token_id", "quantization_config")
# Where the text model's tensors are, on disk and in memory, in transformers' releases so far.
_TEXT_PREFIXES = {
    "model.language_model.model.": "model.",
    "model.language_model.": "model.",
    "language_model.model.": "model.",
    "language_model.lm_head.": "lm_head.",
    "language_model.": "model.",
    "model.text_model.": "model.",
    "model.mtp.": "mtp.",
}

# A model that was saved without its head, as embedding models are, has no "model." before these.
HEADLESS_PREFIXES = ("embed_tokens.", "layers.", "norm.")


def text_config(name: str, config: dict[str, Any], wrapper: Wrapper) -> dict[str, Any]:
    """Extracts the text model's config from the wrapper's."""
    inherited: dict[str, Any] = {}
    for key in wrapper.path:
        inherited = {each: config[each] for each in _INHERITED if config.get(each) is not None} | inherited
        inner = config.get(key)
        if not isinstance(inner, dict):
            raise ModelError(f"The config.json of {name} must have an object as its {key}.")
        config = inner
    own = {key: value for key, value in config.items() if key != "architectures"}
    return {**wrapper.defaults, **own, **inherited}


def is_in_tower(label: str, wrappers: Iterable[Wrapper]) -> bool:
    part = label.removeprefix("thinker.").removeprefix("model.").partition(".")[0]
    return any(part in wrapper.towers for wrapper in wrappers)


def tower_name(label: str) -> str:
    """Returns a name for a tower's tensor that is the same in all of transformers' releases."""
    return label.removeprefix("model.").replace("vision_tower.vision_model.", "vision_tower.")


def text_name(label: str) -> str:
    """Returns the name that a text-only checkpoint would give a tensor."""
    label = label.removeprefix("thinker.")
    prefix = next((prefix for prefix in _TEXT_PREFIXES if label.startswith(prefix)), None)
    return label if prefix is None else _TEXT_PREFIXES[prefix] + label.removeprefix(prefix)
