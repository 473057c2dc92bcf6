"""Voxtral: a Llama whose audio tokens take their embeddings from Whisper's encoder."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, model_validator
from torch import Tensor

from livepath.audio import AudioSpec
from livepath.layers import Loader
from livepath.models.audio_encoder import AudioEncoder, EncoderConfig
from livepath.models.base import Family, Model, MultimodalModel
from livepath.models.decoder import Llama
from livepath.models.llama import LlamaConfig

# transformers' defaults for the `text_config`.
_TEXT_DEFAULTS = {
    "vocab_size": 131072,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 30,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e8,
}


class VoxtralConfig(LlamaConfig):
    audio_config: EncoderConfig = EncoderConfig()
    audio_token_id: NonNegativeInt
    projector_hidden_act: Literal["gelu"] = "gelu"
    text_model_type: Literal["llama"] = "llama"

    @model_validator(mode="before")
    @classmethod
    def _with_text_config(cls, keys: dict[str, Any]) -> dict[str, Any]:
        text = keys.get("text_config", {})
        if not isinstance(text, dict):
            raise ValueError("text_config must be an object")
        own = {key: value for key, value in text.items() if value is not None}
        outer = {key: value for key, value in keys.items() if key not in ("vocab_size", "hidden_size")}
        return _TEXT_DEFAULTS | own | outer | {"text_model_type": own.get("model_type", "llama")}

    @model_validator(mode="after")
    def _check_audio(self) -> Self:
        audio = self.audio_config
        if audio.max_source_positions * audio.hidden_size % audio.intermediate_size:
            raise ValueError("a window's states must divide into rows of audio_config.intermediate_size")
        if self.audio_token_id >= self.vocab_size:
            raise ValueError("audio_token_id is outside the vocabulary")
        return self

    def audio_spec(self) -> AudioSpec:
        audio = self.audio_config
        tokens = audio.max_source_positions * audio.hidden_size // audio.intermediate_size
        return AudioSpec(audio.num_mel_bins, 2 * audio.max_source_positions, tokens, self.audio_token_id)

    def load(self, loader: Loader) -> Model:
        return Voxtral(self, loader)


class Voxtral(Llama, MultimodalModel):
    def __init__(self, config: VoxtralConfig, loader: Loader) -> None:
        super().__init__(config, loader)
        towers = loader.at("model") if loader.has("model.audio_tower.conv1") else loader
        projector, width = towers.at("multi_modal_projector"), config.hidden_size
        self._row_width = config.audio_config.intermediate_size
        self._encoder = AudioEncoder(config.audio_config, towers.at("audio_tower"))
        self._linear_1 = projector.linear({"linear_1": width}, self._row_width)
        self._linear_2 = projector.linear({"linear_2": width}, width)

    def encode(self, features: NDArray[np.float32]) -> Tensor:
        projected = self._linear_1(self._encoder(features).view(-1, self._row_width))
        self._ops.gelu(projected)
        return self._linear_2(projected)


FAMILIES = (
    Family(model_type="voxtral", config=VoxtralConfig, architectures=("VoxtralForConditionalGeneration",)),
)
