"""Who gets each step. Waits are counted in steps, under the default batch size and token budget."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath import SamplingParams
from livepath.config import EngineSettings
from livepath.runtime.fairness import PATIENCE
from livepath.runtime.loading import load_engine
from livepath.runtime.sequence import Sequence
from tests.engine.checkpoints import random_prompt, save_llama
from tests.engine.families import family_folder
from tests.engine.probes import block_bytes
from tests.engine.runtime.test_batch_invariance import BLOCK_BYTES

BUDGET = EngineSettings.max_num_batched_tokens
ENDLESS = 10_000
seeds = itertools.count()


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("long"), max_position_embeddings=1 << 20)


def start(model, blocks=4096, **options):
    options = {"kv_cache_memory_bytes": blocks * BLOCK_BYTES, "threads": 1} | options
    return load_engine(str(model), EngineSettings(**options))


def ask(engine, *prompts, tokens=1, n=1, priority=0):
    """Queues one request. A number stands for a new prompt of that length."""
    params, processor = SamplingParams(max_tokens=tokens, n=n, ignore_eos=True, seed=1), engine.processor
    prompts = [random_prompt(each, next(seeds)) if isinstance(each, int) else each for each in prompts]
    sequences = [
        sequence
        for prompt in prompts
        for sequence in Sequence.for_request(
            processor.request(processor.token_prompt(prompt), params, priority)
        )
    ]
    engine.add(sequences)
    return sequences


def steps_for(engine, sequences, meanwhile=lambda: None):
    for steps in range(3000):
        if all(sequence.finish_reason for sequence in sequences):
            assert {sequence.finish_reason for sequence in sequences} == {"length"}
            return steps
        meanwhile()
        engine.step()
    pytest.fail("they never finished")


def advance(engine, steps):
    for _ in range(steps):
        engine.step()


def preemptions(engine):
    (family,) = (each for each in engine.metrics.registry.collect() if each.name == "vllm:num_preemptions")
    return family.samples[0].value


@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_a_short_prompt_waits_out_no_long_one(long, priority):
    engine = start(long)
    for _ in range(3):
        ask(engine, 8000)
    engine.step()
    assert steps_for(engine, ask(engine, 10, tokens=3, priority=priority)) == 3


def test_a_cached_prefix_does_not_make_a_prompt_long(long):
    engine, history = start(long), random_prompt(1500)
    steps_for(engine, ask(engine, history))
    ask(engine, 8000)
    ask(engine, 1000)
    assert steps_for(engine, ask(engine, history + [1] * 10)) == 1


def test_short_prompts_do_not_starve_a_long_one(long):
    engine = start(long)
    assert steps_for(engine, ask(engine, 2048), lambda: [ask(engine, 50) for _ in range(12)]) == 8


def test_equal_prompts_are_computed_in_turn_and_every_step_is_full(long):
    engine = start(long)
    requests = [ask(engine, 2 * BUDGET) for _ in range(3)]
    assert [steps_for(engine, request) for request in requests] == [2, 2, 2]


def test_a_shared_prefix_is_computed_once(long):
    engine, shared = start(long), random_prompt(3 * BUDGET)
    ask(engine, [*shared, *[1] * 300])
    others = [*ask(engine, [*shared, 2], n=3), *ask(engine, [*shared, 3])]
    assert steps_for(engine, others) == 4
    assert [sequence.cached_tokens for sequence in others] == [len(shared)] * 4


@pytest.mark.parametrize("priority", [0, -1])
@pytest.mark.parametrize("crowd", [{"n": 128}, {}], ids=["128 choices", "1,024 prompts"])
def test_a_large_request_shuts_nobody_out(long, crowd, priority):
    engine = start(long)
    large = ask(engine, *[8] * (1 if crowd else 1024), tokens=ENDLESS, priority=priority, **crowd)
    advance(engine, 4)
    assert sum(sequence.generated > 0 for sequence in large) == 128  # alone, it has the whole batch
    assert steps_for(engine, ask(engine, 10, tokens=5, n=4)) == 5
    assert preemptions(engine) == 4


def test_two_large_requests_share_the_batch_and_then_leave_each_other_alone(long):
    engine = start(long, max_num_seqs=8)
    first = ask(engine, 8, tokens=ENDLESS, n=8)
    engine.step()
    second = ask(engine, *[8] * 100, tokens=ENDLESS)
    advance(engine, 10)
    assert [sum(each.generated >= 10 for each in request) for request in (first, second)] == [4, 4]
    assert preemptions(engine) == 4


def test_a_request_that_fills_the_cache_gives_up_to_half_of_it(long):
    engine = start(long, blocks=64)
    ask(engine, 8, tokens=ENDLESS, n=128)
    advance(engine, 3)
    assert steps_for(engine, ask(engine, 400, tokens=3)) == 3


def test_choices_that_share_a_running_prompt_do_not_wait_behind_a_prompt_that_does_not_fit(long):
    engine = start(long, blocks=64)
    ask(engine, 480, tokens=ENDLESS)
    choices = ask(engine, 400, n=40, tokens=2)
    advance(engine, 2)
    ask(engine, 1000)
    ask(engine, 1000)
    assert steps_for(engine, choices) <= 14
    assert {sequence.cached_tokens for sequence in choices[1:]} == {384}


def test_many_long_prompts_take_turns_with_another_request(long):
    engine = start(long)
    ask(engine, *[BUDGET] * 50)
    engine.step()
    assert steps_for(engine, ask(engine, 2 * BUDGET)) <= 5


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("scarce", [{"max_num_seqs": 2}, {"blocks": 8}], ids=["places", "blocks"])
def test_priority_preempts_and_changes_no_answer(long, scarce, asynchronous):
    engine, prompt = start(long, async_scheduling=asynchronous, **scarce), random_prompt(40)
    background = [*ask(engine, prompt, tokens=20), *ask(engine, prompt[::-1], tokens=20)]
    advance(engine, 3)
    equal, urgent = ask(engine, 60), ask(engine, 60, tokens=4, priority=-1)
    assert steps_for(engine, urgent) == 4 + asynchronous
    assert preemptions(engine) == 1
    steps_for(engine, background + equal)
    steps_for(engine, alone := ask(engine, prompt[::-1], tokens=20))
    assert background[1].token_ids == alone[0].token_ids


def test_priority_preempts_for_a_recurrent_state():
    folder = family_folder("qwen3.5")
    room = 2 * block_bytes(folder, "state_cache_memory_bytes")
    engine = start(folder, state_cache_memory_bytes=room)
    background = ask(engine, 5, tokens=10) + ask(engine, 5, tokens=10)
    engine.step()
    assert steps_for(engine, ask(engine, 5, tokens=2, priority=-1)) == 2
    steps_for(engine, background)


def test_nobody_is_preempted_in_vain(long):
    engine = start(long, blocks=10)
    ask(engine, 100, tokens=10, priority=-1)
    ask(engine, 5, tokens=10)
    engine.step()
    steps_for(engine, ask(engine, 100, priority=-1))
    assert preemptions(engine) == 0


def test_urgent_requests_do_not_starve_the_others(long):
    engine = start(long, max_num_seqs=2)
    waited = steps_for(engine, ask(engine, 10, tokens=5), lambda: [ask(engine, 4, priority=-1) for _ in "ab"])
    assert waited == PATIENCE + 5


def test_a_prompt_that_waits_for_blocks_lets_small_ones_by_but_not_for_ever(long):
    engine = start(long, blocks=20)
    ask(engine, 200, tokens=10)
    large = ask(engine, 300)
    engine.step()
    assert steps_for(engine, ask(engine, 10)) == 1
    assert steps_for(engine, large, lambda: ask(engine, 10, tokens=4)) < PATIENCE + 20


@pytest.fixture(scope="module")
def quiet(tiny):
    return start(tiny, enable_prefix_caching=False)


@settings(max_examples=30)
@given(
    requests=st.lists(
        st.tuples(
            st.integers(0, 4), st.integers(1, 70), st.integers(1, 12), st.integers(1, 3), st.integers(-1, 1)
        ),
        max_size=8,
    ),
    blocks=st.integers(6, 14),
    budget=st.integers(1, 60),
    batch=st.integers(1, 9),
    how=st.sampled_from([{}, {"async_scheduling": True}, {"spec_method": "ngram"}]),
)
def test_any_arrivals_priorities_and_pauses_give_the_same_answers(
    tiny, quiet, requests, blocks, budget, batch, how
):
    engine = start(tiny, blocks, max_num_batched_tokens=budget, max_num_seqs=batch, **how)
    asked = []
    for wait, length, tokens, n, priority in requests:
        prompt = random_prompt(length, length % 2)
        paused = asked[-1][0] if asked and wait == 2 else []
        engine.pause(paused)
        crowded = ask(engine, prompt, tokens=tokens, n=n, priority=priority)
        asked.append((crowded, ask(quiet, prompt, tokens=tokens, n=n)))
        for _ in range(wait):
            if engine.has_work:
                engine.step()
        engine.add(paused)
    for crowded, alone in asked:
        steps_for(engine, crowded)
        steps_for(quiet, alone)
        assert [each.token_ids for each in crowded] == [each.token_ids for each in alone]
    assert not engine.has_work
