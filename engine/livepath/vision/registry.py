"""The list of vision families, and the way from a checkpoint to its tower."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from livepath.checkpoint import Checkpoint, TowerFiles, Weights
from livepath.checkpoint.gguf.mmproj import mmproj_files, open_mmproj
from livepath.config import EngineSettings
from livepath.errors import ModelError, SettingsError
from livepath.vision.base import ImageTokens, VisionConfig
from livepath.vision.gemma3 import Gemma3Config
from livepath.vision.gemma4 import Gemma4Config, Gemma4UnifiedConfig
from livepath.vision.qwen3_vl import Qwen3VlConfig
from livepath.vision.smolvlm import SmolVlmConfig

_log = logging.getLogger(__name__)
FAMILIES: tuple[type[VisionConfig], ...] = (
    SmolVlmConfig,
    Qwen3VlConfig,
    Gemma3Config,
    Gemma4Config,
    Gemma4UnifiedConfig,
)


class NoMmproj(ModelError):
    """The GGUF model came without its tower, as those that are meant for text alone do."""


@dataclass(frozen=True)
class Vision:
    """A model's tower, before its weights are read."""

    config: VisionConfig
    tokens: ImageTokens
    files: TowerFiles

    def open_weights(self) -> Weights:
        files, names = self.files, self.config.tensor_names
        files.check_unchanged()
        renamed: Callable[[str], str] = str if files.is_gguf else lambda label: _mmproj_name(label, names)
        tensors = {renamed(label): stored for label, stored in files.tensors.items()}
        return Weights(self.config.rearranged(tensors, files.is_gguf), "its vision config", str, None)


def open_vision(
    checkpoint: Checkpoint, text_width: int, added_tokens: Mapping[str, int], settings: EngineSettings
) -> Vision | None:
    """Returns None for a model that has no tower, and raises ModelError for a tower that cannot be used."""
    model_type = checkpoint.config.get("model_type")
    families = [family for family in FAMILIES if model_type in family.text_model_types]
    if settings.mmproj is not None:
        files = open_mmproj(Path(settings.mmproj).expanduser())
        _check_belongs(files, families, text_width)
    elif "gguf" in checkpoint.stored_as:
        if not any(family.tokens.start in added_tokens for family in families):
            return None
        files = _mmproj_beside(checkpoint, families, text_width, settings.revision)
    else:
        wrapper = checkpoint.wrapper_config or {}
        families = [family for family in families if wrapper.get("model_type") in family.model_types]
        if not families or not isinstance(wrapper.get("vision_config"), dict):
            return None
        files = checkpoint.tower_files(families[0].modules)
    family = next(each for each in families if files.kind in (each.projector_type, *each.model_types))
    config = _with_settings(_read_config(family, files), settings)
    return Vision(config, _tokens(config, files, added_tokens), files)


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    return f"{key}: {problem['msg']}" if key else problem["msg"].removeprefix("Value error, ")


def _mmproj_beside(
    checkpoint: Checkpoint, families: list[type[VisionConfig]], text_width: int, revision: str | None
) -> TowerFiles:
    problem: ModelError = NoMmproj()
    for path in mmproj_files(checkpoint.name, revision, checkpoint.files()[0]):
        try:
            _check_belongs(files := open_mmproj(path), families, text_width)
        except ModelError as error:
            problem = error
        else:
            _log.info("Images go through %s.", path.name)
            return files
    raise problem


def _check_belongs(files: TowerFiles, families: list[type[VisionConfig]], text_width: int) -> None:
    known = [family.projector_type for family in FAMILIES]
    if files.kind not in known:
        raise ModelError(
            f"{files.name} has the unsupported projector type {files.kind!r:.40}. "
            f"Supported: {', '.join(known)}."
        )
    if files.kind not in (family.projector_type for family in families):
        raise ModelError(f"{files.name} has a {files.kind} tower, which is for another family of models.")
    if (width := files.config.get("projection_dim") or text_width) != text_width:
        raise ModelError(
            f"{files.name} is for a model of width {width!r:.20}, and this one's is {text_width}."
        )


def _read_config(family: type[VisionConfig], files: TowerFiles) -> VisionConfig:
    keys = family.keys_from_gguf(files) if files.is_gguf else files.config
    try:
        config = family.model_validate({key: value for key, value in keys.items() if value is not None})
    except ValidationError as error:
        raise ModelError(f"Cannot use the vision config of {files.name}: {first_problem(error)}.") from error
    return config.with_default_options()


def _with_settings(config: VisionConfig, settings: EngineSettings) -> VisionConfig:
    options = settings.mm_processor_kwargs or {}
    for key in options.keys() - set(config.options):
        _log.warning(
            "--mm-processor-kwargs.%s has no effect: this model reads %s.", key, ", ".join(config.options)
        )
    try:
        return config.with_options(options)
    except ValidationError as error:
        raise SettingsError(f"Cannot use --mm-processor-kwargs: {first_problem(error)}.") from error


def _tokens(config: VisionConfig, files: TowerFiles, added_tokens: Mapping[str, int]) -> ImageTokens:
    """The family's usual tokens or, for one that the tokenizer lacks, the one that config.json names."""
    by_id = {str(token_id): text for text, token_id in added_tokens.items()}
    tokens = ImageTokens._make(
        usual if usual in added_tokens else by_id.get(str(files.config.get(key)), usual)
        for usual, key in zip(config.tokens, config.token_id_keys, strict=True)
    )
    if (marker := config.marker(tokens)) not in added_tokens:
        raise ModelError(f"The model's tokenizer lacks {marker}, which stands for an image.")
    return tokens


def _mmproj_name(name: str, names: Mapping[str, str]) -> str:
    """A name that matches no pattern is kept, and later rejected as unused."""
    for ours, pattern in names.items():
        if found := re.fullmatch(rf"{pattern}(?P<ending>\.\w+|)", name):
            return found.expand(ours) + found["ending"]
    return name
