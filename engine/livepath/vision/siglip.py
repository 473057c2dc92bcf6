"""SigLIP, the tower of SmolVLM and Gemma 3. It reads square views of one size."""

from typing import Self

from pydantic import PositiveInt, model_validator
from torch import Tensor

from livepath.checkpoint.weights import StoredTensor
from livepath.layers import EncoderAttention, LayerNorm, Loader
from livepath.vision.base import Pixels
from livepath.vision.patches import on_device, patch_kernel, patch_places, patch_values
from livepath.vision.transformer import TransformerConfig, TransformerLayer

_PREFIX = "(?:vision_tower|vision_model)."
_LAYER_NAMES = {
    "ln1": "layer_norm1",
    "ln2": "layer_norm2",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")},
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
}
SIGLIP_NAMES = {
    "v.patch_embd": _PREFIX + "embeddings.patch_embedding",
    "v.position_embd": _PREFIX + "embeddings.position_embedding",
    "v.post_ln": _PREFIX + "post_layernorm",
    **{rf"v.blk.\1.{ours}": rf"{_PREFIX}encoder.layers.(\d+).{own}" for ours, own in _LAYER_NAMES.items()},
}


class SiglipConfig(TransformerConfig):
    image_size: PositiveInt = 224

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        side = self.image_size // self.patch_size
        if not (side and self.merge_size) or side % self.merge_size:
            raise ValueError("the patches along image_size must make a whole number of tokens")
        return self

    def rearranged(self, tensors: dict[str, StoredTensor], is_gguf: bool) -> dict[str, StoredTensor]:
        """In older mmproj files, the MLP's two layers have each other's names."""
        down = tensors.get("v.blk.0.ffn_down.weight")
        if down is None or down.shape[0] == self.hidden_size:
            return tensors
        swapped = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
        return {
            ".".join(swapped.get(part, part) for part in name.split(".")): stored
            for name, stored in tensors.items()
        }


class Siglip:
    def __init__(self, config: SiglipConfig, loader: Loader) -> None:
        self._config, self._ops = config, loader.ops
        width, side = config.hidden_size, config.image_size // config.patch_size
        self._embedding = loader.ops.linear(
            [patch_kernel(loader, "patch_embd.weight", width, config.patch_size)],
            loader.floats("patch_embd.bias", width),
        )
        table = loader.floats("position_embd.weight", side * side, width).numpy().reshape(side, side, width)
        rows, columns = patch_places(side, side, config.merge_size)
        self._positions = on_device(loader.ops, table[rows, columns])
        self._layers = [
            TransformerLayer(config, loader.at(f"blk.{index}")) for index in range(config.num_hidden_layers)
        ]
        self._norm = LayerNorm(loader.at("post_ln"), width, config.layer_norm_eps)
        self._attention = EncoderAttention(loader.ops, config.num_attention_heads, config.head_size, side**2)

    def __call__(self, pixels: Pixels) -> Tensor:
        """Returns a row for each patch. Pixels past the last whole one go unread, as in SmolVLM's 2.2B."""
        config = self._config
        side = config.image_size - config.image_size % config.patch_size
        patches = patch_values(pixels[:side, :side], config, config.patch_size, config.merge_size)
        residual = self._embedding(on_device(self._ops, patches))
        self._ops.add(residual, self._positions)
        for layer in self._layers:
            layer.forward(residual, self._attention)
        return self._norm(residual)
