"""The policy and the step guard. Output is right without either, so these read the counters."""

from unittest import mock

import pytest

from livepath import SamplingParams
from livepath.errors import GenerationError
from livepath.graph import GraphCapturer, GraphRunner
from livepath.layers import RmsNorm
from tests.engine.checkpoints import random_prompt
from tests.engine.experts.probes import (
    PROMPTS,
    SIMULATED,
    answers,
    counters,
    recorded_routing,
    simulated,
    streamed,
)
from tests.engine.families import family_folder
from tests.engine.probes import open_llm
from tests.engine.speculation.conftest import insistent  # noqa: F401  (a fixture)
from tests.engine.speculation.drafts import with_mtp

# Of the family below.
LAYERS, EXPERTS, CHOSEN, EXPERT_BYTES = 4, 8, 3, 3 * 64 * 32 * 2


@pytest.fixture(scope="module")
def model():
    return family_folder("qwen3.5-moe")


def work(llm):
    llm.generate(PROMPTS, SamplingParams(seed=1, max_tokens=6, ignore_eos=True))
    llm.generate(PROMPTS[:1], SamplingParams(seed=2, max_tokens=40, ignore_eos=True))
    return llm


@pytest.fixture(scope="module")
def routing(model):
    with recorded_routing() as steps:
        work(open_llm(model, threads=1, enforce_eager=True))
    return steps


@pytest.mark.parametrize("prefetch", [True, False])
@pytest.mark.parametrize("slots", [12, 17, 26, 32])
def test_counters_equal_a_simulation(model, routing, slots, prefetch):
    seen = counters(
        work(open_llm(model, threads=1, expert_cache=slots * EXPERT_BYTES, expert_prefetch=prefetch))
    )
    assert {name: seen[name] for name in SIMULATED} == simulated(routing, slots, CHOSEN)
    assert seen["read_bytes"] == seen["misses"] * EXPERT_BYTES == seen["fills"] * EXPERT_BYTES
    assert (seen["advised"] >= seen["advised_used"] > 0) == (prefetch and slots < LAYERS * EXPERTS)


def test_a_long_prompt_reads_each_expert_at_most_once_in_a_chunk(model):
    llm = streamed(model, max_num_batched_tokens=100)
    llm.generate([random_prompt(300)], SamplingParams(max_tokens=1))
    seen = counters(llm)
    assert seen["steps"] >= 3 and seen["exhausted"] > 0
    assert seen["hits"] + seen["fills"] <= seen["steps"] * LAYERS * EXPERTS
    assert seen["hits"] >= (seen["steps"] - 1) * EXPERTS  # the first layer stays from one chunk to the next


def test_one_sequence_never_exhausts_the_smallest_cache(model):
    llm = streamed(model)
    answers(llm, [[5]], tokens=20)
    seen = counters(llm)
    assert (seen["steps"], seen["exhausted"], seen["hits"] + seen["misses"]) == (20, 0, 20 * LAYERS * CHOSEN)


def test_each_draft_is_a_step_of_its_own(insistent):  # noqa: F811
    llm = streamed(with_mtp("qwen3.5-moe"), speculative_config={"method": "mtp", "num_speculative_tokens": 2})
    with mock.patch.object(GraphRunner, "run", autospec=True, side_effect=GraphRunner.run) as run:
        answers(llm, [[5]], tokens=10)
    assert len({call.args[0] for call in run.call_args_list}) == 2
    assert counters(llm)["steps"] == run.call_count


def test_a_step_ends_when_its_forward_pass_fails(model):
    llm, calls, norm = streamed(model), iter(range(6)), RmsNorm.__call__

    def failing(*arguments):
        next(calls)
        return norm(*arguments)

    with mock.patch.object(RmsNorm, "__call__", failing), pytest.raises(GenerationError):
        answers(llm, [[5]])
    assert counters(llm)["steps"] == 1 and counters(llm)["misses"] > 0
    answers(llm, [[6]])
    assert counters(llm)["exhausted"] == 0


def test_steps_do_not_nest():
    capturer = GraphCapturer(None)
    with capturer.step(), pytest.raises(GenerationError, match="cannot nest"), capturer.step():
        pass
