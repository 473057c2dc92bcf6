"""Expert streaming on trained weights."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest

from livepath.experts import layer
from livepath.models import open_checkpoint
from tests.engine.experts.probes import SIMULATED, answers, counters, recorded_routing, simulated
from tests.engine.probes import metric, open_llm

pytestmark = pytest.mark.slow

PROMPTS = [
    "one two three four, one two three four, one two three four, one two",
    "The capital of France is",
    "def fibonacci(n):\n",
    "Water boils at a lower temperature on a mountain, because the air above it presses less. " * 4,
]


def work(llm):
    """Together, and then alone."""
    return np.concatenate([answers(llm, PROMPTS, 12), answers(llm, PROMPTS[:1], 12)])


def expected_counters(routing, store, sizes):
    """Pools know nothing of each other, so each is simulated alone."""
    total = Counter()
    for forms, size in sizes.items():
        own = [
            [each for each, shelf in zip(step, store, strict=True) if shelf.forms == forms]
            for step in routing
        ]
        total.update(simulated(own, size.slots, store[0].chosen))
    return dict(total) | {"steps": len(routing)}


def test_streamed_logits_equal_resident_ones():
    model = "ibm-granite/granite-3.1-1b-a400m-instruct"
    stacks = [
        each for name, each in open_checkpoint(model, None).stored_tensors().items() if ".experts." in name
    ]
    third = sum(stack.shape[0] * stack.place(0, stack.shape[1]).size for stack in stacks) // 3
    with recorded_routing() as routing:
        resident = work(open_llm(model, expert_cache=0, enforce_eager=True))

    with mock.patch.object(layer, "divide_budget", wraps=layer.divide_budget) as divide_budget:
        llm = open_llm(model, expert_cache=third)
    assert np.array_equal(work(llm), resident)
    seen, arguments = {name: counters(llm)[name] for name in SIMULATED}, divide_budget.call_args.args
    assert seen == expected_counters(routing, arguments[-1], layer.divide_budget(*arguments).pools)

    llm = open_llm(
        model, expert_cache=third, speculative_config={"method": "ngram", "num_speculative_tokens": 3}
    )
    assert np.array_equal(work(llm), resident)
    assert metric(llm, "vllm:spec_decode_num_accepted_tokens_total") > 0
