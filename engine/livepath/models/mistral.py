"""Mistral: Llama with optional sliding-window attention. Qwen and Gemma build on `WindowedConfig` too."""

from dataclasses import replace
from typing import Literal

from pydantic import PositiveInt

from livepath.checkpoint import Wrapper
from livepath.layers import AttentionSpec
from livepath.models.base import Family
from livepath.models.llama import FULL, SLIDING, LlamaConfig
from livepath.models.llama_gguf import LlamaGguf
from livepath.ops import CacheLayout

# Mistral Small 3.1 and later, and Ministral 3, wrap their text models in this. Unless a config says
# otherwise, transformers ties a head that the files do not hold.
MISTRAL3 = Wrapper(
    "mistral3", ("vision_tower", "multi_modal_projector"), defaults={"tie_word_embeddings": True}
)


class WindowedConfig(LlamaConfig):
    sliding_window: PositiveInt | None = 4096
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    def has_sliding_window(self, index: int) -> bool:
        """Decides for a layer when the config does not list its `layer_types`."""
        return self.sliding_window is not None

    def resolved_layer_types(self) -> list[str]:
        implied = (
            SLIDING if self.has_sliding_window(index) else FULL for index in range(self.num_hidden_layers)
        )
        return [kind if self.sliding_window else FULL for kind in self.layer_types or implied]

    def cache_layout(self) -> CacheLayout:
        kinds = self.resolved_layer_types()
        caches = [kind for kind, _ in set(zip(kinds, self.cache_indices(), strict=True))]
        full, sliding = (replace(self.shape_of(kind), layers=caches.count(kind)) for kind in (FULL, SLIDING))
        return CacheLayout(full, sliding, self.sliding_window) if sliding.layers else CacheLayout(full)

    def attention_spec(self, kind: str) -> AttentionSpec:
        return replace(super().attention_spec(kind), window=self.sliding_window if kind == SLIDING else None)


class MistralConfig(WindowedConfig):
    max_position_embeddings: PositiveInt = 131072
    num_key_value_heads: PositiveInt | None = 8


FAMILIES = (
    Family(
        model_type="mistral",
        config=MistralConfig,
        architectures=("MistralForCausalLM",),
        gguf=(LlamaGguf("llama"),),
        wrappers=(MISTRAL3,),
    ),
)
