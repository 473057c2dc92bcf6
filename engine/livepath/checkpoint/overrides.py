"""Applies `--hf-overrides` to a text model's config, in the spellings that model cards give."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

_NESTS = ("thinker_config", "text_config")
# These describe the trained model, so they outlast a change of scaling.
_TRAINED = ("rope_theta", "partial_rotary_factor", "mrope_section")


def overridden(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    changes = flattened(overrides)
    return {**config, **changes, **_rope(config, changes)}


def flattened(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Moves the keys of a nested text config to the top level."""
    changes = dict(overrides)
    for key in _NESTS:
        if isinstance(changes.get(key), Mapping):
            changes |= changes.pop(key)
    return changes


def did_you_mean(key: object, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    return "".join(f" Did you mean {match}?" for match in get_close_matches(str(key), sorted(known), 1))


def _rope(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the RoPE keys that result from the changes. Gemma has a set for each type of layer."""
    stated = _object(config.get("rope_parameters"))
    old = _object(stated.get("full_attention") or config.get("rope_scaling") or stated)
    new = changes.get("rope_scaling", changes.get("rope_parameters", old)) or {}
    if (
        not any(key.startswith("rope_") for key in changes)
        or not isinstance(new, Mapping)
        or "full_attention" in new
    ):
        return {}
    rope = _trained(old) | dict(new) | _trained(changes)
    return (
        {"rope_parameters": {**stated, "full_attention": rope}}
        if "full_attention" in stated
        else {"rope_scaling": rope}
    )


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _trained(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: keys[key] for key in _TRAINED if key in keys}
