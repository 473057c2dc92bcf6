"""The `adapter_config.json` that peft saves with a LoRA adapter."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from livepath.errors import ModelError

Value = TypeVar("Value")

# These say how it was trained, or which tensors its file holds. Any other key that is set is refused,
# because peft's variants of LoRA, such as aLoRA and layer replication, each arrive as a new key.
_WITHOUT_EFFECT = {
    "auto_mapping",
    "bias",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",  # peft turns it off for linear layers
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_bias",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "runtime_config",
    "target_modules",
    "task_type",
}


class LoraConfig(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    peft_type: Literal["LORA"]
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    use_dora: bool = False
    ensure_weight_tying: bool = False
    rank_pattern: dict[re.Pattern[str], PositiveInt] = {}
    alpha_pattern: dict[re.Pattern[str], float] = {}
    # PiSSA, OLoRA, LoftQ and the like also change the base model's weights, which the file does not hold.
    init_lora_weights: Literal[True, False, "gaussian", "eva", "orthogonal"] = True

    @classmethod
    def of(cls, name: str, keys: Mapping[str, Any]) -> Self:
        advice = "Merge the adapter with peft's merge_and_unload, and serve the result."
        try:
            config = cls.model_validate({key: value for key, value in keys.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            detail = f"{problem['loc'][0]}: {problem['msg']}"
            if problem["type"] != "missing":
                detail += f", not {problem['input']!r:.80}"
            raise ModelError(f"Cannot use the adapter_config.json of {name}: {detail}. {advice}") from error
        for key, value in keys.items():
            if value and key not in cls.model_fields and key not in _WITHOUT_EFFECT:
                raise ModelError(f"The adapter of {name} uses {key:.80}, which is not supported. {advice}")
        return config

    def rank(self, module: str) -> int:
        return _for_module(self.rank_pattern, module, self.r)

    def scale(self, module: str) -> float:
        rank, alpha = self.rank(module), _for_module(self.alpha_pattern, module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def _for_module(patterns: Mapping[re.Pattern[str], Value], module: str, default: Value) -> Value:
    """The value of the first pattern that matches the module's name, or all of it after some dot."""
    starts = [0, *(dot.end() for dot in re.finditer(r"\.", module))]
    for pattern, value in patterns.items():
        if any(pattern.fullmatch(module, start) for start in starts):
            return value
    return default
