"""LoRA adapters that peft saved, against the logits of the unmerged model in peft."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from livepath import LLM
from livepath.errors import ModelError
from tests.engine.checkpoint.family_files import as_logprobs, prompt_logprobs
from tests.engine.checkpoints import edited_copy, kept
from tests.engine.families import PROMPT, class_of, family_folder, prompt_logits
from tests.engine.probes import mean_kl, run

ATTENTION = ["q_proj", "v_proj"]
# qwen2 ties its embedding to its head, and has biases.
ADAPTERS = {
    "plain": ("qwen3", {"target_modules": "all-linear"}),
    "patterns": (
        "qwen3",
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"v_proj": 2, "^model.layers.0.mlp.up_proj": 6, "proj": 1},
            "alpha_pattern": {r"layers\.1\..*": 3},
        },
    ),
    "dora": ("qwen3", {"target_modules": [*ATTENTION, "embed_tokens", "lm_head"], "use_dora": True}),
    "biases": ("qwen2", {"target_modules": ATTENTION, "bias": "all", "lora_bias": True}),
    "tied embedding": ("qwen2", {"target_modules": ["embed_tokens"]}),
    "tied head": ("qwen2", {"target_modules": ["lm_head"]}),
    "saved modules": ("qwen2", {"target_modules": ATTENTION, "modules_to_save": ["lm_head", "norm"]}),
    "kept tied": ("qwen2", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved and kept tied": (
        "qwen2",
        {"target_modules": ATTENTION, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "with a tower": ("gemma3-wrapped", {"target_modules": ATTENTION}),
}


def adapter_folder(name):
    """The adapter alone, with peft's logits."""
    family, options = ADAPTERS[name]
    base = family_folder(family)
    return kept(lambda folder: make_adapter(folder, base, options), Path(__file__), str(base), options)


def make_adapter(folder, base, options):
    from peft import LoraConfig, get_peft_model

    kind = class_of(json.loads((base / "config.json").read_text())["model_type"])
    config = LoraConfig(r=4, **deepcopy(options))  # peft appends to the lists that it is given
    torch.manual_seed(1)
    model = get_peft_model(kind.from_pretrained(base, dtype=torch.float32), config)
    with torch.no_grad():
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter += torch.randn_like(parameter) * 0.05
        np.save(folder / "logits.npy", model.eval()(input_ids=torch.tensor([PROMPT])).logits[0].numpy())
    model.save_pretrained(folder)


def beside_its_base(name, folder):
    shutil.copytree(family_folder(ADAPTERS[name][0]), folder, dirs_exist_ok=True)
    return edited_copy(adapter_folder(name), folder, "adapter_config.json", base_model_name_or_path="gone")


def expected(name):
    return as_logprobs(prompt_logits(adapter_folder(name)))


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_beside_the_weights_is_merged(name, tmp_path):
    assert np.abs(prompt_logprobs(beside_its_base(name, tmp_path)) - expected(name)).max() < 2e-4
    assert np.abs(as_logprobs(prompt_logits(family_folder(ADAPTERS[name][0]))) - expected(name)).max() > 0.05


def test_an_adapter_alone_names_its_base(hub, tmp_path):
    assert np.abs(prompt_logprobs(adapter_folder("plain")) - expected("plain")).max() < 2e-4
    hub.publish("org/base", family_folder("qwen3"))
    folder = edited_copy(
        adapter_folder("plain"), tmp_path, "adapter_config.json", base_model_name_or_path="org/base"
    )
    hub.publish("org/adapter", folder)
    assert np.abs(prompt_logprobs("org/adapter") - expected("plain")).max() < 2e-4
    del hub.repositories["org/base"]
    hub.publish("org/orphan", beside_its_base("plain", tmp_path))
    with pytest.raises(ModelError, match="Cannot open gone, the base model of the adapter org/orphan"):
        LLM("org/orphan")


def test_the_native_kernels_and_a_gguf_file_have_it_too(tmp_path):
    folder, file = beside_its_base("tied head", tmp_path / "model"), tmp_path / "a.gguf"
    done = run("livepath", "quantize", folder, "-o", file, "--type", "bf16")
    assert done.returncode == 0, done.stderr
    for model in (folder, file):
        assert mean_kl(expected("tied head"), prompt_logprobs(model, dtype="auto")) < 1e-3


def test_adapted_experts_are_streamed(tmp_path):
    """Adapters from before transformers joined a layer's experts have a pair of matrices for each one."""
    folder = shutil.copytree(family_folder("qwen3-moe"), tmp_path / "adapted")
    twin = shutil.copytree(folder, tmp_path / "twin")
    weights, parts = load_file(folder / "model.safetensors"), {}
    torch.manual_seed(0)
    for name in [name for name in weights if ".experts." in name and ".experts.2." not in name]:
        a, b = torch.randn(2, weights[name].shape[1]) / 4, torch.randn(len(weights[name]), 2) / 4
        module = f"base_model.model.{name.removesuffix('.weight')}"
        parts |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
        weights[name] = weights[name].float() + 3 * b @ a
    save_file(weights, twin / "model.safetensors")
    save_file(parts, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 6}')
    assert len(parts) == 2 * 2 * 7 * 3
    assert np.abs(prompt_logprobs(folder, expert_cache="200KiB") - prompt_logprobs(twin)).max() < 2e-4
    native = [prompt_logprobs(folder, dtype="auto", expert_cache=size) for size in ("200KiB", 0)]
    assert np.array_equal(*native)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type.*not 'IA3'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights.*not 'pissa'"),
        ({"alora_invocation_tokens": [1]}, "uses alora_invocation_tokens"),
        ({"target_parameters": ["experts.down_proj"]}, "uses target_parameters"),
        ({"rank_pattern": {"(": 2}}, "rank_pattern"),
        ({"r": 8}, r"lora_A\.weight has shape \[4, \d+\], but its config and the model imply \[8"),
        ({"use_dora": True}, "implies lora_A, lora_B, lora_magnitude_vector"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(tmp_path, changes, message):
    folder = edited_copy(
        beside_its_base("plain", tmp_path / "a"), tmp_path / "b", "adapter_config.json", **changes
    )
    with pytest.raises(ModelError, match=message):
        LLM(folder)


def test_missing_weights_and_strange_tensors_are_refused(tmp_path):
    folder = beside_its_base("plain", tmp_path)
    save_file({"base_model.model.score.weight": torch.ones(2, 64)}, folder / "adapter_model.safetensors")
    with pytest.raises(ModelError, match=r"the model has no score\.weight"):
        LLM(folder)
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    with pytest.raises(ModelError, match="is a pickle"):
        LLM(folder)
    (folder / "adapter_model.bin").unlink()
    with pytest.raises(ModelError, match=r"adapter_model\.safetensors is missing"):
        LLM(folder)
