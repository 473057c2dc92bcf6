"""Checks of tensor parallelism that each start their own ranks."""

import os
import signal

import numpy as np
import pytest

from livepath import LLM, SamplingParams
from livepath.errors import RankError, SettingsError
from tests.engine.checkpoint.family_files import as_logprobs, prompt_logprobs
from tests.engine.checkpoints import copy_with_weights, random_prompt, save_llama
from tests.engine.families import family_folder, prompt_logits
from tests.engine.parallel.probes import (
    FLOAT32_BOUND,
    NATIVE_BOUND,
    await_end,
    free_port,
    prompt_and_answer,
    workers,
)
from tests.engine.parallel.test_failures import BRIEF, ENDLESS, when
from tests.engine.parallel.test_logits import UNEVEN
from tests.engine.probes import every_logprob, logprobs, metric, open_llm, starting

pytestmark = pytest.mark.slow


@pytest.fixture
def interruptible():
    """A shell's background jobs ignore SIGINT, and so would a test run as one."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def is_generating(llm):
    return lambda: metric(llm, "vllm:generation_tokens_total") > 20


def test_an_interrupt_spares_the_ranks_and_a_stopped_one_times_out(long, interruptible):
    llm = LLM(long, tensor_parallel_size=2, distributed_timeout_seconds=4)
    expected = llm.generate("a", BRIEF)[0].outputs[0].token_ids
    with (
        when(is_generating(llm), lambda: os.kill(os.getpid(), signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        llm.generate("a", SamplingParams(**ENDLESS))
    assert llm.generate("a", BRIEF)[0].outputs[0].token_ids == expected

    (worker,) = workers()
    worker.suspend()
    with pytest.raises(RankError, match=r"Rank 1 was lost: it has been silent for 4 seconds"):
        llm.generate("a", BRIEF)
    await_end([worker])


def test_nodes_with_other_weights_are_refused_on_both(tiny, tmp_path):
    tuned = copy_with_weights(tiny, tmp_path, lambda weights: weights["lm_head.weight"].mul_(2))
    port = free_port()
    flags = ["-tp", 2, "--nnodes", 2, "--master-port", port, "--node-rank", 1, "--headless"]
    with starting("serve", tuned, *flags) as (node, read_log):
        with pytest.raises(SettingsError, match="differ in the digest of the model's weights"):
            LLM(tiny, tensor_parallel_size=2, nnodes=2, master_port=port)
        assert node.wait(20) == 1
        assert "differ in the digest of the model's weights" in read_log()


def test_three_ranks_are_invariant_to_the_batch_and_drafts(tmp_path):
    small = {"max_num_batched_tokens": 24, "spec_method": "ngram", "spec_tokens": 3}
    model = save_llama(tmp_path, **UNEVEN)
    llm = open_llm(model, tensor_parallel_size=3, **small)
    prompts = [random_prompt(length, seed=length) * 3 for length in (2, 9, 20)]
    together = llm.generate(prompts, every_logprob(12))
    for prompt, result in zip(prompts, together, strict=True):
        assert np.array_equal(logprobs(llm.generate([prompt], every_logprob(12))[0]), logprobs(result))
    assert metric(llm, "vllm:spec_decode_num_draft_tokens_total") > 0
    assert np.abs(prompt_and_answer(llm) - prompt_and_answer(open_llm(model))).max() < NATIVE_BOUND


@pytest.mark.parametrize(("name", "changes"), [("gemma3", {"num_key_value_heads": 1}), ("glm4-moe-lite", {})])
def test_a_shared_kv_head_and_latent_attention_equal_transformers(name, changes):
    model = family_folder(name, **changes)
    errors = prompt_logprobs(model, tensor_parallel_size=2) - as_logprobs(prompt_logits(model))
    assert np.abs(errors).max() < FLOAT32_BOUND
