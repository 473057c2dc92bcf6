"""A hybrid model resumes only from saved recurrent states, and must match a cold run when it does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath import SamplingParams
from livepath.errors import SettingsError
from tests.engine.checkpoints import random_prompt
from tests.engine.families import family_folder
from tests.engine.probes import block_bytes, metric, open_llm

PARAMS = SamplingParams(temperature=0, max_tokens=3, logprobs=3, ignore_eos=True)


@pytest.fixture(scope="module")
def hybrid():
    return family_folder("qwen3.5-wrapped")


@pytest.fixture(scope="module")
def cold(hybrid):
    return open_llm(hybrid, enable_prefix_caching=False)


def with_slots(folder, slots, **others):
    room = slots * block_bytes(folder, "state_cache_memory_bytes")
    return open_llm(folder, state_cache_memory_bytes=room, **others)


def cached_tokens(llm, cold, prompt, params=PARAMS):
    (result,) = llm.generate(prompt, params)
    assert result.outputs == cold.generate(prompt, params)[0].outputs
    return result.num_cached_tokens


def test_a_shared_prefix_with_another_tail(hybrid, cold):
    llm, shared = open_llm(hybrid), random_prompt(200)
    hits = [cached_tokens(llm, cold, shared + random_prompt(90, seed)) for seed in (1, 2, 3, 3)]
    # The second resumes near the branch and saves a state right at it, for the third.
    assert hits == [0, 160, 192, 288]


def test_the_next_turn_resumes_after_the_answer(hybrid, cold):
    llm, prompt = open_llm(hybrid), random_prompt(20)
    (first,) = llm.generate(prompt, SamplingParams(temperature=0, max_tokens=70, ignore_eos=True))
    assert cached_tokens(llm, cold, prompt + first.outputs[0].token_ids + [5, 6]) == 80


def test_a_long_answer_does_not_push_out_other_states(hybrid, cold):
    llm, kept = with_slots(hybrid, 5), random_prompt(20)
    assert cached_tokens(llm, cold, kept) == 0
    llm.generate([1, 2, 3], SamplingParams(max_tokens=200, ignore_eos=True))
    assert cached_tokens(llm, cold, kept) == 16


@settings(max_examples=12)
@given(
    slots=st.integers(1, 7),
    cuts=st.lists(st.integers(0, 90), min_size=2, max_size=6),
    tokens=st.integers(5, 70),
)
def test_any_number_of_slots(hybrid, cold, slots, cuts, tokens):
    llm = with_slots(hybrid, slots, max_num_batched_tokens=tokens)
    prompts = [random_prompt(90)[:cut] + random_prompt(7, cut) for cut in cuts]
    expected = [result.outputs for result in cold.generate(prompts, PARAMS)]
    for _ in range(2):
        assert [result.outputs for result in llm.generate(prompts, PARAMS)] == expected
    assert metric(llm, "livepath:state_slots_in_use") == 0


def test_a_latent_cache_is_not_quantised():
    with pytest.raises(SettingsError, match="latent attention"):
        open_llm(family_folder("deepseek-v2"), kv_cache_dtype="q8_0")
