"""Sliding layers give their blocks back, and nothing that a user sees changes."""

import random
import re

import numpy as np
import pytest

from livepath.errors import SettingsError
from tests.engine.cache.test_prompt_cache import settle
from tests.engine.checkpoints import random_prompt
from tests.engine.families import family_folder, reference_logits
from tests.engine.probes import block_bytes, every_logprob, logprobs, metric, open_llm
from tests.engine.speculation.conftest import insistent  # noqa: F401

LONG = random_prompt(900, seed=3)


def opened(name, blocks=None, **settings):
    """`blocks` counts blocks of every layer, as if none slid."""
    folder = family_folder(name)
    each = blocks and block_bytes(folder, dtype=settings.get("dtype", "auto"))
    room = {"kv_cache_memory_bytes": blocks * each} if blocks else {}
    return open_llm(folder, threads=1, **room | settings)


def answers(llm, prompts, tokens=20):
    return [logprobs(result) for result in llm.generate(prompts, every_logprob(tokens))]


def hit(llm, prompt):
    (result,) = llm.generate([prompt], every_logprob(2))
    return result.num_cached_tokens, logprobs(result)


# Five of gemma3's six layers slide, and all of mistral-window's. 58 blocks hold the prompt and its answer.
@pytest.mark.parametrize(("name", "blocks"), [("gemma3", 14), ("mistral-window", 3), ("gemma4", 42)])
def test_a_context_fits_that_whole_layers_would_not_hold(name, blocks):
    llm = opened(name, blocks, max_model_len=928, dtype="float32")
    (result,) = llm.generate([LONG], every_logprob(20))
    logits = reference_logits(family_folder(name), LONG + result.outputs[0].token_ids[:-1])[-20:]
    assert np.abs(logprobs(result) - logits + np.logaddexp.reduce(logits, 1)[:, None]).max() < 1e-4
    assert metric(llm, "vllm:num_preemptions_total") == metric(llm, "vllm:kv_cache_usage_perc") == 0


def test_the_size_that_a_refusal_suggests_is_the_least_that_works():
    with pytest.raises(SettingsError, match="fewer than --max-model-len 928") as refusal:
        opened("gemma3", 10, max_model_len=928)
    size = int(re.findall(r"\d+", str(refusal.value))[-1])
    assert size < 14 * block_bytes(family_folder("gemma3"))
    assert len(answers(opened("gemma3", max_model_len=928, kv_cache_memory_bytes=size), [LONG])[0]) == 20
    with pytest.raises(SettingsError):
        opened("gemma3", max_model_len=928, kv_cache_memory_bytes=size - 1)


def test_a_hit_resumes_only_where_the_window_is_still_cached():
    llm, cold = opened("gemma3", 40, max_num_batched_tokens=64), opened("gemma3", enable_prefix_caching=False)
    branches = [LONG[:640] + random_prompt(100, seed) for seed in (4, 5)]
    found = []
    for prompt in (LONG, LONG, [*LONG[:880], 1, 2], LONG[:100], *branches):
        tokens, scores = hit(llm, prompt)
        assert np.array_equal(scores, hit(cold, prompt)[1])
        found.append(tokens)
    # The first branch finds its window gone, and starts further back. It leaves one for the second.
    assert found[:4] == [0, 896, 880, 96] and found[4] < 640 and found[5] == 640


@pytest.mark.usefixtures("insistent")
@pytest.mark.parametrize(
    "settings",
    [{}, {"async_scheduling": True}, {"max_num_batched_tokens": 19}, {"spec_method": "draft_model"}],
    ids=str,
)
def test_a_crowd_in_a_small_cache_answers_as_each_does_alone(settings):
    if "spec_method" in settings:
        settings = {
            "speculative_config": {"model": str(family_folder("mistral-window")), "num_speculative_tokens": 3}
        }
    choose = random.Random(0).randrange
    prompts = [LONG[: choose(150)] + random_prompt(choose(1, 90), seed) for seed in range(14)]
    alone = opened("gemma3", enable_prefix_caching=False, spec_method="none", max_num_seqs=1)
    room = 14 * block_bytes(family_folder("gemma3"), **settings)
    llm = opened("gemma3", kv_cache_memory_bytes=room, **settings)
    assert np.array_equal(answers(llm, prompts, 40), answers(alone, prompts, 40))
    assert metric(llm, "vllm:num_preemptions_total") > 0 < metric(llm, "vllm:prefix_cache_hits_total")
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0


@pytest.mark.parametrize("name", ["gemma4", "mistral-window"])
def test_windows_come_back_from_the_prompt_cache_on_disk(name, tmp_path):
    settings = {"prompt_cache_dir": str(tmp_path), "max_model_len": 400}
    first = opened(name, 20, **settings)
    hit(first, LONG[:380])
    settle(first)
    tokens, scores = hit(opened(name, 20, **settings), branch := [*LONG[:210], 1])
    assert tokens == 208
    assert np.array_equal(scores, hit(opened(name), branch)[1])
