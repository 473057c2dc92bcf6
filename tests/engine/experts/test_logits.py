"""A streamed model's logits are the resident model's, bit for bit, while experts are evicted all the time."""

import numpy as np
import pytest
import torch

from tests.engine.checkpoint.family_files import float32_file, fused_experts
from tests.engine.checkpoint.test_fp8 import saved
from tests.engine.checkpoint.test_layouts import stack_experts
from tests.engine.checkpoints import MOE, copy_with_weights, save_llama
from tests.engine.experts.probes import PROMPTS, answers, counters, streamed
from tests.engine.families import family_folder
from tests.engine.gguf_files import save_gguf, written
from tests.engine.probes import every_logprob, logprobs, metric, open_llm, weight_bytes
from tests.engine.speculation.conftest import inject, insistent  # noqa: F401  (fixtures)
from tests.engine.speculation.drafts import with_mtp

FAMILIES = [
    "mixtral",
    "qwen3-moe",
    "qwen3.5-moe-wrapped",
    "deepseek-v2",
    "glm4-moe-lite",
    "omni",
    "gemma4-moe-wrapped",
    "gpt-oss",
    "lfm2-moe",
]


def assert_streams(model, **settings):
    llm = streamed(model, **settings)
    assert np.array_equal(answers(llm), answers(open_llm(model, threads=1, **settings)))
    assert counters(llm)["evictions"] > 0 and counters(llm)["exhausted"] > 0
    return llm


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_from_safetensors_and_gguf(family, tmp_path):
    assert_streams(family_folder(family))
    assert_streams(written(family_folder(family), tmp_path / "model.gguf", "q4_0"))


@pytest.mark.parametrize(
    "settings",
    [
        {"quantization": "q8_0"},
        {"dtype": "float32"},
        {"dtype": "float16", "quantization": "q4_0"},
        {"enforce_eager": True},
        {"expert_prefetch": False, "expert_direct_io": False},
        {"max_num_batched_tokens": 5, "instruction_set": "portable"},
    ],
    ids=str,
)
def test_settings(moe, settings):
    assert_streams(moe, **settings)


def test_threads_change_nothing_and_the_rest_of_a_step_replays(moe):
    llm = open_llm(moe, threads=3, expert_cache="3MiB")
    assert np.array_equal(answers(llm), answers(open_llm(moe, threads=1)))
    graph = [metric(llm, f"livepath:graph_{name}_total") for name in ("breaks_registered", "replays")]
    assert graph == [2, 4]  # a break for each layer


def test_blocks_stay_quantised_and_layers_may_differ(moe, tmp_path):
    kinds = {"0.ffn_down": "Q6_K", "1.ffn_gate": "Q5_0", "1.ffn_down": "TQ2_0", "0.ffn_gate": "IQ2_S"}
    save_gguf(moe, tmp_path / "model.gguf", lambda label: kinds.get(label[4:14], "Q4_K"))
    assert weight_bytes(assert_streams(tmp_path / "model.gguf"))["Q6_K"] == 3 * 256 * 210


def test_dense_layers_between_the_others():
    assert_streams(family_folder("qwen3-moe-mixed"))


def test_stacked_and_fused_experts(tmp_path):
    assert_streams(copy_with_weights(family_folder("qwen3-moe"), tmp_path / "stacked", stack_experts))
    assert_streams(float32_file(family_folder("qwen3.5-moe"), tmp_path, fused_experts))


def test_shards_of_float32_with_widths_that_fill_no_panel(tmp_path):
    assert_streams(
        save_llama(tmp_path, **MOE, intermediate_size=104, dtype=torch.float32, max_shard_size="200KB")
    )


def test_fp8(tmp_path):
    def stack(weights):
        scales = {
            label: weights.pop(label) for label in [*weights] if ".experts." in label and "scale" in label
        }
        stack_experts(weights)
        stack_experts(scales, "_scale_inv")
        weights.update(scales)

    assert_streams(saved("deepseek-v2", tmp_path / "apart")[0], quantization="q8_0")
    config = {"quant_method": "fp8", "weight_block_size": [16, 28]}
    assert_streams(saved("qwen3-moe", tmp_path / "stacked", [16, 28], config, edit=stack)[0])


@pytest.mark.parametrize("method", ["mtp", "draft_model"])
def test_speculation(method, inject):  # noqa: F811
    model = with_mtp("qwen3.5-moe")
    plain = open_llm(model, threads=1).generate(PROMPTS, every_logprob(12))
    inject(plain)
    draft = {"method": method, "num_speculative_tokens": 3, "model": None if method == "mtp" else model}
    llm = streamed(model, speculative_config=draft)
    for ours, theirs in zip(llm.generate(PROMPTS, every_logprob(12)), plain, strict=True):
        assert np.array_equal(logprobs(ours), logprobs(theirs))
    assert metric(llm, "vllm:spec_decode_num_accepted_tokens_total") > 0 < counters(llm)["evictions"]
