"""A vision tower as it is stored: in a multimodal checkpoint's safetensors, or in an mmproj file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livepath.checkpoint.identity import FileIdentity
from livepath.checkpoint.source import Source
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

# The keys of a multimodal config.json that concern the tower, though they are outside its vision_config.
_OUTER_KEYS = ("scale_factor", "mm_tokens_per_image")
# SmolVLM's vision_config repeats these, and transformers does not read them there.
_PROCESSOR_KEYS = ("size", "max_image_size")


@dataclass(frozen=True)
class TowerFiles:
    """Nothing here has been read but headers."""

    name: str
    kind: str  # the multimodal model's model_type, or an mmproj file's projector type
    is_gguf: bool
    config: dict[str, Any]  # transformers' keys, or an mmproj file's without their `clip.vision.`
    tensors: dict[str, StoredTensor]  # by their names in an mmproj file, or else by `tower_name`
    files: Mapping[Path, FileIdentity]

    def check_unchanged(self) -> None:
        """The tower is read long after its headers were, which must still describe it."""
        for path, identity in self.files.items():
            if identity_of(path) != identity:
                raise ModelError(f"{path.name} has changed since the model was loaded. Load the model again.")


def identity_of(path: Path) -> FileIdentity:
    try:
        return FileIdentity.of(path.stat())
    except OSError as error:
        raise ModelError(f"Cannot read {path.name}: {error.strerror}") from error


def tower_config(source: Source, wrapper: Mapping[str, Any]) -> dict[str, Any]:
    """Merges the tower's own config with its image processor's, which transformers saves in either file."""
    outer = {
        key: value
        for key, value in wrapper.items()
        if key in _OUTER_KEYS or key.endswith(("_token_id", "_token_index"))
    }
    nested = source.read_object("processor_config.json").get("image_processor")
    processor = nested if isinstance(nested, dict) else source.read_object("preprocessor_config.json")
    own = {key: value for key, value in wrapper["vision_config"].items() if key not in _PROCESSOR_KEYS}
    return _without_nulls(outer) | _without_nulls(processor) | _without_nulls(own)


def _without_nulls(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
