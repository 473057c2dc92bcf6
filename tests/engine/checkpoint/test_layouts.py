"""The ways that published safetensors name and arrange the same model."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from livepath import LLM, SamplingParams
from livepath.errors import ModelError
from tests.engine.checkpoint.family_files import assert_is_family, with_draft
from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.families import family_folder
from tests.engine.gguf_files import written


def stack_experts(weights, suffix=""):
    """As transformers holds them, and as Qwen3.5 is published."""
    for layer in {name.partition("experts.")[0] + "experts." for name in weights if ".experts.0." in name}:
        gate, up, down = (
            torch.stack([weights.pop(f"{layer}{expert}.{kind}_proj.weight{suffix}") for expert in range(8)])
            for kind in ("gate", "up", "down")
        )
        weights.update(
            {f"{layer}gate_up_proj{suffix}": torch.cat([gate, up], 1), f"{layer}down_proj{suffix}": down}
        )


def renaming(*pairs):
    def rename(weights):
        for old, new in pairs:
            weights.update(
                {new + name[len(old) :]: weights.pop(name) for name in [*weights] if name.startswith(old)}
            )

    return rename


def adding(*names):
    return lambda weights: weights.update({name: torch.ones(4, 4) for name in names})


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("qwen3-moe", stack_experts),
        (
            "gemma3-wrapped",
            renaming(("language_model.model.", "model.language_model."), ("vision_", "model.vision_")),
        ),
        ("qwen3.5", renaming(("model.", "model.language_model."))),
        ("omni-thinker", renaming(("model.", "model.language_model."), ("visual.", "model.visual."))),
        (
            "glm4-moe-lite",
            adding("model.layers.3.eh_proj.weight", "model.layers.3.mlp.experts.5.up_proj.weight"),
        ),
    ],
)
def test_other_names_for_the_same_weights(name, edit, tmp_path):
    assert_is_family(copy_with_weights(family_folder(name), tmp_path, edit), name)


def test_an_unused_draft_is_tolerated(tmp_path):
    assert_is_family(with_draft("qwen3.5-moe-wrapped", tmp_path), "qwen3.5-moe-wrapped")


def test_mistral_s_second_copy_of_the_weights_is_ignored(tmp_path):
    shutil.copytree(family_folder("mistral"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").rename(tmp_path / "model-00001-of-00001.safetensors")
    save_file({"tok_embeddings.weight": torch.ones(2, 2)}, tmp_path / "consolidated.safetensors")
    assert_is_family(tmp_path, "mistral")


def test_a_shard_that_holds_only_towers_is_not_needed(tmp_path):
    shutil.copytree(family_folder("omni"), tmp_path, dirs_exist_ok=True)
    places = dict.fromkeys(load_file(tmp_path / "model.safetensors"), "model.safetensors")
    index = {"weight_map": places | {"talker.model.norm.weight": "absent.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_is_family(tmp_path, "omni")


_EXPERT = "model.layers.1.mlp.experts.{}.up_proj.weight"


@pytest.mark.parametrize(
    ("name", "edit", "complaint"),
    [
        ("qwen3-moe", lambda weights: weights.pop(_EXPERT.format(0)), f"no tensor {_EXPERT.format(0)}"),
        ("qwen3-moe", lambda weights: weights.pop(_EXPERT.format(7)), f"no tensor {_EXPERT.format(7)}"),
        ("qwen3-moe", adding(_EXPERT.format(3)), rf"{_EXPERT.format(3)} has shape \[4, 4\]"),
        ("qwen3-moe", adding(_EXPERT.format(8)), "no tensor model.layers.1.mlp.experts.8.down_proj"),
        ("qwen3-moe", adding("model.layers.1.mlp.experts.down_proj"), "are duplicates"),
        (
            "qwen3-moe",
            lambda weights: weights.pop("model.layers.0.mlp.gate.weight"),
            "no tensor .*mlp.gate.weight",
        ),
        ("qwen3", adding("visual.blocks.0.norm1.weight"), "visual.blocks.0.norm1.weight has no place"),
        ("omni", adding("thinker.adapter.weight"), "thinker.adapter.weight has no place"),
        (
            "omni",
            lambda weights: weights.pop("thinker.model.norm.weight"),
            "no tensor thinker.model.norm.weight",
        ),
        ("glm4-moe-lite", adding("model.layers.3.input_layernorm.weight"), "layers.3.* has no place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_or_unexplained_tensor_is_named(name, edit, complaint, tmp_path):
    with pytest.raises(ModelError, match=complaint):
        LLM(copy_with_weights(family_folder(name), tmp_path, edit))


def test_a_wrapper_s_end_tokens_end_the_text(tmp_path):
    folder = edited_copy(family_folder("gemma3-wrapped"), tmp_path, eos_token_id=[1, 106])
    (result,) = LLM(folder).generate("a", SamplingParams(logit_bias={106: 100}))
    assert (result.outputs[0].finish_reason, len(result.outputs[0].token_ids)) == ("stop", 1)


def test_a_wrapper_needs_its_text_config(tmp_path):
    with pytest.raises(ModelError, match="an object as its thinker_config"):
        LLM(edited_copy(family_folder("omni"), tmp_path, thinker_config=None))


_OLD_ROPE = {"rope_parameters": None, "rope_theta": 5000}
_OLD_YARN = {
    "type": "yarn",
    "factor": 4,
    "original_max_position_embeddings": 256,
    "beta_fast": 32,
    "beta_slow": 1,
}
# The keys of published configs, which older releases of transformers wrote, or the models' makers did.
_PUBLISHED_KEYS = {
    "qwen2": _OLD_ROPE
    | {"layer_types": None, "sliding_window": 8, "max_window_layers": 1, "rope_scaling": None},
    "qwen3-moe": _OLD_ROPE
    | {"num_local_experts": None, "num_experts": 8, "shared_expert_intermediate_size": 0},
    "gemma3": {
        "rope_parameters": None,
        "layer_types": None,
        "tie_word_embeddings": None,
        "rope_theta": 50000,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
    },
    "deepseek-v2-lite": _OLD_ROPE
    | {
        "auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV2ForCausalLM"},
        "rope_scaling": _OLD_YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
        "head_dim": None,
        "moe_layer_freq": 1,
        "scoring_func": "softmax",
    },
    "glm4-moe-lite": _OLD_ROPE
    | {
        "mlp_layer_types": None,
        "first_k_dense_replace": 1,
        "topk_method": "noaux_tc",
        "num_nextn_predict_layers": 1,
        "partial_rotary_factor": 1.0,
    },
}


@pytest.mark.parametrize("name", _PUBLISHED_KEYS)
def test_configs_as_they_are_published(name, tmp_path):
    folder = edited_copy(family_folder(name), tmp_path / "model", **_PUBLISHED_KEYS[name])
    assert_is_family(folder, name)
    assert_is_family(written(folder, tmp_path / "a.gguf", "bf16"), name)
