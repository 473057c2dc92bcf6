"""Granite's mixture of experts, on tiny random checkpoints."""

import numpy as np
import pytest
import torch

from tests.engine.checkpoints import MOE, random_prompt, save_llama
from tests.engine.graph.test_replay import assert_same, counters
from tests.engine.models.test_llama import assert_as_close_as_transformers, ours, theirs
from tests.engine.probes import every_logprob, logprobs, open_llm


def test_logits_equal_transformers(tmp_path, instruction_set):
    folder = save_llama(tmp_path, **MOE, intermediate_size=104)  # transformers needs a multiple of 8
    token_ids, actual = ours(folder, dtype="float32")
    assert np.abs(actual - theirs(folder, token_ids)).max() < 1e-4
    assert_as_close_as_transformers(folder, torch.bfloat16, instruction_set=instruction_set)


@pytest.mark.parametrize("quantization", [None, "q4_0"])
def test_routing_replays_inside_one_segment(moe, instruction_set, quantization):
    graphed, eager = (
        open_llm(moe, instruction_set=instruction_set, quantization=quantization, enforce_eager=each)
        for each in (False, True)
    )
    assert_same(graphed, eager, [random_prompt(5 + seed, seed) for seed in range(3)], every_logprob(6))
    assert counters(graphed) == {"full": 1, "piecewise": 0, "segments": 1, "breaks": 0, "replays": 4}


@pytest.mark.parametrize("settings", [{}, {"quantization": "q8_0", "kv_cache_dtype": "q8_0"}], ids=str)
def test_logits_are_invariant_to_batch_chunking_and_threads(moe, instruction_set, settings):
    def last(prompts, **own):
        llm = open_llm(moe, instruction_set=instruction_set, **settings, **own)
        return logprobs(llm.generate(prompts, every_logprob(5))[-1])

    prompts = [random_prompt(length, length) for length in (3, 30, 11, 50)]
    alone = last(prompts[-1:], threads=1)
    assert np.array_equal(last(prompts, threads=3), alone)
    assert np.array_equal(last(prompts, threads=2, max_num_batched_tokens=7), alone)
