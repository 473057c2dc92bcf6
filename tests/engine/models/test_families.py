"""Every family, on tiny random checkpoints saved by transformers, through `LLM`."""

import json

import numpy as np
import pytest
import torch

from livepath.graph import ForwardBatch
from tests.engine.checkpoints import edited_copy, random_prompt
from tests.engine.families import FAMILIES, PROMPT, family_folder, prompt_logits, reference_logits
from tests.engine.probes import (
    block_bytes,
    divergences,
    every_logprob,
    logprobs,
    metric,
    open_llm,
    scored,
    table,
)

# Native results against float32's, as KL divergence at each position. Rounding now and then sends a
# token to another expert, so the bound is on nine positions in ten.
NATIVE_BOUND = 1e-3
QUANTIZED_BOUND = 2e-2
DECODE_STEPS = 36
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request):
    return family_folder(request.param)


def log_softmax(logits):
    return torch.from_numpy(logits).log_softmax(-1).numpy()


def prefill_and_decode(folder, **settings):
    """Log-probabilities through 45 prompt tokens and the decode steps, ours and then transformers'."""
    (result,) = open_llm(folder, **settings).generate(
        [PROMPT[:45]], every_logprob(DECODE_STEPS, prompt_logprobs=-1)
    )
    output = result.outputs[0]
    expected = reference_logits(folder, PROMPT[:45] + output.token_ids[:-1])
    return table(result.prompt_logprobs[1:] + output.logprobs), log_softmax(expected)


def assert_within(actual, expected, bound):
    assert np.quantile(divergences(expected, actual), 0.9) < bound


def test_float32_logits_equal_transformers(folder):
    actual, expected = prefill_and_decode(folder, dtype="float32")
    assert np.abs(actual - expected).max() < 1e-4


def test_native_logits_are_close(folder):
    assert_within(*prefill_and_decode(folder), NATIVE_BOUND)


def test_quantized_logits_are_close(folder):
    (result,) = open_llm(folder, quantization="q8_0").generate([PROMPT], every_logprob(1, prompt_logprobs=-1))
    assert_within(table(result.prompt_logprobs[1:]), log_softmax(prompt_logits(folder))[:-1], QUANTIZED_BOUND)


def test_a_capture_and_three_replays_equal_eager(folder):
    eager, captured = open_llm(folder, enforce_eager=True), open_llm(folder, spec_method="none")
    # The prefill and the first decode step are cold. The next is captured and then runs, as three more do.
    expected, actual = (
        logprobs(llm.generate([PROMPT[:29]], every_logprob(6))[0]) for llm in (eager, captured)
    )
    assert np.array_equal(actual, expected)
    assert metric(eager, "livepath:graph_replays_total") == 0
    assert metric(captured, "livepath:graph_replays_total") == 4
    assert metric(captured, "livepath:graph_scopes_total", mode="full") == 1
    assert metric(captured, "livepath:graph_segments_captured_total") == 1
    assert metric(captured, "livepath:graph_breaks_registered_total") == 0


def test_batch_invariance(folder):
    prompts = [PROMPT[:50], PROMPT[:37] + random_prompt(9, seed=1), *(random_prompt(n, n) for n in (3, 5))]
    params = every_logprob(DECODE_STEPS, logprobs=5)

    def scores(llm, prompts):
        outputs = [result.outputs[0] for result in llm.generate(prompts, params)]
        assert all(np.isfinite(output.cumulative_logprob) for output in outputs)
        return [output.logprobs for output in outputs]

    lonely = open_llm(folder, enable_prefix_caching=False, threads=1, spec_method="none")
    alone = [scores(lonely, [prompt])[0] for prompt in prompts]

    chunked = open_llm(folder, max_num_batched_tokens=7, threads=3, spec_method="none")
    assert scores(chunked, prompts) == alone
    assert metric(chunked, "livepath:graph_breaks_registered_total") > 0

    cramped = open_llm(folder, kv_cache_memory_bytes=8 * block_bytes(folder))
    assert scores(cramped, prompts) == alone
    assert metric(cramped, "vllm:num_preemptions_total") > 0

    warm = open_llm(folder)
    assert [scores(warm, [prompt])[0] for prompt in prompts] == alone
    assert metric(warm, "vllm:prefix_cache_hits_total") == 32


@pytest.mark.parametrize("name", ["gemma3-wrapped", "qwen3.5-wrapped", "omni"])
def test_an_image_is_refused_by_name(name):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(ValueError, match="image_url"):
        open_llm(family_folder(name)).chat([{"role": "user", "content": [image]}])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gemma3", {"final_logit_softcapping": 2.0}),
        ("glm4-moe-lite", {"rope_interleave": False, "norm_topk_prob": False, "attention_bias": True}),
        ("qwen3.5", {"attention_bias": True}),
        ("gpt-oss", {"swiglu_limit": 0.8, "swiglu_alpha": 1.1}),
        ("lfm2", {"conv_bias": True, "conv_L_cache": 4, "block_ffn_dim_multiplier": 1.5}),
        ("lfm2-moe", {"use_expert_bias": False, "norm_topk_prob": False, "routed_scaling_factor": 1.5}),
        ("phi3", {"sliding_window": 20}),
        ("ministral3-wrapped", {"text_config": FAMILIES["mistral"][1] | {"model_type": "mistral"}}),
        ("qwen3", {"rope_parameters": YARN | {"factor": None, "rope_theta": 5000.0}}),
        ("qwen3-moe", {"decoder_sparse_step": 2, "use_sliding_window": True, "sliding_window": 9}),
    ],
)
def test_switches_that_published_checkpoints_leave_alone(name, changes):
    actual, expected = prefill_and_decode(family_folder(name, **changes), dtype="float32")
    assert np.abs(actual - expected).max() < 1e-4


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("qwen3", {"rope_scaling": YARN}),
        ("qwen3", {"rope_parameters": YARN}),
        ("qwen3", {"rope_theta": 700.0}),
        ("qwen3.5-wrapped", {"text_config": {"rope_parameters": YARN}}),
        ("gemma3-wrapped", {"rope_scaling": YARN}),
    ],
)
def test_an_override_of_rope_equals_the_same_edit_of_the_config(tmp_path, name, overrides):
    folder = family_folder(name)
    config = json.loads((folder / "config.json").read_text())
    rope = config.get("text_config", config)["rope_parameters"]
    rope.get("full_attention", rope).update(overrides if "rope_theta" in overrides else YARN)
    expected = scored(edited_copy(folder, tmp_path, **config))
    assert np.array_equal(scored(folder, hf_overrides=overrides), expected)
    assert not np.array_equal(scored(folder), expected)


def test_longrope_takes_its_short_factors_for_a_short_context():
    folder = family_folder("phi3")
    expected = log_softmax(reference_logits(folder, random_prompt(30)))[:-1]
    assert np.abs(scored(folder, 30, dtype="float32", max_model_len=32) - expected).max() < 1e-4
    assert np.abs(scored(folder, 30, dtype="float32", max_model_len=33) - expected).max() > 0.01


def test_a_long_prompt_skips_rows_that_give_no_logits(folder, monkeypatch):
    """Asking for the prompt's log-probabilities makes every row go through every layer."""
    narrowed, steps = ForwardBatch.narrowed, []
    monkeypatch.setattr(ForwardBatch, "narrowed", lambda *given: steps.append(1) or narrowed(*given))
    llm = open_llm(folder, enable_prefix_caching=False, max_num_batched_tokens=75)
    prompts = [PROMPT, PROMPT[:9], PROMPT[:70]]
    whole = [logprobs(each) for each in llm.generate(prompts, every_logprob(3, prompt_logprobs=0))]
    assert not steps
    assert np.array_equal([logprobs(each) for each in llm.generate(prompts, every_logprob(3))], whole)
    config = json.loads((folder / "config.json").read_text())
    assert bool(steps) != (
        "kv_lora_rank" in config
        or "linear_attention" in config.get("text_config", config).get("layer_types", [])[-1:]
    )


def test_scaling_added_to_a_config_keeps_its_base(tmp_path):
    edited = edited_copy(family_folder("qwen3"), tmp_path, rope_scaling=YARN)
    assert np.array_equal(scored(edited), scored(family_folder("qwen3"), hf_overrides={"rope_scaling": YARN}))


def test_the_latent_norms_use_the_configs_epsilon(tmp_path):
    """As in llama.cpp and vLLM. transformers has a fixed one there, so the oracle is given the config's."""
    from transformers import AutoModelForCausalLM

    folder = edited_copy(family_folder("glm4-moe-lite"), tmp_path, rms_norm_eps=0.05)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for name, module in model.named_modules():
        if name.endswith("_a_layernorm"):
            module.variance_epsilon = 0.05
    with torch.no_grad():
        expected = model(torch.tensor([random_prompt(40)])).logits[0, :-1].log_softmax(-1).numpy()
    assert np.abs(scored(folder, dtype="float32") - expected).max() < 1e-4
