"""A request's logits are the same, bit for bit, whatever else happens around it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.checkpoints import random_prompt
from tests.engine.probes import every_logprob, logprobs, metric, open_llm

BLOCK_BYTES = 2 * 2 * 2 * 16 * 32 * 2  # layers, heads, keys and values, tokens, padded head size, bf16
PROMPT = random_prompt(530)  # three attention spans
PARAMS = every_logprob(40, temperature=1, seed=7)
OTHERS = [random_prompt(length, length) for length in (1, 17, 90, 301)]


@pytest.fixture(scope="module")
def check(tiny, instruction_set):
    alone = open_llm(
        tiny,
        instruction_set=instruction_set,
        enforce_eager=True,
        threads=1,
        max_num_batched_tokens=1024,
        spec_method="none",
    )
    expected = logprobs(alone.generate([PROMPT], PARAMS)[0])

    def check(before=(), beside=(), **settings):
        llm = open_llm(tiny, instruction_set=instruction_set, **settings)
        llm.generate(list(before), PARAMS)
        result = llm.generate([*beside, PROMPT], PARAMS)[-1]
        assert np.array_equal(logprobs(result), expected)
        assert metric(llm, "vllm:kv_cache_usage_perc") == 0
        return llm, result

    return check


def test_in_a_batch(check):
    llm, _ = check(beside=OTHERS)
    # 200 tokens in about 40 steps: the sequences really shared them.
    assert 30 < metric(llm, "livepath:graph_replays_total") < 45


@pytest.mark.parametrize("chunk", [1, 7, 33, 256])
def test_chunked(check, chunk):
    llm, _ = check(max_num_batched_tokens=chunk, enforce_eager=True, spec_method="none")
    # Each of the two layers has a break point. A chunk that gives no logits stops before the second.
    early_chunks = (len(PROMPT) - 1) // chunk
    assert metric(llm, "livepath:graph_break_points_reached_total") == early_chunks + 2 * 40


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_on_any_number_of_threads(check, threads):
    check(threads=threads, beside=OTHERS[:2])


@pytest.mark.parametrize(("shared", "hit"), [(530, 528), (300, 288), (15, 0)])
def test_after_a_prefix_hit(check, shared, hit):
    llm, result = check(before=[[*PROMPT[:shared], 0]])
    assert result.num_cached_tokens == metric(llm, "vllm:prefix_cache_hits_total") == hit


def test_without_prefix_caching(check):
    _, result = check(before=[PROMPT], enable_prefix_caching=False)
    assert result.num_cached_tokens == 0


@pytest.mark.parametrize("caching", [True, False])
def test_after_preemption(check, caching):
    llm, _ = check(beside=OTHERS[:2], kv_cache_memory_bytes=38 * BLOCK_BYTES, enable_prefix_caching=caching)
    assert metric(llm, "vllm:num_preemptions_total") > 0


@pytest.fixture(scope="module")
def quiet(tiny):
    return open_llm(tiny, enforce_eager=True, enable_prefix_caching=False, spec_method="none")


@settings(max_examples=40)
@given(
    requests=st.lists(
        st.tuples(st.integers(1, 70), st.integers(0, 1), st.integers(1, 25), st.booleans()), max_size=9
    ),
    blocks=st.integers(6, 14),
    chunk=st.integers(1, 80),
    batch=st.integers(1, 9),
)
def test_in_any_mix_on_a_crowded_cache(tiny, quiet, requests, blocks, chunk, batch):
    llm = open_llm(
        tiny, kv_cache_memory_bytes=blocks * BLOCK_BYTES, max_num_batched_tokens=chunk, max_num_seqs=batch
    )
    prompts = [random_prompt(length, family) for length, family, _, _ in requests]
    params = [
        every_logprob(tokens, temperature=1, seed=index, logprobs=2, prompt_logprobs=1 if scored else None)
        for index, (_, _, tokens, scored) in enumerate(requests)
    ]
    for prompt, own, result in zip(prompts, params, llm.generate(prompts, params), strict=True):
        (alone,) = quiet.generate([prompt], own)
        assert (result.outputs, result.prompt_logprobs) == (alone.outputs, alone.prompt_logprobs)
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0
