"""Ways to run a streamed model, and a simulation of its cache that shares no code with it."""

import re
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from livepath.errors import SettingsError
from livepath.graph import GraphRunner
from livepath.ops.native import NativeOps
from tests.engine.checkpoints import random_prompt
from tests.engine.probes import every_logprob, logprobs, open_llm

PROMPTS = [random_prompt(length, length) for length in (3, 30, 11)]
SIMULATED = ("steps", "hits", "misses", "evictions", "exhausted")


def smallest_cache(model, **settings):
    """As the refusal of a smaller one says."""
    with pytest.raises(SettingsError, match="Set --expert-cache to at least") as refusal:
        open_llm(model, threads=1, expert_cache=1, **settings)
    return int(re.search(r"at least (\d+)", str(refusal.value))[1])


def streamed(model, room=1, **settings):
    """With `room` times the smallest cache."""
    return open_llm(model, threads=1, expert_cache=int(room * smallest_cache(model, **settings)), **settings)


def counters(llm):
    named = ((re.fullmatch(r"livepath:expert_(\w+)_total", each.name), each) for each in llm.get_metrics())
    return {found[1]: each.value for found, each in named if found}


def answers(llm, prompts=PROMPTS, tokens=6):
    return np.stack([logprobs(result) for result in llm.generate(prompts, every_logprob(tokens))])


@contextmanager
def recorded_routing():
    """For each forward pass of an eager, resident model, the experts that each of its layers chose."""
    steps, run, route = [], GraphRunner.run, NativeOps.route

    def running(*arguments):
        steps.append([])
        return run(*arguments)

    def routing(*arguments):
        result = route(*arguments)
        steps[-1].append(sorted(set(result.experts.flatten().tolist())))
        return result

    with mock.patch.object(GraphRunner, "run", running), mock.patch.object(NativeOps, "route", routing):
        yield steps


def simulated(steps, slots, chosen):
    """The policy as `docs/engine/streaming.md` words it, in the slowest and plainest way."""
    counts = Counter(dict.fromkeys(SIMULATED, 0))
    scores = {}  # the least recently used first
    for step in steps:
        pinned = []
        for layer, experts in enumerate(step):
            keys = [(layer, expert) for expert in experts]
            for key in sorted(keys, key=lambda key: key not in scores):
                counts["hits" if key in scores else "misses"] += 1
                if key not in scores and len(pinned) == slots:
                    del pinned[-chosen:]
                    counts["exhausted"] += 1
                if key not in scores and len(scores) == slots:
                    del scores[min((each for each in scores if each not in pinned), key=scores.get)]
                    counts["evictions"] += 1
                scores[key] = scores.pop(key, 0) + 1
                pinned.append(key)
        scores = {key: score * 0.98 for key, score in scores.items()}
        counts["steps"] += 1
    return counts
