"""Gemma 4's text model: Gemma 3 with wider heads in its full layers.

The small models add per-layer embeddings, and their last layers reuse the caches of earlier ones. The mixture
of experts runs its experts beside each dense MLP.
"""

import re
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)
from torch import Tensor

from livepath.checkpoint import Wrapper
from livepath.checkpoint.gguf.architecture import Config, Tensors
from livepath.checkpoint.wrappers import text_name
from livepath.graph import ForwardBatch, GraphCapturer
from livepath.layers import (
    Attention,
    AttentionSpec,
    DiskEmbedding,
    ForwardContext,
    GatedMlp,
    LayerInfo,
    Loader,
    MixtureOfExperts,
    MoeSpec,
    RmsNorm,
    RopeParameters,
    TokenMixer,
)
from livepath.models.base import Family, Model, require_enough_experts
from livepath.models.decoder import Layer
from livepath.models.gemma import Gemma, Gemma3Config, GemmaLayer
from livepath.models.gemma4_gguf import Gemma4Gguf, shared_kv_prefixes
from livepath.models.llama import FULL, SLIDING, Scales
from livepath.ops import CacheShape, RouterSpec

_HALF_POWER = 0.5**0.5  # the two parts of a per-layer input are summed, and then multiplied by this


class LayerOverrides(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    head_dim: PositiveInt | None = None
    num_key_value_heads: PositiveInt | None = None


class Gemma4Config(Gemma3Config):
    vocab_size: PositiveInt = 262144
    num_hidden_layers: PositiveInt = Field(30, le=10_000)
    sliding_window: PositiveInt | None = 512
    rope: RopeParameters = Field(
        default_factory=lambda: RopeParameters(rope_type="proportional", partial_rotary_factor=0.25),
        validation_alias=AliasChoices(AliasPath("rope_parameters", FULL), "rope_scaling"),
    )
    use_bidirectional_attention: Literal["vision", False] | None = None  # type: ignore[assignment]
    pad_token_id: NonNegativeInt = 0
    # The heads of the full layers, which newer configs state for each layer instead.
    global_head_dim: PositiveInt = 512
    num_global_key_value_heads: PositiveInt | None = None
    per_layer_config: dict[int, LayerOverrides] | None = Field(None, exclude=True)
    attention_k_eq_v: bool = False
    num_kv_shared_layers: NonNegativeInt = 0
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: NonNegativeInt | None = 256
    vocab_size_per_layer_input: NonNegativeInt = 262144
    enable_moe_block: bool = False
    num_experts: PositiveInt | None = None
    num_experts_per_tok: PositiveInt | None = Field(
        None, validation_alias=AliasChoices("top_k_experts", "num_experts_per_tok")
    )
    moe_intermediate_size: PositiveInt | None = Field(
        None, validation_alias=AliasChoices("moe_intermediate_size", "expert_intermediate_size")
    )

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        kinds = self.resolved_layer_types()
        if set(kinds[: max(self.first_sharing_layer(), 0)]) != set(kinds):
            raise ValueError("num_kv_shared_layers must leave a layer of each type with a cache of its own")
        if self.per_layer_config is not None:
            stated = {
                (kind, self.per_layer_config.get(index, LayerOverrides())) for index, kind in enumerate(kinds)
            }
            if not stated <= {(SLIDING, LayerOverrides()), (FULL, self._full_layers())}:
                raise ValueError("per_layer_config may change only the full layers, and all of them alike")
        if self.hidden_size_per_layer_input and self.vocab_size_per_layer_input < self.vocab_size:
            raise ValueError("vocab_size_per_layer_input must be at least vocab_size")
        if moe := self.moe():
            require_enough_experts(moe.top_k, moe.experts, "num_experts")
        return self

    def resolved_layer_types(self) -> list[str]:
        return [*super().resolved_layer_types()[:-1], FULL]  # whatever the config says, as in transformers

    def first_sharing_layer(self) -> int:
        return self.num_hidden_layers - self.num_kv_shared_layers

    def moe(self) -> MoeSpec | None:
        if not self.enable_moe_block:
            return None
        if not (self.moe_intermediate_size and self.num_experts and self.num_experts_per_tok):
            raise ValueError("enable_moe_block needs moe_intermediate_size, num_experts and top_k_experts")
        return MoeSpec(
            self.hidden_size,
            self.moe_intermediate_size,
            self.num_experts,
            self.num_experts_per_tok,
            "gelu_tanh",
        )

    def _full_layers(self) -> LayerOverrides:
        if self.per_layer_config is not None:
            return self.per_layer_config.get(self.num_hidden_layers - 1, LayerOverrides())
        heads = self.num_global_key_value_heads if self.attention_k_eq_v else None
        return LayerOverrides(head_dim=self.global_head_dim, num_key_value_heads=heads)

    def cache_shape(self) -> CacheShape:
        usual, full = super().cache_shape(), self._full_layers()
        return replace(
            usual,
            kv_heads=full.num_key_value_heads or usual.kv_heads,
            head_dim=full.head_dim or usual.head_dim,
        )

    def shape_of(self, kind: str) -> CacheShape:
        return self.cache_shape() if kind == FULL else super().cache_shape()

    def cache_indices(self) -> list[int]:
        """A sharing layer reads the last cache of its type."""
        kinds, own = self.resolved_layer_types(), super().cache_indices()[: self.first_sharing_layer()]
        last = dict(zip(kinds, own, strict=False))
        return own + [last[kind] for kind in kinds[len(own) :]]

    def with_defaults(self) -> dict[str, Any]:
        full, sliding = self.shape_of(FULL), self.shape_of(SLIDING)
        return super().with_defaults() | {
            "head_dim": sliding.head_dim,
            "num_key_value_heads": sliding.kv_heads,
            "global_head_dim": full.head_dim,
            "num_global_key_value_heads": full.kv_heads,
        }

    def bidirectional_layer_types(self) -> tuple[str, ...]:
        return (SLIDING,) if self.use_bidirectional_attention else ()

    def scales(self) -> Scales:
        return replace(super().scales(), attention=1.0)

    def attention_spec(self, kind: str) -> AttentionSpec:
        is_one = self.attention_k_eq_v and kind == FULL
        return replace(
            super().attention_spec(kind), value_norm_epsilon=self.rms_norm_eps, values_from_keys=is_one
        )

    def load_norm(self, loader: Loader, width: int) -> RmsNorm:
        return RmsNorm(loader, width, self.rms_norm_eps)

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        spec = replace(self.attention_spec(info.kind), shares_kv=info.index >= self.first_sharing_layer())
        return Attention(loader.at("self_attn"), spec, info)

    def load_mlp(self, loader: Loader, index: int) -> GatedMlp:
        is_wide = self.use_double_wide_mlp and index >= self.first_sharing_layer()
        return GatedMlp(loader, self.hidden_size, self.intermediate_size * (1 + is_wide), False, "gelu")

    def load_layer(self, loader: Loader, info: LayerInfo) -> Layer:
        return Gemma4Layer(self, loader, info)

    def load(self, loader: Loader) -> Model:
        return Gemma4(self, loader)


class Gemma4UnifiedConfig(Gemma4Config):
    max_position_embeddings: PositiveInt = 262144
    sliding_window: PositiveInt | None = 1024
    hidden_size_per_layer_input: Literal[0] | None = 0
    use_bidirectional_attention: Literal["vision", False] | None = "vision"


class Gemma4Layer(GemmaLayer):
    def __init__(self, config: Gemma4Config, loader: Loader, info: LayerInfo) -> None:
        super().__init__(config, loader, info)
        moe = config.moe()
        self._experts = _ExpertBranch(config, moe, loader) if moe else None
        self._own_input = (
            _PerLayerInput(config, loader, info.index) if config.hidden_size_per_layer_input else None
        )
        self._layer_scalar = loader.ops.constant(loader.floats("layer_scalar", 1))

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        super().forward(residual, context)
        if self._own_input and context.layer_inputs is not None:
            self._own_input.add_to(residual, context.layer_inputs)
        self._ops.scale(residual, self._layer_scalar)

    def _feed_forward(self, residual: Tensor) -> Tensor:
        dense = super()._feed_forward(residual)
        return self._experts.added_to(dense, residual) if self._experts else dense


class _ExpertBranch:
    def __init__(self, config: Gemma4Config, spec: MoeSpec, loader: Loader) -> None:
        self._ops, router = loader.ops, loader.at("mlp.router")
        self._dense_norm, self._input_norm, self._output_norm = (
            config.load_norm(loader.at(name), spec.hidden)
            for name in (
                "post_feedforward_layernorm_1",
                "pre_feedforward_layernorm_2",
                "post_feedforward_layernorm_2",
            )
        )
        gain = router.floats("scale", spec.hidden) * spec.hidden**-0.5
        self._router_norm = RmsNorm(router, spec.hidden, config.rms_norm_eps, gain=gain)
        scales = loader.ops.constant(router.floats("per_expert_scale", spec.experts))
        self._experts = MixtureOfExperts(loader.at("mlp"), spec, RouterSpec(scales=scales))

    def added_to(self, dense: Tensor, residual: Tensor) -> Tensor:
        """Normalises the dense MLP's output and the experts' separately, and returns their sum."""
        routed = self._ops.zeros(*residual.shape)
        self._experts.add_routed_by(routed, self._input_norm(residual), self._router_norm(residual))
        self._ops.add(self._dense_norm(dense, dense), self._output_norm(routed, routed))
        return dense


class _PerLayerInput:
    def __init__(self, config: Gemma4Config, loader: Loader, index: int) -> None:
        hidden, width = config.hidden_size, config.hidden_size_per_layer_input or 0
        self._ops, self._columns = loader.ops, slice(index * width, (index + 1) * width)
        self._gate = loader.linear({"per_layer_input_gate": width}, hidden)
        self._projection = loader.linear({"per_layer_projection": hidden}, width)
        self._norm = config.load_norm(loader.at("post_per_layer_input_norm"), hidden)

    def add_to(self, residual: Tensor, layer_inputs: Tensor) -> None:
        own = layer_inputs[:, self._columns]
        self._ops.gate(own, self._gate(residual), "gelu_tanh")
        self._ops.add(residual, self._norm(self._projection(own)))


class _PerLayerEmbedding:
    """Makes all the layers' own inputs, from a second table of tokens and a projection of the first."""

    def __init__(self, config: Gemma4Config, loader: Loader, width: int) -> None:
        self._ops, self._width, self._hidden = loader.ops, width, config.hidden_size
        every_layer = config.num_hidden_layers * width
        self._table = loader.lookup_table(
            "embed_tokens_per_layer", config.vocab_size_per_layer_input, every_layer
        )
        self._projection = loader.linear({"per_layer_model_projection": every_layer}, self._hidden)
        gain = loader.floats("per_layer_projection_norm.weight", width) * _HALF_POWER
        self._norm = RmsNorm(loader, width, config.rms_norm_eps, gain=gain)

    def __call__(self, capturer: GraphCapturer, token_ids: Tensor, embedded: Tensor) -> Tensor:
        table, scale = self._table, self._width**0.5 * _HALF_POWER
        own = (
            table.embed(capturer, token_ids, scale)
            if isinstance(table, DiskEmbedding)
            else table.embed(token_ids, scale)
        )
        inputs = self._projection(embedded, self._hidden**-0.5)
        self._ops.add(self._norm(inputs, inputs), own)
        return inputs


class Gemma4(Gemma):
    def __init__(self, config: Gemma4Config, loader: Loader) -> None:
        # Its table is the largest matrix by far, so if it is held it loads while there is the most room.
        width = config.hidden_size_per_layer_input
        self._per_layer = _PerLayerEmbedding(config, loader.at("model"), width) if width else None
        self._pad_token_id = config.pad_token_id
        super().__init__(config, loader)

    def _layer_inputs(self, batch: ForwardBatch, embedded: Tensor) -> Tensor | None:
        if self._per_layer is None:
            return None
        token_ids = batch.token_ids
        if batch.embeddings:  # an image's tokens look up the padding token
            on_host = np.concatenate([each.token_ids for each in batch.sequences])
            for first, given in batch.embeddings.items():
                on_host[first : first + len(given)] = self._pad_token_id
            token_ids = self._ops.indices(on_host)
        return self._per_layer(batch.capturer, token_ids, embedded)


def _tensor_name(label: str) -> str:
    name = text_name(label).replace(".router.proj.", ".router.")
    return re.sub(r"(?<=\d\.)(?=router\.|experts\.)", "mlp.", name)


def _unused_tensors(tensors: Tensors, config: Config) -> tuple[str, ...]:
    return shared_kv_prefixes(config)


_TOWERS = ("vision_tower", "audio_tower", "embed_vision", "embed_audio", "vision_embedder")
FAMILIES = tuple(
    Family(
        model_type=f"{name}_text",
        config=config,
        architectures=(architecture,),
        gguf=(Gemma4Gguf("gemma4"),),
        wrappers=(Wrapper(name, _TOWERS),),
        ties_embeddings=True,
        overflows_float16=True,
        tensor_name=_tensor_name,
        ignored_prefixes=_unused_tensors,
    )
    for name, config, architecture in (
        ("gemma4", Gemma4Config, "Gemma4ForCausalLM"),
        ("gemma4_unified", Gemma4UnifiedConfig, "Gemma4UnifiedForCausalLM"),
    )
)
