"""SmolLM3: Llama, but every fourth layer has no RoPE."""

from dataclasses import replace
from typing import Any, Self

from pydantic import PositiveInt, model_validator

from livepath.checkpoint.gguf.architecture import Config
from livepath.layers import Attention, LayerInfo, Loader, TokenMixer
from livepath.models.base import Family
from livepath.models.llama import default_rope_theta
from livepath.models.llama_gguf import LlamaGguf
from livepath.models.mistral import WindowedConfig

_USUAL_INTERVAL = 4


def _rope_flags(layers: int, interval: int) -> list[int]:
    return [int(number % interval != 0) for number in range(1, layers + 1)]


class SmolLm3Config(WindowedConfig):
    max_position_embeddings: PositiveInt = 32768
    num_key_value_heads: PositiveInt | None = 4
    rope_theta: float = default_rope_theta(2e6)
    tie_word_embeddings: bool = True
    use_sliding_window: bool = False
    sliding_window: PositiveInt | None = None
    no_rope_layers: list[int] | None = None  # despite its name, 1 means that a layer has RoPE
    no_rope_layer_interval: PositiveInt = _USUAL_INTERVAL

    @model_validator(mode="after")
    def _check_rope_layers(self) -> Self:
        if len(self.rope_flags()) < self.num_hidden_layers:
            raise ValueError(f"no_rope_layers must have num_hidden_layers ({self.num_hidden_layers}) entries")
        return self

    def rope_flags(self) -> list[int]:
        return self.no_rope_layers or _rope_flags(self.num_hidden_layers, self.no_rope_layer_interval)

    def has_sliding_window(self, index: int) -> bool:
        lacks_rope = self.rope_flags()[index : index + 1] == [0]
        return self.use_sliding_window and self.sliding_window is not None and lacks_rope

    def with_defaults(self) -> dict[str, Any]:
        return super().with_defaults() | {"no_rope_layers": self.rope_flags()}

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        spec = replace(self.attention_spec(info.kind), has_rope=bool(self.rope_flags()[info.index]))
        return Attention(loader.at("self_attn"), spec, info)


class SmolLm3Gguf(LlamaGguf):
    def assumed_config(self, config: Config) -> dict[str, Any]:
        flags = _rope_flags(config["num_hidden_layers"], _USUAL_INTERVAL)
        return {"no_rope_layers": flags, "attention_bias": False, "mlp_bias": False}


FAMILIES = (
    Family(
        model_type="smollm3",
        config=SmolLm3Config,
        architectures=("SmolLM3ForCausalLM",),
        gguf=(SmolLm3Gguf("smollm3"),),
        ties_embeddings=True,
    ),
)
