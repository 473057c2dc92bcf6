"""What GGUF calls transformers' tensors. Reading and writing share these tables."""

import re
from collections.abc import Mapping

# These hold lists of RoPE's parameters, and no weights.
ROPE_TENSORS = {
    "rope_freqs.weight": "divisors",
    "rope_factors_long.weight": "long_factor",
    "rope_factors_short.weight": "short_factor",
}

_MODEL_TENSORS = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
# GGUF keeps these in the draft model's first layer.
_DRAFT_TENSORS = {
    "mtp.fc": "nextn.eh_proj",
    "mtp.pre_fc_norm_embedding": "nextn.enorm",
    "mtp.pre_fc_norm_hidden": "nextn.hnorm",
    "mtp.norm": "nextn.shared_head_norm",
}
LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_proj": "ffn_gate_exps",
    "mlp.experts.up_proj": "ffn_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
}
_OUR_LAYER = re.compile(r"(model|mtp)\.layers\.(\d{1,9})\.(.+)")
BLOCK = re.compile(r"(blk\.(\d{1,9})\.)(.+)")


class TensorNames:
    """Translates tensor names in both directions. An unknown name is kept, and later rejected as unused."""

    def __init__(self, names: Mapping[str, str], layers: int) -> None:
        """`names` are those within a layer, except for any that start with `model.`."""
        self._layers = layers
        outside = {ours: own for ours, own in names.items() if ours.startswith("model.")}
        self._in_layer = {ours: own for ours, own in names.items() if ours not in outside}
        self._outside = (
            _MODEL_TENSORS | outside | {ours: f"blk.{layers}.{own}" for ours, own in _DRAFT_TENSORS.items()}
        )
        self._our_in_layer = {own: ours for ours, own in self._in_layer.items()}
        self._our_outside = {own: ours for ours, own in self._outside.items()}

    def to_gguf(self, name: str) -> str:
        if (found := _OUR_LAYER.fullmatch(name)) and (inner := _translated(found[3], self._in_layer)):
            return f"blk.{int(found[2]) + (self._layers if found[1] == 'mtp' else 0)}.{inner}"
        return _translated(name, self._outside) or name

    def from_gguf(self, label: str) -> str:
        if found := BLOCK.fullmatch(label):
            inner = _translated(found[3], self._our_in_layer)
            return f"model.layers.{found[2]}.{inner}" if inner else label
        return _translated(label, self._our_outside) or label

    def draft_from_gguf(self, label: str) -> str:
        """Translates the name of a tensor in an MTP block, which follows the model's own blocks."""
        _, block, inner = label.split(".", 2)
        layer = f"mtp.layers.{int(block) - self._layers}."
        return _translated(label, self._our_outside) or layer + (
            _translated(inner, self._our_in_layer) or inner
        )


def _translated(name: str, table: Mapping[str, str]) -> str | None:
    """Looks a name up, whole or without its .weight or .bias."""
    stem, _, kind = name.rpartition(".")
    return table.get(name) or (f"{table[stem]}.{kind}" if stem in table else None)
