"""The decoders of Qwen3-VL, dense and MoE: Qwen3 with M-RoPE. Their tower is in `vision/qwen3_vl.py`."""

import re
from typing import Any

from livepath.checkpoint import Wrapper
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata, mrope_metadata
from livepath.checkpoint.layouts import cut_rows
from livepath.checkpoint.stacks import transposed_stack
from livepath.checkpoint.wrappers import text_name
from livepath.models.base import Family
from livepath.models.llama import default_rope_theta
from livepath.models.qwen import Qwen3Config, Qwen3MoeConfig, Qwen3MoeGguf

_STACK = re.compile(r"(.+\.experts\.)stacked_(gate_up|down)_proj")


class Qwen3VlConfig(Qwen3Config):
    rope_theta: float = default_rope_theta(5e5)


class Qwen3VlMoeConfig(Qwen3MoeConfig):
    rope_theta: float = default_rope_theta(5e5)
    norm_topk_prob: bool = True


class Qwen3VlGguf(GgufArchitecture):
    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        return config | {"rope_parameters": config["rope_parameters"] | file.mrope()}

    def metadata(self, config: Config) -> dict[str, Any]:
        return super().metadata(config) | mrope_metadata(config["mrope_section"], config["head_dim"])


class Qwen3VlMoeGguf(Qwen3VlGguf, Qwen3MoeGguf):
    pass


def _tensor_name(label: str) -> str:
    """Keeps the experts' stacks whole, until `_unstacked` has seen which way round they are."""
    return re.sub(r"\.experts\.((?:gate_up|down)_proj)$", r".experts.stacked_\1", text_name(label))


def _unstacked(tensors: Tensors, config: Config) -> NamedTensors:
    """The published files have `[expert, input, output]`, and transformers can save the transpose."""
    for name, stored in tensors.items():
        if not (found := _STACK.fullmatch(name)) or len(stored.shape) != 3:
            yield name, stored
            continue
        prefix, down = found[1], tensors.get(f"{found[1]}stacked_down_proj", stored)
        if down.shape[-1] == config["hidden_size"]:
            stored = transposed_stack(stored)
        if found[2] == "down":
            yield f"{prefix}down_proj.weight", stored
        else:
            names = (f"{prefix}{part}_proj.weight" for part in ("gate", "up"))
            yield from cut_rows(stored, dict.fromkeys(names, stored.shape[1] // 2))


FAMILIES = (
    Family(
        model_type="qwen3_vl_text",
        config=Qwen3VlConfig,
        gguf=(Qwen3VlGguf("qwen3vl"),),
        wrappers=(Wrapper("qwen3_vl", ("visual",)),),
    ),
    Family(
        model_type="qwen3_vl_moe_text",
        config=Qwen3VlMoeConfig,
        gguf=(Qwen3VlMoeGguf("qwen3vlmoe"),),
        wrappers=(Wrapper("qwen3_vl_moe", ("visual",)),),
        tensor_name=_tensor_name,
        rearranged=_unstacked,
    ),
)
