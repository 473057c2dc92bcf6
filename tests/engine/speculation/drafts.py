"""Tiny draft checkpoints, and the reference libraries' logits for them."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.engine.checkpoints import VOCABULARY, kept
from tests.engine.families import family_folder

BLOCK = 4
TAPS = [0, 1]


def with_mtp(family):
    """A Qwen3.5 checkpoint with an MTP layer, which transformers does not save."""
    trunk = family_folder(family)

    def make(folder):
        shutil.copytree(trunk, folder, dirs_exist_ok=True)
        weights = load_file(folder / "model.safetensors")
        shapes = {
            f"mtp.layers.0.{name.partition('layers.3.')[2]}": tensor.shape
            for name, tensor in weights.items()
            if "layers.3." in name
        }
        shapes |= {
            f"mtp.{name}.weight": (64,) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
        }
        torch.manual_seed(1)
        for name, shape in (shapes | {"mtp.fc.weight": (64, 128)}).items():
            weights[name] = (torch.randn(shape) * 0.12).bfloat16()
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"mtp_num_hidden_layers": 1}))

    return kept(make, Path(__file__), trunk.name)


@cache
def _trunk(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


@cache
def _mtp(folder):
    from transformers.modeling_layers import MtpModel

    trunk = _trunk(folder)
    trunk.config.num_mtp_layers, trunk.config.mtp_layer_types = 1, ["full_attention"]
    return MtpModel.from_pretrained(trunk)


@cache
@torch.no_grad()
def _states(folder, token_ids):
    """Each layer's output, and the last of those after the final norm."""
    trunk, outputs = _trunk(folder).model, []
    hooks = [layer.register_forward_hook(lambda *call: outputs.append(call[2])) for layer in trunk.layers]
    final = trunk(torch.tensor([token_ids])).last_hidden_state
    for hook in hooks:
        hook.remove()
    return outputs, final


@torch.no_grad()
def mtp_logits(folder, token_ids, drafts):
    """transformers' prediction of the token after `token_ids` and `drafts`."""
    mtp, (_, hidden) = _mtp(folder), _states(folder, tuple(token_ids[:-1]))
    for depth in range(len(drafts) + 1):
        inputs = torch.tensor([token_ids[1:] + drafts[:depth]])
        output = mtp.forward_layer(0, hidden, torch.arange(inputs.shape[1])[None], None, input_ids=inputs)
        hidden = torch.cat([hidden, output[:, -1:]], 1)
    return _trunk(folder).lm_head(output[0, -1]).numpy()


DSPARKS = {
    "plain": {},
    "reduced": {"draft_vocab_size": 100, "sample_from_anchor": False},
    "windowed": {"layer": {"layer_types": ["sliding_attention", "full_attention"]}},
    "windowed-whole": {
        "layer": {"layer_types": ["sliding_attention"] * 2},
        "sliding_window_non_causal": True,
    },
}


def dspark_folder(variant):
    """Saved by the speculators library, for the family `qwen3`."""
    return kept(lambda folder: _dspark(variant).save_pretrained(folder), Path(__file__), variant)


def native_dspark(folder, **changes):
    """The plain draft in the native format, which has its own embedding and head."""
    source = dspark_folder("plain")
    theirs = json.loads((source / "config.json").read_text())
    config = theirs["transformer_layer_config"] | {
        "architectures": ["Qwen3DSparkModel"],
        "block_size": BLOCK,
        "markov_rank": theirs["markov_rank"],
        "dflash_config": {"target_layer_ids": TAPS, "mask_token_id": theirs["mask_token_id"]},
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    target = load_file(family_folder("qwen3") / "model.safetensors")
    tables = {name: target[name] for name in ("model.embed_tokens.weight", "lm_head.weight")}
    save_file(load_file(source / "model.safetensors") | tables, folder / "model.safetensors")
    return folder


@cache
@torch.no_grad()
def _dspark(variant):
    with pytest.MonkeyPatch.context() as patch:  # other libraries would take these stand-ins for real
        for only_for_training in ("datasets", "hs_connectors"):
            patch.setitem(sys.modules, only_for_training, MagicMock(__spec__=sys.__spec__))
        from speculators.models.dspark import DSparkDraftModel, DSparkSpeculatorConfig
    from transformers import Qwen3Config

    options = dict(DSPARKS[variant])
    layer = Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        use_sliding_window=True,
        sliding_window=20,
        **options.pop("layer", {}),
    )
    layer._attn_implementation = "eager"
    options.setdefault("draft_vocab_size", VOCABULARY)
    model = DSparkDraftModel(
        DSparkSpeculatorConfig(
            transformer_layer_config=layer,
            block_size=BLOCK + (not options.get("sample_from_anchor", True)),
            aux_hidden_state_layer_ids=[tap + 1 for tap in TAPS],
            mask_token_id=256,
            markov_rank=8,
            **options,
        )
    )
    torch.manual_seed(2)
    for name, parameter in model.named_parameters():
        parameter.copy_((torch.randn_like(parameter) * 0.15 + ("norm" in name)).bfloat16())
    target = load_file(family_folder("qwen3") / "model.safetensors")
    model.embed_tokens.weight.copy_(target["model.embed_tokens.weight"])
    if model.use_draft_vocab:
        model.d2t.copy_(torch.arange(len(model.d2t)) + 3)
    else:
        model.lm_head.weight.copy_(target["lm_head.weight"])
    return model.eval()


@torch.no_grad()
def dspark_logits(variant, token_ids, drafts):
    """The speculators library's prediction of the token after `token_ids` and `drafts`."""
    model, anchor = _dspark(variant), len(token_ids) - 1
    outputs, final = _states(family_folder("qwen3"), tuple(token_ids[:-1]))

    def padded(states):
        return torch.nn.functional.pad(states, (0, 0, 0, 1 + model.block_size))

    ids = torch.tensor([token_ids + [0] * model.block_size])
    features = padded(torch.cat([outputs[tap] for tap in TAPS], 2))
    is_anchor = (torch.arange(ids.shape[1]) == anchor)[None].long()
    hidden, base, *_ = model._backbone_forward(
        features, ids, is_anchor, padded(final), torch.zeros_like(ids), max_anchors=1
    )
    slot = len(drafts) + (not model.config.sample_from_anchor)
    previous = torch.tensor([[(token_ids + drafts)[-1]]])
    logits = base[0, slot] + model.markov_head.block_bias(prev_token_ids=previous, hidden_states=hidden)[0, 0]
    if not model.use_draft_vocab:
        return logits.numpy()
    spread = torch.full((VOCABULARY,), -torch.inf)
    spread[torch.arange(len(logits)) + model.d2t] = logits
    return spread.numpy()
