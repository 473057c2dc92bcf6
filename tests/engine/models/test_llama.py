"""Tiny random models of every supported shape, against transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.engine.checkpoints import GRANITE, edited_copy, random_prompt, save_llama
from tests.engine.probes import every_logprob, open_llm, scored, table

LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
VARIANTS = {
    "plain": {},
    "tied": {"tie_word_embeddings": True},
    "biased": {"attention_bias": True, "mlp_bias": True},
    "multi-head": {"num_key_value_heads": 6, "head_dim": 12, "rms_norm_eps": 0.01},
    "sharded": {"max_shard_size": "40KB"},
    "float16 file": {"dtype": torch.float16},
    "float32 file": {"dtype": torch.float32},
    "llama3 rope": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3}},
    "linear rope": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
    "dynamic rope": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
    "yarn rope": {"rope_parameters": {"rope_theta": 1e4, **YARN}},
    "granite": GRANITE,
}


def ours(folder, **settings):
    """Through 270 prompt tokens and 36 decode steps, which cross cache blocks and an attention span."""
    (result,) = open_llm(folder, **settings).generate(
        [random_prompt(270)], every_logprob(36, prompt_logprobs=-1)
    )
    output = result.outputs[0]
    return result.prompt_token_ids + output.token_ids, table(result.prompt_logprobs[1:] + output.logprobs)


def theirs(folder, token_ids, dtype=torch.float32):
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)(
            torch.tensor([token_ids[:-1]])
        ).logits
    return logits[0].float().log_softmax(-1).numpy()


def assert_as_close_as_transformers(folder, their_dtype, **settings):
    token_ids, actual = ours(folder, **settings)
    exact = theirs(folder, token_ids)
    assert np.abs(actual - exact).mean() <= np.abs(theirs(folder, token_ids, their_dtype) - exact).mean()


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    folder = save_llama(tmp_path, **VARIANTS[variant])
    assert (folder / "model.safetensors.index.json").exists() == (variant == "sharded")
    token_ids, actual = ours(folder, dtype="float32")
    assert np.abs(actual - theirs(folder, token_ids)).max() < 1e-4
    assert_as_close_as_transformers(folder, torch.bfloat16)


def test_every_instruction_set(tiny, instruction_set):
    assert_as_close_as_transformers(tiny, torch.bfloat16, instruction_set=instruction_set)


def test_float16(tiny):
    assert_as_close_as_transformers(tiny, torch.float16, dtype="half")


def test_rope_as_older_configs_spell_it(tiny, tmp_path):
    scaling = {"type": "llama3", **LLAMA3}
    folder = edited_copy(tiny, tmp_path, rope_parameters=None, rope_theta=5e5, rope_scaling=scaling)
    token_ids, actual = ours(folder, dtype="float32")
    assert np.abs(actual - theirs(folder, token_ids)).max() < 1e-4
    assert np.abs(actual - theirs(tiny, token_ids)).max() > 0.1


def test_amx_changes_the_rounding_of_bfloat16_products_alone(wide):
    def both(**settings):
        return [scored(wide, instruction_set=name, **settings) for name in ("amx_emulated", "portable")]

    assert not np.array_equal(*both())
    assert np.array_equal(*both(quantization="q4_0", kv_cache_dtype="q8_0"))
