"""Asynchronous scheduling: a step is submitted while the host holds only placeholders for its token ids."""

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath import SamplingParams, StructuredOutputsParams
from livepath.errors import GenerationError
from livepath.runtime import runner
from tests.engine.checkpoints import random_prompt
from tests.engine.families import FAMILIES, PROMPT, family_folder
from tests.engine.probes import block_bytes, every_logprob, logprobs, metric, open_llm, served_metric, serving
from tests.engine.runtime.test_batch_invariance import BLOCK_BYTES

FROM_DEVICE = "livepath:graph_device_refreshes_total"


@pytest.fixture(scope="module")
def plain(tiny):
    return open_llm(tiny, enforce_eager=True, enable_prefix_caching=False)


@pytest.mark.parametrize("name", FAMILIES)
def test_no_family_replays_the_hosts_ids(name):
    prompts, params = [PROMPT[:29], PROMPT[40:43]], every_logprob(7, temperature=1, seed=3)
    ahead, in_turn = (open_llm(family_folder(name), async_scheduling=is_on) for is_on in (True, False))
    for actual, expected in zip(*(llm.generate(prompts, params) for llm in (ahead, in_turn)), strict=True):
        assert np.array_equal(logprobs(actual), logprobs(expected))
    assert any(actual.outputs[0].token_ids[:-1]), "the placeholder, 0, must be a wrong id somewhere"
    assert metric(ahead, "livepath:graph_replays_total") == 5
    assert metric(ahead, "livepath:graph_host_refreshes_total") == 7
    assert (metric(ahead, FROM_DEVICE), metric(in_turn, FROM_DEVICE)) == (6, 0)


@pytest.mark.parametrize("how", [{"enforce_eager": True}, {"dtype": "float32"}])
def test_nor_does_an_eager_step_read_them(tiny, how):
    ahead, in_turn = (open_llm(tiny, async_scheduling=is_on, **how) for is_on in (True, False))
    actual, expected = (llm.generate([random_prompt(9)], every_logprob(6))[0] for llm in (ahead, in_turn))
    assert np.array_equal(logprobs(actual), logprobs(expected))
    assert any(actual.outputs[0].token_ids[:-1]), "the placeholder, 0, must be a wrong id somewhere"
    assert metric(ahead, FROM_DEVICE) == 5


CONTROLS = [
    {},
    {"presence_penalty": 1.5, "repetition_penalty": 1.3},
    {"prompt_logprobs": 1},
    {"stop_token_ids": list(range(0, 128, 4)), "min_tokens": 2},
    {"stop": ["a", "e", "t"]},
    {"n": 2},
]


@settings(max_examples=40)
@given(
    requests=st.lists(
        st.tuples(st.integers(1, 70), st.integers(0, 1), st.integers(1, 25), st.sampled_from(CONTROLS)),
        max_size=9,
    ),
    blocks=st.integers(6, 14),
    chunk=st.integers(1, 80),
    batch=st.integers(1, 9),
)
def test_any_mix_on_a_crowded_cache(tiny, plain, requests, blocks, chunk, batch):
    llm = open_llm(
        tiny,
        async_scheduling=True,
        kv_cache_memory_bytes=blocks * BLOCK_BYTES,
        max_num_batched_tokens=chunk,
        max_num_seqs=batch,
    )
    prompts = [random_prompt(length, family) for length, family, _, _ in requests]
    params = [
        every_logprob(tokens, temperature=1, seed=index, logprobs=2, **controls)
        for index, (_, _, tokens, controls) in enumerate(requests)
    ]
    for result, alone in zip(llm.generate(prompts, params), plain.generate(prompts, params), strict=True):
        assert (result.outputs, result.prompt_logprobs) == (alone.outputs, alone.prompt_logprobs)
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0


def test_recurrent_states_survive_preemption_and_serve_the_next_turn():
    folder = family_folder("qwen3.5")
    ahead = open_llm(folder, async_scheduling=True, kv_cache_memory_bytes=8 * block_bytes(folder))
    in_turn = open_llm(folder, enable_prefix_caching=False)
    prompts, params = [PROMPT[:50], random_prompt(37)], every_logprob(36, logprobs=3)
    results = ahead.generate(prompts, params)
    assert [each.outputs for each in results] == [each.outputs for each in in_turn.generate(prompts, params)]
    assert metric(ahead, "vllm:num_preemptions_total") > 0

    next_turn = [prompts[1] + results[1].outputs[0].token_ids + [5]]
    (result,) = ahead.generate(next_turn, params)
    assert result.num_cached_tokens == 64
    assert result.outputs == in_turn.generate(next_turn, params)[0].outputs
    assert metric(ahead, "livepath:state_slots_in_use") == 0


def test_a_grammar_sees_each_token_before_it_masks_the_next(tiny, plain):
    grammar = StructuredOutputsParams(regex="(ab|cd){4}")
    params = SamplingParams(temperature=1, seed=1, max_tokens=20, structured_outputs=grammar)
    ahead = open_llm(tiny, async_scheduling=True)
    (result,) = ahead.generate([random_prompt(5)], params)
    assert result.outputs == plain.generate([random_prompt(5)], params)[0].outputs
    assert len(result.outputs[0].text) == 8
    assert metric(ahead, FROM_DEVICE) > 0


def test_a_failed_step_leaves_nothing_behind(tiny, plain, monkeypatch):
    llm, submit = open_llm(tiny, async_scheduling=True), runner.Runner.submit

    def fail_in_flight(self, chunks):
        if chunks[0].start == 11:
            raise OSError("the device is gone")
        return submit(self, chunks)

    with monkeypatch.context() as patch:
        patch.setattr(runner.Runner, "submit", fail_in_flight)
        with pytest.raises(GenerationError, match="the device is gone"):
            llm.generate([random_prompt(9)], every_logprob(8))
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0
    actual, expected = (each.generate([random_prompt(20)], every_logprob(8))[0] for each in (llm, plain))
    assert np.array_equal(logprobs(actual), logprobs(expected))


def test_speculation_turns_it_off_and_says_so(tiny, caplog):
    llm = open_llm(tiny, async_scheduling=True, speculative_config={"method": "ngram"})
    llm.generate([random_prompt(9)], every_logprob(4))
    assert "--async-scheduling has no effect" in caplog.text
    assert metric(llm, FROM_DEVICE) == 0


def test_through_serve_with_a_client_that_hangs_up(tiny, plain):
    prompt = random_prompt(9)
    request = {"prompt": prompt, "temperature": 0, "ignore_eos": True}
    with serving("serve", tiny, "--async-scheduling") as url:
        endless = request | {"max_tokens": 900, "stream": True}
        with httpx.stream("POST", f"{url}/v1/completions", json=endless) as stream:
            next(stream.iter_lines())
        answer = httpx.post(f"{url}/v1/completions", json=request | {"max_tokens": 12}).json()
        assert served_metric(url, FROM_DEVICE) >= 11
    assert answer["choices"][0]["text"] == plain.generate([prompt], every_logprob(12))[0].outputs[0].text
