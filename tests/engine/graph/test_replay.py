"""Cold, capture and replay through `LLM`. Each engine has its own KV cache."""

import numpy as np
import pytest

from livepath.errors import CaptureError
from livepath.layers import RmsNorm
from tests.engine.checkpoints import random_prompt
from tests.engine.probes import every_logprob, logprobs, metric, open_llm

LAYERS = 2


@pytest.fixture
def llm(tiny):
    """Without drafts, each decode step has one row for each sequence, so its graph is known."""
    return open_llm(tiny, spec_method="none")


def counters(llm):
    return {
        "full": metric(llm, "livepath:graph_scopes_total", mode="full"),
        "piecewise": metric(llm, "livepath:graph_scopes_total", mode="piecewise"),
        "segments": metric(llm, "livepath:graph_segments_captured_total"),
        "breaks": metric(llm, "livepath:graph_breaks_registered_total"),
        "replays": metric(llm, "livepath:graph_replays_total"),
    }


NOTHING = {"full": 0, "piecewise": 0, "segments": 0, "breaks": 0, "replays": 0}


def assert_same(graphed, eager, prompts, params):
    for ours, theirs in zip(graphed.generate(prompts, params), eager.generate(prompts, params), strict=True):
        assert np.array_equal(logprobs(ours), logprobs(theirs))
    assert counters(eager) == NOTHING


@pytest.mark.parametrize("sequences", [1, 3, 8, 11])
def test_decode_replays_in_full_mode(tiny, instruction_set, sequences):
    graphed = open_llm(tiny, instruction_set=instruction_set, spec_method="none")
    eager = open_llm(tiny, instruction_set=instruction_set, enforce_eager=True)
    # After the prefill: a cold step, a capture that then replays, and three more replays.
    assert_same(graphed, eager, [random_prompt(13 + i, i) for i in range(sequences)], every_logprob(6))
    assert counters(graphed) == {"full": 1, "piecewise": 0, "segments": 1, "breaks": 0, "replays": 4}
    # Model code ran for the prefill, the cold step and the capture, and for no replay.
    assert metric(graphed, "livepath:graph_break_points_reached_total") == 3 * LAYERS


def test_short_prefills_of_different_lengths_share_a_piecewise_graph(llm, tiny):
    eager = open_llm(tiny, enforce_eager=True)
    for length in (20, 24, 17, 23, 19):
        assert_same(llm, eager, [random_prompt(length, length)], every_logprob(1))
    assert counters(llm) == {
        "full": 0,
        "piecewise": 1,
        "segments": LAYERS + 1,
        "breaks": LAYERS,
        "replays": 4,
    }


def test_mixed_batches_replay_piecewise(tiny):
    graphed = open_llm(tiny, max_num_batched_tokens=16)
    prompts = [random_prompt(3), random_prompt(13 + 4 * 15, 1)]
    assert_same(graphed, open_llm(tiny, enforce_eager=True), prompts, [every_logprob(5), every_logprob(1)])
    assert counters(graphed) == {
        "full": 0,
        "piecewise": 1,
        "segments": LAYERS + 1,
        "breaks": LAYERS,
        "replays": 4,
    }


def test_one_graph_serves_every_length(llm, tiny):
    assert_same(llm, open_llm(tiny, enforce_eager=True), [random_prompt(3)], every_logprob(300))
    assert counters(llm) == {"full": 1, "piecewise": 0, "segments": 1, "breaks": 0, "replays": 298}


def test_steps_above_the_capture_sizes_run_eagerly(llm):
    for seed in range(3):
        llm.generate([random_prompt(65, seed)], every_logprob(1))
    assert counters(llm) == NOTHING


def test_a_back_end_that_cannot_capture_is_inert(tiny):
    inert = open_llm(tiny, dtype="float32")
    assert_same(
        inert, open_llm(tiny, dtype="float32", enforce_eager=True), [random_prompt(5)], every_logprob(6)
    )
    assert counters(inert) == NOTHING


@pytest.mark.parametrize(
    "stray", [lambda x: x * 1, lambda x: x.clone(), lambda x: x[[0]], lambda x: x[: len(x.tolist())]]
)
def test_a_failed_capture_raises_and_leaves_the_engine_usable(llm, tiny, monkeypatch, stray):
    norm = RmsNorm.__call__
    with monkeypatch.context() as patch:
        patch.setattr(
            RmsNorm, "__call__", lambda self, x, *out: norm(self, stray(x) if x.shape[0] == 1 else x, *out)
        )
        for _ in range(2):  # the second time too: a failure must not be remembered as "run eagerly"
            with pytest.raises(CaptureError, match="would be skipped on replay"):
                llm.generate([random_prompt(5)], every_logprob(6))
    assert counters(llm)["replays"] == counters(llm)["breaks"] // LAYERS  # only the prefill's
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0
    assert_same(llm, open_llm(tiny, enforce_eager=True), [random_prompt(5)], every_logprob(6))
