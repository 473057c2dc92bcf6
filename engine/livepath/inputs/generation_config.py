"""Defaults for requests, from `generation_config.json`. A key that changes answers is honoured or refused."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livepath.checkpoint import Checkpoint
from livepath.checkpoint.files import read_object
from livepath.checkpoint.overrides import did_you_mean
from livepath.config import EngineSettings
from livepath.errors import ModelError, RequestError, SettingsError
from livepath.sampling.params import SamplingParams

# These have the same name and meaning in a request.
_SAMPLING_KEYS = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
)
_OTHER_KEYS = (
    "do_sample",
    "max_new_tokens",
    "min_new_tokens",
    "eos_token_id",
    "stop_strings",
    "suppress_tokens",
)
_WITHOUT_EFFECT = ("bos_token_id", "pad_token_id", "use_cache", "transformers_version", "_from_model_config")
# Options of transformers that we lack, each with the value that turns it off. Null does too.
_UNSUPPORTED: dict[str, object] = {
    "num_beams": 1,
    "penalty_alpha": 0,
    "dola_layers": [],
    "guidance_scale": 1,
    "typical_p": 1,
    "top_h": None,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": [],
    "bad_words_ids": [],
    "force_words_ids": [],
    "sequence_bias": [],
    "begin_suppress_tokens": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "token_healing": False,
    "watermarking_config": None,
}
_BANNED = -100.0  # the lowest logit bias


@dataclass(frozen=True)
class GenerationDefaults:
    sampling: dict[str, Any]  # arguments of SamplingParams
    end_ids: list[object]  # beyond the model's own
    longest_output: int | None  # caps every answer
    default_output: int | None  # caps an answer whose request sets no limit


def generation_defaults(checkpoint: Checkpoint, settings: EngineSettings) -> GenerationDefaults:
    overrides = settings.override_generation_config or {}
    _refuse_unknown(overrides)
    folder = _from_folder(settings)
    chosen = _layered(folder, overrides)
    try:
        _sampling(chosen)
    except RequestError as error:
        raise SettingsError(f"Cannot use --generation-config or its override: {error}") from error

    own = checkpoint.generation_config if settings.generation_config == "auto" else {}
    if checkpoint.config.get("model_type") == "whisper":  # its own decoding rules read the other keys
        own = {key: own.get(key) for key in _SAMPLING_KEYS}
    config = _layered(own | folder, overrides)
    try:
        sampling = _sampling(config)
    except RequestError as error:
        where = f"{checkpoint.generation_config_name} of {checkpoint.name}"
        raise ModelError(f"Cannot use the {where}: {error}") from error
    ends = chosen.get("eos_token_id")
    return GenerationDefaults(
        sampling,
        ends if isinstance(ends, list) else [ends],
        chosen.get("max_new_tokens"),
        config.get("max_new_tokens"),
    )


def _refuse_unknown(overrides: Mapping[str, Any]) -> None:
    honoured = (*_SAMPLING_KEYS, *_OTHER_KEYS)
    for key in overrides:
        if key not in (*honoured, *_WITHOUT_EFFECT, *_UNSUPPORTED):
            raise SettingsError(
                f"--override-generation-config has the unknown key {key!r:.80}.{did_you_mean(key, honoured)} "
                f"It takes {', '.join(honoured)}."
            )


def _from_folder(settings: EngineSettings) -> dict[str, Any]:
    if settings.generation_config in ("auto", "vllm"):
        return {}
    path = Path(str(settings.generation_config)).expanduser()
    path = path if path.is_file() else path / "generation_config.json"
    if not path.is_file():
        raise SettingsError(f"--generation-config must be auto, vllm or a folder, and there is no {path}.")
    return read_object(path)


def _layered(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Whoever overrides the temperature wants sampling, even if the config below turns it off."""
    samples = {"do_sample": True} if overrides.get("temperature") is not None else {}
    return {**config, **samples, **overrides}


def _sampling(config: Mapping[str, Any]) -> dict[str, Any]:
    """The checked arguments of SamplingParams that a config stands for."""
    for key, off in _UNSUPPORTED.items():
        if config.get(key) not in (None, off) and not _is_idle(key, config):
            raise RequestError(
                f"{key} is not supported, and is {config[key]!r:.40}. "
                f"To do without it, give --override-generation-config '{json.dumps({key: None})}'.",
                key,
            )
    sampling = {key: config[key] for key in _SAMPLING_KEYS if config.get(key) is not None}
    if not isinstance(config.get("do_sample"), bool | None):
        raise RequestError(f"do_sample must be true or false; got {config['do_sample']!r:.40}", "do_sample")
    if config.get("do_sample") is False:
        sampling["temperature"] = 0.0
    if config.get("stop_strings"):
        sampling["stop"] = config["stop_strings"]
    if suppressed := config.get("suppress_tokens"):
        if not isinstance(suppressed, list) or not all(isinstance(token, int) for token in suppressed):
            raise RequestError("suppress_tokens must be a list of token ids", "suppress_tokens")
        sampling["logit_bias"] = dict.fromkeys(suppressed, _BANNED)
    SamplingParams(**sampling, max_tokens=config.get("max_new_tokens"))
    if (least := config.get("min_new_tokens")) is not None:
        if type(least) is not int or not 0 <= least < 2**31:
            raise RequestError(f"min_new_tokens must be an integer of at least 0; got {least!r:.40}")
        sampling["min_tokens"] = least
    return sampling


def _is_idle(key: str, config: Mapping[str, Any]) -> bool:
    """Whether an option that is set would change nothing in transformers either."""
    if key == "min_length":  # it counts the prompt, which has at least one token
        return bool(config[key] == 1)
    return key == "penalty_alpha" and config.get("do_sample") is True  # contrastive search is greedy
