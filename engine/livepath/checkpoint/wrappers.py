"""Multimodal checkpoints, which hold a text model beside towers for images and sound."""

from dataclasses import dataclass
from typing import Any

from livepath.errors import ModelError


@dataclass(frozen=True)
class Wrapper:
    text_type: str
    path: tuple[str, ...]  # the keys that lead to the text model's config
    towers: tuple[str, ...]


_OMNI_TOWERS = ("audio_tower", "visual", "talker", "code2wav")
_WRAPPERS = {
    "gemma3": Wrapper("gemma3_text", ("text_config",), ("vision_tower", "multi_modal_projector")),
    "qwen3_5": Wrapper("qwen3_5_text", ("text_config",), ("visual",)),
    "qwen3_5_moe": Wrapper("qwen3_5_moe_text", ("text_config",), ("visual",)),
    "qwen3_omni_moe": Wrapper("qwen3_omni_moe_text", ("thinker_config", "text_config"), _OMNI_TOWERS),
    "qwen3_omni_moe_thinker": Wrapper("qwen3_omni_moe_text", ("text_config",), _OMNI_TOWERS),
}
# transformers takes these from the outermost config that has them.
_INHERITED = ("tie_word_embeddings", "eos_token_id", "quantization_config")
# Where the text model's tensors are, on disk and in memory, in transformers' releases so far.
_TEXT_PREFIXES = {
    "model.language_model.model.": "model.",
    "model.language_model.": "model.",
    "language_model.model.": "model.",
    "language_model.lm_head.": "lm_head.",
    "language_model.": "model.",
    "model.mtp.": "mtp.",
}


def text_config(name: str, config: dict[str, Any]) -> dict[str, Any] | None:
    """None if the config is a text model's already."""
    wrapper = _WRAPPERS.get(str(config.get("model_type")))
    if wrapper is None:
        return None
    inherited: dict[str, Any] = {}
    for key in wrapper.path:
        inherited = {each: config[each] for each in _INHERITED if config.get(each) is not None} | inherited
        inner = config.get(key)
        if not isinstance(inner, dict):
            raise ModelError(f"The config.json of {name} must have an object as its {key}.")
        config = inner
    own = {key: value for key, value in config.items() if key != "architectures"}
    return own | inherited | {"model_type": wrapper.text_type}


def is_in_tower(label: str, text_type: object) -> bool:
    part = label.removeprefix("thinker.").removeprefix("model.").partition(".")[0]
    return any(each.text_type == text_type and part in each.towers for each in _WRAPPERS.values())


def text_name(label: str) -> str:
    """What a text-only checkpoint would call a tensor."""
    label = label.removeprefix("thinker.")
    prefix = next((prefix for prefix in _TEXT_PREFIXES if label.startswith(prefix)), None)
    return label if prefix is None else _TEXT_PREFIXES[prefix] + label.removeprefix(prefix)
