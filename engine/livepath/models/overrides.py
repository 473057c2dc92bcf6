"""Rejects keys of `--hf-overrides` that the family does not read, which would otherwise be ignored."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel

from livepath.checkpoint.overrides import did_you_mean, flattened
from livepath.errors import SettingsError
from livepath.layers import RopeParameters

_READ_ELSEWHERE = {"model_type", "architectures", "eos_token_id", "quantization_config", "n_predict"}
_READ_ELSEWHERE |= {"classifier_from_token", "num_labels", "id2label"}
# These concern training, or the vision tower, which reads its config as it is stored.
_WITHOUT_EFFECT = {"bos_token_id", "pad_token_id", "use_cache", "attention_dropout", "vision_config"}
_WITHOUT_EFFECT |= {"is_original_qwen3_reranker", "is_matryoshka", "matryoshka_dimensions"}  # for vLLM
_ROPE_WITHOUT_EFFECT = {"mrope_interleaved", "interleaved"}
_LAYER_KINDS = ("full_attention", "sliding_attention")


def reject_unknown_overrides(
    schema: type[BaseModel], config: Mapping[str, Any], overrides: Mapping[str, Any]
) -> None:
    changes = flattened(overrides)
    # Restating what the config says already changes nothing.
    changed = [key for key, value in changes.items() if key not in config or config[key] != value]
    _refuse(changed, {*_keys_of(schema), *_READ_ELSEWHERE, *_WITHOUT_EFFECT}, "")
    for name in ("rope_scaling", "rope_parameters"):
        if name in changed and isinstance(rope := changes[name], Mapping):
            by_kind = [rope[kind] for kind in _LAYER_KINDS if isinstance(rope.get(kind), Mapping)]
            for each in by_kind or [rope]:
                _refuse(list(each), {*_keys_of(RopeParameters), *_ROPE_WITHOUT_EFFECT}, f"{name}.")


def _refuse(keys: list[str], known: set[str], prefix: str) -> None:
    for key in keys:
        if key not in known:
            raise SettingsError(
                f"--hf-overrides has the key {prefix}{key!s:.80}, which this model does not read."
                + did_you_mean(key, known)
            )


def _keys_of(schema: type[BaseModel]) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        alias = field.validation_alias or name
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            yield str(choice.path[0] if isinstance(choice, AliasPath) else choice)
