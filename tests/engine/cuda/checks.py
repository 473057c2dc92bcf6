"""What must hold of any model on the CUDA back end, interpreted or on a GPU."""

import numpy as np

from tests.engine.checkpoints import random_prompt
from tests.engine.probes import every_logprob, logprobs, metric, open_llm

SMALL = {"kv_cache_memory_bytes": 64 << 20, "state_cache_memory_bytes": 64 << 20}


def assert_replays_equal_eager(model, device, prompts, **settings):
    """After the prefill: a cold step, a capture that then replays, and three more replays."""
    graphed, eager = (
        open_llm(model, device=device, enforce_eager=is_eager, **SMALL | settings)
        for is_eager in (False, True)
    )
    ours, theirs = (llm.generate(prompts, every_logprob(6)) for llm in (graphed, eager))
    for one, other in zip(ours, theirs, strict=True):
        assert np.array_equal(logprobs(one), logprobs(other))
    assert metric(graphed, "livepath:graph_scopes_total", mode="full") == 1
    assert [metric(llm, "livepath:graph_replays_total") for llm in (graphed, eager)] == [4, 0]
    return graphed, ours


def assert_near_the_host(model, results, **settings):
    """For float32, against the torch back end."""
    host = open_llm(model, device="cpu", dtype="float32", **settings)
    for result in results:
        (expected,) = host.generate(
            [result.prompt_token_ids], every_logprob(len(result.outputs[0].token_ids))
        )
        assert np.abs(logprobs(result) - logprobs(expected)).max() < 1e-4


def prompts_of(*lengths):
    return [random_prompt(length, length) for length in lengths]
