"""A DSpark draft's config, from its native format or that of the speculators library."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from livepath.layers import AttentionSpec
from livepath.models.qwen import Qwen3Config

_NATIVE_ARCHITECTURES = ("Qwen3DSparkModel", "Qwen3OmniDSparkModel", "DSparkDraftModel")


def is_dspark(config: dict[str, Any]) -> bool:
    listed = config.get("architectures")
    is_native = isinstance(listed, list) and any(name in _NATIVE_ARCHITECTURES for name in listed)
    return is_native or config.get("speculators_model_type") == "dspark"


def flattened(config: dict[str, Any]) -> dict[str, Any]:
    """The native format, with nothing nested."""
    layer, *overrides = (
        {key: value for key, value in part.items() if value is not None} if isinstance(part, dict) else {}
        for part in map(config.get, ("transformer_layer_config", "eagle_config", "dflash_config"))
    )
    flat = layer | config | overrides[0] | overrides[1]
    if isinstance(bonus := flat.get("dspark_bonus_anchor"), bool):
        flat.setdefault("sample_from_anchor", not bonus)
    if "speculators_model_type" in config:
        flat.setdefault("sample_from_anchor", False)
        # These count the embedding as a layer.
        if isinstance(layers := flat.get("aux_hidden_state_layer_ids"), list):
            flat["target_layer_ids"] = [each - 1 if isinstance(each, int) else each for each in layers]
    return flat


class DsparkConfig(Qwen3Config):
    target_layer_ids: list[int] = Field(min_length=1)
    target_hidden_size: PositiveInt | None = None
    mask_token_id: NonNegativeInt
    draft_vocab_size: PositiveInt | None = None
    block_size: PositiveInt | None = None
    dspark_block_size: PositiveInt | None = None
    sample_from_anchor: bool = True
    markov_rank: NonNegativeInt = 256
    markov_head_type: Literal["vanilla"] = "vanilla"
    dspark_draft_topk: PositiveInt | None = None
    sliding_window_non_causal: bool = False

    def attention_spec(self, kind: str) -> AttentionSpec:
        """A window here is counted back from the anchor, and does not include it."""
        spec = super().attention_spec(kind)
        return replace(spec, window=spec.window and spec.window + 1)
