"""Llama 1 to 3, SmolLM, TinyLlama and Yi.

This is also the base of every other text family, which subclasses `LlamaConfig` and overrides the `load_*`
methods for the blocks that differ.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)
from torch import Tensor

from livepath.checkpoint import Wrapper
from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import GgufMetadata
from livepath.checkpoint.weights import StoredTensor
from livepath.graph import ForwardBatch
from livepath.layers import (
    Attention,
    AttentionSpec,
    ForwardContext,
    GatedMlp,
    LayerInfo,
    Loader,
    Mlp,
    RmsNorm,
    RopeParameters,
    RotaryEmbedding,
    TokenMixer,
)
from livepath.layers.lora import EmbeddingUpdate
from livepath.models.base import Family, Model, ModelConfig
from livepath.ops import AttentionMetadata, Caches, CacheShape, Ops

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"


@dataclass(frozen=True)
class Scales:
    """Constant multipliers of the attention scores, the embeddings, each block's output and the logits."""

    attention: float
    embedding: float = 1.0
    residual: float = 1.0
    logits: float = 1.0


class DualChunkAttention(BaseModel):
    """Qwen's method for very long contexts. It is not supported, but equals plain attention in one chunk."""

    chunk_size: PositiveInt
    local_size: NonNegativeInt
    original_max_position_embeddings: NonNegativeInt = 0  # past this, it also rescales the scores

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.local_size >= self.chunk_size:
            raise ValueError("local_size must be less than chunk_size")
        return self

    def plain_length(self) -> int:
        first_chunk = self.chunk_size - self.local_size
        return min(first_chunk, self.original_max_position_embeddings or first_chunk)


def default_rope_theta(default: float) -> Any:
    """People add rope_scaling to a config that keeps its base under rope_parameters, so that is read too."""
    return Field(
        default, gt=1, validation_alias=AliasChoices("rope_theta", AliasPath("rope_parameters", "rope_theta"))
    )


class LlamaConfig(ModelConfig):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt = Field(le=10_000)
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    hidden_act: Literal["silu", "swish"] = "silu"
    rms_norm_eps: NonNegativeFloat = 1e-6
    rope_theta: float = default_rope_theta(10000.0)
    rope: RopeParameters = Field(
        default_factory=RopeParameters, validation_alias=AliasChoices("rope_scaling", "rope_parameters")
    )
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    dual_chunk_attention_config: DualChunkAttention | None = Field(None, exclude=True)
    # Any other value would change the answers in a way that is not supported.
    is_causal: Literal[True] = True
    use_bidirectional_attention: Literal[False] = False
    attn_logit_softcapping: None = None
    llama_4_scaling: None = None
    partial_rotary_factor: float = Field(1.0, gt=0, le=1)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.resolved_layer_types()) != self.num_hidden_layers:
            raise ValueError(f"layer_types must have num_hidden_layers ({self.num_hidden_layers}) entries")
        rotary_dim = self.rotary_dim()
        if any(self.num_attention_heads % self.shape_of(kind).kv_heads for kind in (FULL, SLIDING)):
            raise ValueError("num_attention_heads must be a multiple of num_key_value_heads")
        if rotary_dim % 2 or rotary_dim == 0:
            raise ValueError(f"the head size that RoPE rotates must be even and positive, not {rotary_dim}")
        if self._rotated_share() != 1 and not self.supports_partial_rope():
            raise ValueError("a partial_rotary_factor other than 1 is not supported for this family")
        for name in ("divisors", "short_factor", "long_factor"):
            if (values := getattr(self.rope, name)) and len(values) != rotary_dim // 2:
                raise ValueError(f"RoPE needs {rotary_dim // 2} {name}, not {len(values)}")
        return self

    @model_validator(mode="after")
    def _infer_rope_factor(self) -> Self:
        rope = self.rope
        if rope.rope_type in ("yarn", "longrope") and "factor" not in rope.model_fields_set:
            rope.factor = self.max_position_embeddings / (
                rope.original_max_position_embeddings or self.max_position_embeddings
            )
        return self

    def resolved_layer_types(self) -> list[str]:
        """Returns each layer's type, as in transformers' `layer_types`: FULL, SLIDING or LINEAR."""
        return [FULL] * self.num_hidden_layers

    def cache_shape(self) -> CacheShape:
        heads = self.num_attention_heads
        layers = max(
            1, sum(kind != LINEAR for kind in self.resolved_layer_types())
        )  # a block cannot be empty
        return CacheShape(
            layers, self.num_key_value_heads or heads, self.head_dim or self.hidden_size // heads
        )

    def shape_of(self, kind: str) -> CacheShape:
        """Returns a shape that has the KV heads and the head size of one type of layer."""
        return self.cache_shape()

    def cache_indices(self) -> list[int]:
        """Returns each layer's place among the caches or the states of its type."""
        counters: defaultdict[str, Iterator[int]] = defaultdict(count)
        return [next(counters[kind]) for kind in self.resolved_layer_types()]

    def rotary_dim(self) -> int:
        return int(self.cache_shape().head_dim * self._rotated_share())

    def _rotated_share(self) -> float:
        if self.rope.rope_type == "proportional":  # it pairs dimensions across the whole head
            return 1
        return self.rope.partial_rotary_factor or self.partial_rotary_factor

    def fit_to(self, context: int) -> None:
        """LongRoPE's divisors are chosen once, as in vLLM and llama.cpp, so cached prefixes stay valid."""
        trained = self.rope.original_max_position_embeddings or self.max_position_embeddings
        self.rope.uses_long_factor = context > trained

    def supports_partial_rope(self) -> bool:
        """Says whether the family reads `partial_rotary_factor`."""
        return False

    def context_length(self) -> int:
        chunks, scaled = self.dual_chunk_attention_config, self.scaled_context()
        return min(scaled, chunks.plain_length()) if chunks else scaled

    def context_note(self) -> str | None:
        if self.context_length() == self.scaled_context():
            return None
        return "Longer sequences need the model's dual_chunk_attention_config, which is not supported."

    def scaled_context(self) -> int:
        """Returns the context length after RoPE scaling."""
        rope, stated = self.rope, self.max_position_embeddings
        if rope.rope_type == "yarn":  # people add it to a config and leave the stated limit as it was
            return max(stated, int((rope.original_max_position_embeddings or 0) * rope.factor))
        return int(stated * (rope.factor if rope.rope_type == "linear" else 1))

    def with_defaults(self) -> dict[str, Any]:
        shape = self.cache_shape()
        stated = self.context_length() if self.context_note() else self.max_position_embeddings
        return self.model_dump(exclude={"rope", "rope_theta"}) | {
            "max_position_embeddings": stated,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_dim,
            "layer_types": self.resolved_layer_types(),
            "mrope_section": self.rope.mrope_section,
            "rope_parameters": self.rope.with_defaults(
                self.rope_theta, self.rotary_dim(), self.max_position_embeddings
            ),
        }

    def bidirectional_layer_types(self) -> tuple[str, ...]:
        """Returns the types of layer in which an image's tokens attend to each other both ways."""
        return ()

    def scales(self) -> Scales:
        return Scales(attention=self.cache_shape().head_dim ** -0.5)

    def attention_spec(self, kind: str) -> AttentionSpec:
        shape = self.shape_of(kind)
        return AttentionSpec(
            hidden=self.hidden_size,
            heads=self.num_attention_heads,
            kv_heads=shape.kv_heads,
            head_dim=shape.head_dim,
            scale=self.scales().attention,
            qkv_bias=self.attention_bias,
            output_bias=self.attention_bias,
            window=None,
        )

    def load_rotary(self, ops: Ops, kind: str) -> RotaryEmbedding:
        return RotaryEmbedding(
            ops, self.rope, self.rope_theta, self.rotary_dim(), self.max_position_embeddings
        )

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps)

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        return Attention(loader.at("self_attn"), self.attention_spec(info.kind), info)

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        return GatedMlp(loader, self.hidden_size, self.intermediate_size, self.mlp_bias)

    def load_layer(self, loader: Loader, info: LayerInfo) -> "Layer":
        return LlamaLayer(self, loader, info)

    def load(self, loader: Loader) -> Model:
        return Llama(self, loader)


class Layer(Protocol):
    input_layernorm: RmsNorm
    mixer: TokenMixer

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        """Adds the layer's output to the residual stream, in place."""


class LlamaLayer:
    def __init__(self, config: LlamaConfig, loader: Loader, info: LayerInfo) -> None:
        self.input_layernorm = config.load_norm(loader.at("input_layernorm"), config.hidden_size)
        self.mixer = config.load_mixer(loader, info)
        self._post_attention_layernorm = config.load_norm(
            loader.at("post_attention_layernorm"), config.hidden_size
        )
        self._mlp = config.load_mlp(loader.at("mlp"), info.index)
        self._scale = config.scales().residual

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        attended = self.mixer.forward(self.input_layernorm(residual), context)
        self.mixer.o_proj.add_to(residual, attended, self._scale)
        self._mlp.add_to(residual, self._post_attention_layernorm(residual), self._scale)


class Llama(Model):
    def __init__(self, config: LlamaConfig, loader: Loader) -> None:
        # Tied weights are saved under either name, or both.
        tables = ["model.embed_tokens", "lm_head"]
        if config.tie_word_embeddings:
            tables = [name for name in tables if loader.has(name)] or tables
        matrices = [loader.embedding(name, config.vocab_size, config.hidden_size) for name in tables]
        self.embedding, self.head = matrices[0], matrices[-1]
        self._embedding_updates: Sequence[EmbeddingUpdate] = ()
        if adapters := loader.adapters:
            self._embedding_updates = adapters.embedding_updates(config.vocab_size, config.hidden_size)
            self.head = adapters.applied_to_head(self.head, config.vocab_size, config.hidden_size)
        self._layers = [
            config.load_layer(loader.at(f"model.layers.{info.index}"), info)
            for info in layer_infos(config, loader.ops)
        ]
        self._scales = config.scales()
        self._norm = config.load_norm(loader.at("model.norm"), config.hidden_size)
        self._ops, self.width = loader.ops, config.hidden_size
        self._taps: Sequence[int] = ()
        # Once this layer has cached a prompt's keys and values, only the rows that give logits need go on.
        self._last_writer = None if adapters else _last_cache_writer(self._layers)

    def tap(self, layers: Sequence[int]) -> None:
        """Makes `forward` append the residual stream after these layers to each hidden state, for DSpark.

        Layer -1 is the embedding.
        """
        self._taps = layers

    def forward(self, batch: ForwardBatch, caches: Caches) -> Tensor:
        residual = self._embed(batch)
        context = ForwardContext(
            batch, caches, self._image_attention(batch), self._layer_inputs(batch, residual)
        )
        output = self._ops.empty(residual.shape[0], self.width * (1 + len(self._taps)))
        skips_rows = batch.may_skip_rows and sum(map(len, batch.needed_runs())) < len(residual)
        self._copy_tap(-1, residual, output)
        for index, layer in enumerate(self._layers):
            if skips_rows and index == self._last_writer:
                self._finish_needed_rows(self._layers[index:], residual, context, output)
                return output
            layer.forward(residual, context)
            self._add_deepstack(index, batch, residual)
            self._copy_tap(index, residual, output)
        self._norm(residual, output[:, : self.width])
        return output

    def _embed(self, batch: ForwardBatch) -> Tensor:
        residual = self.embedding.embed(batch.token_ids, self._scales.embedding)
        for update in self._embedding_updates:
            update.add_to(residual, batch.token_ids, self._scales.embedding)
        # A multimodal encoder's output replaces the embeddings of its placeholder tokens.
        for first, given in batch.embeddings.items():
            self._ops.copy(given[:, None, : self.width], residual[first : first + len(given), None])
        return residual

    def _add_deepstack(self, layer: int, batch: ForwardBatch, residual: Tensor) -> None:
        """After its embeddings, Qwen3-VL's tower gives features to add after each of the first layers."""
        for first, given in batch.embeddings.items():
            if (features := given[:, (layer + 1) * self.width : (layer + 2) * self.width]).numel():
                self._ops.add(residual[first : first + len(given)], features)

    def _image_attention(self, batch: ForwardBatch) -> dict[str, AttentionMetadata]:
        return {}

    def _layer_inputs(self, batch: ForwardBatch, embedded: Tensor) -> Tensor | None:
        return None

    def _finish_needed_rows(
        self, layers: Sequence[Layer], residual: Tensor, context: ForwardContext, output: Tensor
    ) -> None:
        """Caches every row in the first of `layers`, and then runs them all on the needed rows alone."""
        assert isinstance(layers[0].mixer, Attention)
        layers[0].mixer.store_kv(layers[0].input_layernorm(residual), context)
        runs = [run for run in context.batch.needed_runs() if run]
        if rows := [row for run in runs for row in run]:
            residual, context = self._ops.take_rows(residual, rows), context.narrowed(self._ops, rows)
            for layer in layers:
                layer.forward(residual, context)
            for run, own in zip(runs, residual.split(list(map(len, runs))), strict=True):
                self._norm(own, output[run.start : run.stop, : self.width])

    def _copy_tap(self, layer: int, residual: Tensor, output: Tensor) -> None:
        for column, tapped in enumerate(self._taps, start=1):
            if tapped == layer:
                self._ops.copy(
                    residual[:, None], output[:, None, column * self.width : (column + 1) * self.width]
                )

    def final_hidden(self, hidden: Tensor) -> Tensor:
        return hidden[:, : self.width]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(self.final_hidden(hidden), self._scales.logits)


def _last_cache_writer(layers: Sequence[Layer]) -> int | None:
    """Finds the last layer that keeps anything of a token, if that is plain attention."""
    for index, layer in reversed(list(enumerate(layers))):
        if not isinstance(layer.mixer, Attention):
            break
        if layer.mixer.writes_cache:
            return index
    return None


def layer_infos(config: LlamaConfig, ops: Ops) -> Iterator[LayerInfo]:
    kinds = config.resolved_layer_types()
    rotaries = {kind: config.load_rotary(ops, kind) for kind in set(kinds)}
    for index, (kind, cache_index) in enumerate(zip(kinds, config.cache_indices(), strict=True)):
        yield LayerInfo(index, kind, cache_index, rotaries[kind])


class LlamaGguf(GgufArchitecture):
    """llama.cpp's `llama`, which reorders the rows of the query and key projections."""

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        return super().read_config(file) | {"mlp_bias": file.has_tensor(".ffn_up.bias")}

    def assumed_config(self, config: Config) -> dict[str, Any]:
        return {}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _permute_qk_rows(tensors, (-1, config["head_dim"] // 2, 2))

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        return _permute_qk_rows(tensors, (-1, 2, config["head_dim"] // 2))


def _permute_qk_rows(tensors: Tensors, axes: tuple[int, ...]) -> NamedTensors:
    """Reorders rows for RoPE, whose pairs are adjacent in GGUF and half a head apart in transformers."""
    for name, stored in tensors.items():
        is_rotated = ".q_proj." in name or ".k_proj." in name
        yield (
            name,
            replace(stored, read=partial(_transposed, stored, axes), locate=None) if is_rotated else stored,
        )


def _transposed(stored: StoredTensor, axes: tuple[int, ...]) -> Weight:
    order: NDArray[np.intp] = np.arange(stored.shape[0]).reshape(axes).swapaxes(1, 2).flatten()
    rows = stored.read()
    return rows[order] if len(stored.shape) > 1 else as_floats(rows, torch.float32)[:, order]


# SmolVLM2's configs leave out the keys that have transformers' defaults.
_DEFAULTS = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}

FAMILIES = (
    Family(
        model_type="llama",
        config=LlamaConfig,
        architectures=("LlamaForCausalLM", "LLaMAForCausalLM"),
        gguf=(LlamaGguf("llama"),),
        wrappers=tuple(
            Wrapper(name, ("vision_model", "connector"), defaults=_DEFAULTS)
            for name in ("idefics3", "smolvlm")
        ),
    ),
)
