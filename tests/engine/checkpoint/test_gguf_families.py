"""Each family through `livepath quantize` and back. tests/engine/peers compares the files with llama.cpp."""

import gguf
import numpy as np
import pytest
import torch

from livepath import LLM
from livepath.checkpoint import as_floats
from livepath.errors import ModelError, RequestError
from livepath.models import open_checkpoint
from tests.engine.checkpoint.family_files import (
    GGUF_FAMILIES,
    OTHER_LAYOUTS,
    assert_is_family,
    float32_file,
    fused_attention,
    fused_delta_net,
    prompt_logprobs,
    with_draft,
)
from tests.engine.checkpoints import edited_copy
from tests.engine.families import PROMPT, WINDOW, family_folder
from tests.engine.gguf_files import livepath, written
from tests.engine.probes import median_kl


@pytest.mark.parametrize("name", [*GGUF_FAMILIES, "deepseek-v2"])
def test_a_written_file_equals_transformers(name, tmp_path):
    assert_is_family(written(family_folder(name), tmp_path / "a.gguf", "bf16"), name)


@pytest.mark.parametrize("name", ["qwen3.5-moe", "glm4-moe-lite"])
def test_a_file_is_quantised_without_being_rearranged_twice(name, tmp_path):
    direct = written(family_folder(name), tmp_path / "direct.gguf", "q8_0")
    again = written(written(family_folder(name), tmp_path / "a.gguf", "bf16"), tmp_path / "b.gguf", "q8_0")
    assert np.abs(prompt_logprobs(direct) - prompt_logprobs(again)).max() < 1e-4
    assert 0 < median_kl(prompt_logprobs(family_folder(name)), prompt_logprobs(direct, "auto")) < 0.005


def _no_gating_function(keys, tensors):
    del keys["deepseek2.expert_gating_func"]


def _glm_draft(keys, tensors):
    keys.update({"deepseek2.block_count": 4, "deepseek2.nextn_predict_layers": 1})
    tensors["blk.3.nextn.enorm.weight"] = tensors["blk.3.attn_norm.weight"] = tensors["output_norm.weight"]


def _layers_by_interval(keys, tensors):
    del keys["qwen35.attention.recurrent_layers"]


def _defaults_of_gemma(keys, tensors):
    del keys["gemma3.attention.sliding_window_pattern"], keys["gemma3.rope.freq_base_swa"]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        *OTHER_LAYOUTS,
        ("mistral", fused_attention),
        ("qwen3.5", fused_attention),
        ("qwen3.5", fused_delta_net),
        ("qwen3.5", _layers_by_interval),
        ("glm4-moe-lite", _no_gating_function),
        ("glm4-moe-lite", _glm_draft),
        ("gemma3", _defaults_of_gemma),
    ],
)
def test_files_of_other_converters(name, edit, tmp_path):
    assert_is_family(float32_file(family_folder(name), tmp_path, edit), name)


def test_a_draft_survives_under_its_own_names(tmp_path):
    folder = with_draft("qwen3.5-moe", tmp_path / "model")
    file = written(folder, tmp_path / "a.gguf", "bf16")
    assert_is_family(file, "qwen3.5-moe")
    stored = {each.name: each.data for each in gguf.GGUFReader(file).tensors}
    gains = [stored[f"blk.4.nextn.{name}.weight"][0] for name in ("shared_head_norm", "enorm", "hnorm")]
    assert gains == [1, 1.25, 1.5]

    ours, original = (open_checkpoint(str(each), None) for each in (file, folder))
    assert (ours.config["num_hidden_layers"], ours.config["mtp_num_hidden_layers"]) == (4, 1)
    drafts = [
        {
            name: (each.shape, as_floats(each.read(), torch.float32).tolist())
            for name, each in checkpoint.stored_tensors().items()
            if name.startswith("mtp.")
        }
        for checkpoint in (ours, original)
    ]
    assert len(drafts[0]) == 20
    assert drafts[0] == drafts[1]


@pytest.mark.parametrize("pattern", [(0, 1, 1, 0, 1, 0), (0,) * 6])
def test_irregular_windows_survive(pattern, tmp_path):
    kinds = ["sliding_attention" if slides else "full_attention" for slides in pattern]
    folder = edited_copy(
        family_folder("gemma3"), tmp_path / "model", layer_types=kinds, final_logit_softcapping=2
    )
    file = written(folder, tmp_path / "a.gguf", "bf16")
    assert np.abs(prompt_logprobs(file) - prompt_logprobs(folder)).max() < 1e-4


@pytest.mark.parametrize("name", ["mistral-window", "qwen2-window"])
def test_a_window_that_llama_cpp_would_ignore_ends_the_context(name, tmp_path, caplog):
    llm = LLM(written(family_folder(name), tmp_path / "a.gguf", "bf16"))
    assert "the file's context is the window" in caplog.text
    with pytest.raises(RequestError, match=f"length is {WINDOW} tokens"):
        llm.generate([PROMPT])


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("qwen3-yarn", {}, "attention_bias of True"),
        ("qwen3-moe", {"norm_topk_prob": False}, "norm_topk_prob of False"),
        ("qwen3-moe-mixed", {"norm_topk_prob": True}, "mlp_only_layers of [1]"),
        ("gemma3-wrapped", {}, "query_pre_attn_scalar of 20"),
        ("qwen3.5-wrapped", {}, "linear_value_head_dim of 48"),
        ("glm4-moe-lite", {"rope_interleave": False}, "rope_interleave of False"),
        ("deepseek-v2", {"rope_parameters": {"rope_type": "yarn", "factor": 2}}, "YaRN"),
    ],
)
def test_what_llama_cpp_would_run_differently_is_not_written(name, changes, complaint, tmp_path):
    folder = edited_copy(family_folder(name), tmp_path / "model", **changes)
    done = livepath("quantize", folder, "-o", tmp_path / "a.gguf")
    assert f"GGUF has no place for this model's {complaint}" in done.stderr
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("name", "keys", "complaint"),
    [
        ("qwen3.5", {"qwen35.ssm.inner_size": None}, "qwen35.ssm.inner_size: Field required"),
        ("qwen3.5", {"qwen35.ssm.state_size": None}, "qwen35.ssm.state_size: Field required"),
        ("qwen3", {"qwen3.attention.head_count_kv": 2.0}, "head_count_kv: it must be a whole number"),
        ("qwen3.5", {"qwen35.ssm.time_step_rank": 0}, "qwen35.ssm.time_step_rank"),
        ("qwen3.5", {"qwen35.nextn_predict_layers": 9}, "qwen35.block_count"),
        ("gemma3", {"gemma3.attention.sliding_window": "wide"}, "must be a whole number, not 'wide'"),
        ("gemma3", {"gemma3.block_count": 2**32 - 1}, "gemma3.block_count"),
        ("deepseek-v2", {"deepseek2.expert_gating_func": 3}, "expert_gating_func 3 is not supported"),
        ("deepseek-v2", {"deepseek2.expert_weights_norm": True}, "only with sigmoid routing"),
        ("qwen3", {"general.architecture": "clip"}, "only a model's tower"),
    ],
)
def test_metadata_that_cannot_be_run(name, keys, complaint, tmp_path):
    with pytest.raises(ModelError, match=complaint):
        LLM(float32_file(family_folder(name), tmp_path, lambda own, tensors: own.update(keys)))


@pytest.mark.parametrize(
    ("label", "complaint"),
    [("blk.0.ssm_a", "no tensor blk.0.ssm_a,"), ("blk.3.attn_q_norm.weight", "no tensor blk.3.attn_q_norm")],
)
def test_a_missing_tensor_has_its_name_in_the_file(label, complaint, tmp_path):
    with pytest.raises(ModelError, match=complaint):
        LLM(float32_file(family_folder("qwen3.5"), tmp_path, lambda keys, tensors: tensors.pop(label)))
