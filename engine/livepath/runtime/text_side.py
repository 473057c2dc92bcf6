"""The parts of a checkpoint that deal with text. They load, or fail, before the weights do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livepath.checkpoint import Checkpoint, open_tokenizer, read_text
from livepath.checkpoint.files import read_object
from livepath.config import EngineSettings
from livepath.errors import ModelError, RequestError, SettingsError
from livepath.sampling.params import SamplingParams
from livepath.text import ChatTemplate, Sandbox, Tokenizer

_SAMPLING_DEFAULTS = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
)


@dataclass(frozen=True)
class TextSide:
    tokenizer: Tokenizer
    special_tokens: dict[str, str]
    template: ChatTemplate | None
    sandbox: Sandbox
    end_ids: frozenset[int]
    sampling_defaults: dict[str, Any]
    longest_output: int | None


def load_text_side(checkpoint: Checkpoint, settings: EngineSettings, vocab_size: int) -> TextSide:
    other = settings.tokenizer
    files = checkpoint.tokenizer_files() if other is None else open_tokenizer(str(other))
    tokenizer = Tokenizer(files)
    source = files.chat_template
    if settings.chat_template is not None:
        given = str(settings.chat_template)
        source = given if "{{" in given or "{%" in given else read_text(Path(given))
    sandbox = Sandbox()
    chosen = _chosen_generation_config(settings)
    listed = chosen.get("eos_token_id")
    ends = [
        *checkpoint.end_token_ids(),
        tokenizer.eos_token_id,
        *(listed if isinstance(listed, list) else [listed]),
    ]
    return TextSide(
        tokenizer,
        files.special_tokens,
        None if source is None else ChatTemplate(source, files.special_tokens, settings, sandbox),
        sandbox,
        frozenset(token for token in ends if isinstance(token, int) and 0 <= token < vocab_size),
        _sampling_defaults(checkpoint, settings, chosen),
        chosen.get("max_new_tokens"),
    )


def _chosen_generation_config(settings: EngineSettings) -> dict[str, Any]:
    """What the settings add to the model's own, or put in its place."""
    chosen: dict[str, Any] = {}
    if settings.generation_config not in ("auto", "vllm"):
        path = Path(str(settings.generation_config)).expanduser()
        path = path if path.is_file() else path / "generation_config.json"
        if not path.is_file():
            raise SettingsError(
                f"--generation-config must be auto, vllm or a folder, and there is no {path}."
            )
        chosen = read_object(path)
    chosen |= settings.override_generation_config or {}
    try:
        SamplingParams(**_defaults_in(chosen), max_tokens=chosen.get("max_new_tokens"))
    except RequestError as error:
        raise SettingsError(f"Cannot use --generation-config or its override: {error}") from error
    return chosen


def _sampling_defaults(
    checkpoint: Checkpoint, settings: EngineSettings, chosen: dict[str, Any]
) -> dict[str, Any]:
    own = checkpoint.generation_config if settings.generation_config == "auto" else {}
    defaults = _defaults_in(own | chosen)
    try:
        SamplingParams(**defaults)
    except RequestError as error:
        where = f"{checkpoint.generation_config_name} of {checkpoint.name}"
        raise ModelError(f"Cannot use the {where}: {error}") from error
    return defaults


def _defaults_in(config: dict[str, Any]) -> dict[str, Any]:
    return {name: config[name] for name in _SAMPLING_DEFAULTS if config.get(name) is not None}
