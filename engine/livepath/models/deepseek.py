"""DeepSeek-V2 and GLM4-MoE-Lite (GLM-4.7-Flash): latent attention, with routed and shared experts."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from gguf import ExpertGatingFuncType
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from livepath.checkpoint.blocks import as_floats
from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.gguf.metadata import ATTN_FACTOR, YARN_SLOPE, GgufMetadata, rope_metadata
from livepath.checkpoint.layouts import cut_rows
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError
from livepath.layers import (
    GatedMlp,
    LatentAttention,
    LatentSpec,
    LayerInfo,
    Loader,
    MixtureOfExperts,
    Mlp,
    MlpSum,
    MoeSpec,
    TokenMixer,
)
from livepath.models.base import Family, require_enough_experts
from livepath.models.llama import LlamaConfig, Scales
from livepath.ops import CacheShape, RouterSpec

_GLM = "glm4_moe_lite"


class DeepseekV2Config(LlamaConfig):
    q_lora_rank: PositiveInt | None = 1536
    kv_lora_rank: PositiveInt = 512
    qk_nope_head_dim: PositiveInt = 128
    qk_rope_head_dim: PositiveInt = 64
    v_head_dim: PositiveInt = 128
    rope_interleave: bool = True
    first_k_dense_replace: NonNegativeInt = 0
    moe_layer_freq: Literal[1] = 1
    moe_intermediate_size: PositiveInt = 1407
    n_routed_experts: PositiveInt = 64
    n_shared_experts: NonNegativeInt = 2
    num_experts_per_tok: PositiveInt
    routed_scaling_factor: PositiveFloat = 1.0
    # No published checkpoint sets this, and implementations disagree on what it would mean.
    norm_topk_prob: Literal[False] = False
    scoring_func: Literal["softmax"] = "softmax"
    topk_method: Literal["greedy", "group_limited_greedy"] = "greedy"
    n_group: PositiveInt = 1
    topk_group: PositiveInt = 1

    @model_validator(mode="after")
    def _check_experts(self) -> Self:
        router = self.router()
        if self.n_routed_experts % router.groups or router.kept_groups > router.groups:
            raise ValueError("n_group must divide n_routed_experts, and be at least topk_group")
        eligible = self.n_routed_experts // router.groups * router.kept_groups
        require_enough_experts(
            self.num_experts_per_tok, eligible, f"the {eligible} experts that may be chosen"
        )
        return self

    def cache_shape(self) -> CacheShape:
        return CacheShape(
            self.num_hidden_layers, 1, self.kv_lora_rank + self.qk_rope_head_dim, self.kv_lora_rank
        )

    def rotary_dim(self) -> int:
        return self.qk_rope_head_dim

    def scales(self) -> Scales:
        rope = self.rope
        gain = 1.0 if rope.rope_type == "default" else rope.yarn_mscale(rope.mscale_all_dim or 0)
        return Scales(attention=gain**2 * (self.qk_nope_head_dim + self.qk_rope_head_dim) ** -0.5)

    def is_dense(self, index: int) -> bool:
        return index < self.first_k_dense_replace

    def router(self) -> RouterSpec:
        if self.topk_method == "greedy":
            return RouterSpec(renormalizes=False)
        return RouterSpec(renormalizes=False, groups=self.n_group, kept_groups=self.topk_group)

    def load_router(self, loader: Loader) -> RouterSpec:
        return self.router()

    def load_mixer(self, loader: Loader, info: LayerInfo) -> TokenMixer:
        spec = LatentSpec(
            hidden=self.hidden_size,
            heads=self.num_attention_heads,
            query_rank=self.q_lora_rank,
            rank=self.kv_lora_rank,
            nope_dim=self.qk_nope_head_dim,
            rotary_dim=self.qk_rope_head_dim,
            value_dim=self.v_head_dim,
            scale=self.scales().attention,
            epsilon=self.rms_norm_eps,
            bias=self.attention_bias,
            interleaved=self.rope_interleave,
        )
        return LatentAttention(loader.at("self_attn"), spec, info)

    def load_mlp(self, loader: Loader, index: int) -> Mlp:
        if self.is_dense(index):
            return super().load_mlp(loader, index)
        hidden, width = self.hidden_size, self.moe_intermediate_size
        routed = MixtureOfExperts(
            loader,
            MoeSpec(hidden, width, self.n_routed_experts, self.num_experts_per_tok),
            self.load_router(loader.at("router")),
            self.routed_scaling_factor,
        )
        if self.n_shared_experts == 0:
            return routed
        shared = GatedMlp(loader.at("shared_experts"), hidden, width * self.n_shared_experts, self.mlp_bias)
        return MlpSum(routed, shared)


class Glm4MoeLiteConfig(DeepseekV2Config):
    max_position_embeddings: PositiveInt = 202752
    rms_norm_eps: NonNegativeFloat = 1e-5
    q_lora_rank: PositiveInt | None = 768
    qk_nope_head_dim: PositiveInt = 192
    v_head_dim: PositiveInt = 256
    first_k_dense_replace: NonNegativeInt = 1
    mlp_layer_types: list[Literal["dense", "sparse"]] | None = None
    moe_intermediate_size: PositiveInt = 1536
    n_shared_experts: NonNegativeInt = 1
    num_experts_per_tok: PositiveInt = 4
    routed_scaling_factor: PositiveFloat = 1.8
    norm_topk_prob: bool = True  # type: ignore[assignment]
    # GLM always routes by sigmoid scores, so these keys are ignored.
    scoring_func: Any = Field(None, exclude=True)
    topk_method: Any = Field(None, exclude=True)

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.mlp_layer_types is not None and len(self.mlp_layer_types) < self.num_hidden_layers:
            raise ValueError(
                f"mlp_layer_types must have num_hidden_layers ({self.num_hidden_layers}) entries"
            )
        return self

    def is_dense(self, index: int) -> bool:
        return self.mlp_layer_types[index] == "dense" if self.mlp_layer_types else super().is_dense(index)

    def with_defaults(self) -> dict[str, Any]:
        kinds = ["dense" if self.is_dense(index) else "sparse" for index in range(self.num_hidden_layers)]
        return super().with_defaults() | {"mlp_layer_types": kinds}

    def router(self) -> RouterSpec:
        return RouterSpec(
            is_sigmoid=True,
            renormalizes=self.norm_topk_prob,
            groups=self.n_group,
            kept_groups=self.topk_group,
        )

    def load_router(self, loader: Loader) -> RouterSpec:
        bias = loader.floats("e_score_correction_bias", self.n_routed_experts)
        return replace(self.router(), bias=loader.ops.constant(bias))


class Deepseek2Gguf(GgufArchitecture):
    """llama.cpp's `deepseek2`, which covers both families. Only the router tells them apart."""

    config_keys: ClassVar[dict[str, str]] = GgufArchitecture.config_keys | {
        "kv_lora_rank": "attention.kv_lora_rank",
        "qk_rope_head_dim": "rope.dimension_count",
        "n_routed_experts": "expert_count",
        "n_shared_experts": "expert_shared_count",
        "moe_intermediate_size": "expert_feed_forward_length",
    }
    tensor_names: ClassVar[dict[str, str]] = GgufArchitecture.tensor_names | {
        "self_attn.q_a_proj": "attn_q_a",
        "self_attn.q_a_layernorm": "attn_q_a_norm",
        "self_attn.q_b_proj": "attn_q_b",
        "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
        "self_attn.kv_a_layernorm": "attn_kv_a_norm",
        "self_attn.kv_b_proj": "attn_kv_b",
        "self_attn.k_b_proj": "attn_k_b",
        "self_attn.v_b_proj": "attn_v_b",
        "mlp.router.e_score_correction_bias": "exp_probs_b.bias",
        "mlp.shared_experts.gate_proj": "ffn_gate_shexp",
        "mlp.shared_experts.up_proj": "ffn_up_shexp",
        "mlp.shared_experts.down_proj": "ffn_down_shexp",
    }

    def read_config(self, file: GgufMetadata) -> dict[str, Any]:
        config = super().read_config(file)
        if file.get(ATTN_FACTOR) not in (None, 1):  # llama.cpp gives it another meaning here
            raise ModelError(f"{file.architecture}.{ATTN_FACTOR} is not supported.")
        # Since llama.cpp began to cache the latent, the plain keys give the latent's size.
        keys, values = (
            file.count(f"attention.{kind}_length_mla", 0) or file.count(f"attention.{kind}_length")
            for kind in ("key", "value")
        )
        if isinstance(slope := file.get(YARN_SLOPE), float) and slope:
            config["rope_parameters"] |= dict.fromkeys(("mscale", "mscale_all_dim"), round(slope * 10, 6))
        config |= _routing(file)
        return config | {
            "num_key_value_heads": config["num_attention_heads"],
            "q_lora_rank": file.get("attention.q_lora_rank") or None,
            "qk_nope_head_dim": keys - config["head_dim"],
            "v_head_dim": values,
        }

    def head_size(self, file: GgufMetadata) -> int:
        return file.count("rope.dimension_count")

    def metadata(self, config: Config) -> dict[str, Any]:
        is_glm, rotated = config["model_type"] == _GLM, config["qk_rope_head_dim"]
        has_groups = is_glm or config["topk_method"] == "group_limited_greedy"
        return super().metadata(config) | {
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": config["q_lora_rank"] or 0,
            "attention.key_length": config["kv_lora_rank"] + rotated,
            "attention.value_length": config["kv_lora_rank"],
            "attention.key_length_mla": config["qk_nope_head_dim"] + rotated,
            "attention.value_length_mla": config["v_head_dim"],
            "rope.dimension_count": rotated,
            "leading_dense_block_count": _dense_layers(config),
            "expert_gating_func": ExpertGatingFuncType["SIGMOID" if is_glm else "SOFTMAX"].value,
            "expert_weights_scale": config["routed_scaling_factor"],
            "expert_weights_norm": is_glm and config["norm_topk_prob"],
            "expert_group_count": config["n_group"] if has_groups else None,
            "expert_group_used_count": config["topk_group"] if has_groups else None,
        }

    def assumed_config(self, config: Config) -> dict[str, Any]:
        layout = _mlp_layer_types(_dense_layers(config), config["num_hidden_layers"])
        return super().assumed_config(config) | {"rope_interleave": True, "mlp_layer_types": layout}

    def rope_metadata(self, rope: dict[str, Any]) -> dict[str, Any]:
        if rope.get("rope_type") != "yarn":
            return rope_metadata(rope)
        if rope.get("attn_factor"):
            raise ModelError("GGUF has no place for this model's RoPE setting attn_factor.")
        if not rope.get("mscale") or rope["mscale"] != rope.get("mscale_all_dim"):
            raise ModelError("GGUF has no place for this model's YaRN, unless mscale equals mscale_all_dim.")
        return rope_metadata(rope, "mscale", "mscale_all_dim") | {YARN_SLOPE: rope["mscale"] / 10}

    def from_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        """Drops k_b_proj and v_b_proj from files that also have kv_b_proj, which holds them both."""
        for name, stored in tensors.items():
            whole = name.replace(".k_b_proj.", ".kv_b_proj.").replace(".v_b_proj.", ".kv_b_proj.")
            if whole == name or whole not in tensors:
                yield name, stored

    def to_gguf(self, tensors: Tensors, config: Config) -> NamedTensors:
        for name, stored in tensors.items():
            if ".kv_b_proj." not in name:
                yield name, stored
                continue
            heads, rank, width = (
                config["num_attention_heads"],
                config["kv_lora_rank"],
                config["qk_nope_head_dim"],
            )
            by_head = StoredTensor(stored.label, (heads, stored.shape[0] // heads, rank), stored.read)
            halves = dict(cut_rows(by_head, {"k": width, "v": config["v_head_dim"]}))
            keys = StoredTensor(stored.label, (heads, rank, width), partial(_transposed, halves["k"]))
            yield name.replace("kv_b", "k_b"), keys
            yield name.replace("kv_b", "v_b"), halves["v"]


def _routing(file: GgufMetadata) -> dict[str, Any]:
    gating = file.count("expert_gating_func", 0)
    if gating not in (0, ExpertGatingFuncType.SOFTMAX, ExpertGatingFuncType.SIGMOID):
        raise ModelError(f"{file.architecture}.expert_gating_func {gating} is not supported.")
    # Early GLM files do not state their gating function.
    is_glm = gating == ExpertGatingFuncType.SIGMOID if gating else file.has_tensor(".exp_probs_b.bias")
    dense, groups = file.count("leading_dense_block_count", 0), file.count("expert_group_count", 1) or 1
    routing = {
        "routed_scaling_factor": file.get("expert_weights_scale") or 1.0,
        "norm_topk_prob": bool(file.get("expert_weights_norm")),
        "n_group": groups,
        "topk_group": file.count("expert_group_used_count", 0) or groups,
    }
    if is_glm:
        layers = min(file.layers(), len(file.header.tensors))
        return routing | {"model_type": _GLM, "mlp_layer_types": _mlp_layer_types(dense, layers)}
    if routing["norm_topk_prob"]:
        raise ModelError(f"{file.architecture}.expert_weights_norm is supported only with sigmoid routing.")
    method = "group_limited_greedy" if groups > 1 else "greedy"
    return routing | {"first_k_dense_replace": dense, "topk_method": method}


def _mlp_layer_types(dense: int, layers: int) -> list[str]:
    return ["dense" if layer < dense else "sparse" for layer in range(layers)]


def _dense_layers(config: Config) -> int:
    kinds = config.get("mlp_layer_types")
    return int(kinds.count("dense") if kinds else config["first_k_dense_replace"])


def _transposed(stack: StoredTensor) -> torch.Tensor:
    return as_floats(stack.read(), torch.float32).reshape(stack.shape).mT.flatten(0, 1)


def _glm_draft_layer(tensors: Tensors, config: Config) -> tuple[str, ...]:
    """GLM stores a draft model as one more layer, which transformers ignores too."""
    extra = f"model.layers.{config.get('num_hidden_layers', 47)}."
    is_draft = config.get("num_nextn_predict_layers") or f"{extra}eh_proj.weight" in tensors
    return (extra,) if is_draft else ()


FAMILIES = (
    Family(
        model_type="deepseek_v2",
        config=DeepseekV2Config,
        architectures=("DeepseekV2ForCausalLM",),
        gguf=(Deepseek2Gguf("deepseek2"),),
    ),
    Family(
        model_type="glm4_moe_lite",
        config=Glm4MoeLiteConfig,
        architectures=("Glm4MoeLiteForCausalLM",),
        gguf=(Deepseek2Gguf("deepseek2"),),
        ignored_prefixes=_glm_draft_layer,
    ),
)
