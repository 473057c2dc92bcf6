"""With no flag, the engine drafts with n-grams wherever that is nearly free, and nowhere else."""

from dataclasses import replace

import pytest

from livepath import SamplingParams, _native
from livepath.errors import SettingsError
from tests.engine.checkpoints import random_prompt
from tests.engine.families import family_folder
from tests.engine.probes import block_bytes, metric, open_llm, run
from tests.engine.speculation.test_output import GREEDY, PENALISED, SEEDED, assert_same, spec_metric

pytestmark = pytest.mark.skipif(
    _native.instruction_sets()[0] == "portable", reason="the portable kernels do not draft by default"
)
REPEATING = replace(GREEDY, logit_bias={65: 100})
PROMPT = random_prompt(10)


def drafted(model, prompts=(PROMPT,), params=REPEATING, **settings):
    llm = open_llm(model, **settings)
    llm.generate(list(prompts), params)
    return spec_metric(llm, "draft_tokens")


@pytest.mark.parametrize("family", ["qwen3", "qwen3-moe", "qwen3.5"])
def test_the_default_drafts_and_changes_nothing(family):
    model = family_folder(family)
    few_tokens = {"logit_bias": {65: 100, 66: 98}}
    params = [REPEATING, replace(SEEDED, **few_tokens), replace(PENALISED, **few_tokens)]
    llm, plain = open_llm(model), open_llm(model, spec_method="none")
    assert_same(llm.generate([PROMPT] * 3, params), plain.generate([PROMPT] * 3, params))
    assert 30 < spec_metric(llm, "accepted_tokens") < spec_metric(llm, "draft_tokens")
    assert spec_metric(plain, "draft_tokens") == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"speculative_config": {"method": "none"}},
        {"dtype": "float32"},
        {"instruction_set": "portable"},
        {"expert_cache": "1MB"},
    ],
    ids=str,
)
def test_where_it_is_off(settings):
    assert drafted(family_folder("qwen3-moe"), **settings) == 0


def test_it_gives_way_to_asynchronous_scheduling(tiny, caplog):
    llm = open_llm(tiny, async_scheduling=True)
    llm.generate([PROMPT], REPEATING)
    assert spec_metric(llm, "draft_tokens") == 0 < metric(llm, "livepath:graph_device_refreshes_total")
    assert "no effect" not in caplog.text


def test_a_large_batch_drafts_only_if_asked(tiny):
    assert drafted(tiny, [PROMPT] * 9) == 0
    assert drafted(tiny, [PROMPT] * 8) > 0
    assert drafted(tiny, [PROMPT] * 9, spec_method="ngram") > 0


@pytest.mark.parametrize(("batch", "kinds", "price"), [(1, 12, 0.2), (2, 8, 0.34), (8, 3, 0.67)])
def test_matches_by_chance_are_seldom_drafted(tiny, batch, kinds, price):
    """Among a few equally likely tokens, most n-grams recur. `price` is a draft's, in tokens."""
    noise = SamplingParams(
        temperature=50, seed=1, max_tokens=600, logit_bias=dict.fromkeys(range(kinds), 100), top_k=kinds
    )
    prompts = [random_prompt(10, seed) for seed in range(batch)]
    params = [replace(noise, seed=seed) for seed in range(batch)]
    llm = open_llm(tiny)
    llm.generate(prompts, params)
    tokens = metric(llm, "vllm:generation_tokens_total")
    drafts = spec_metric(llm, "draft_tokens")
    assert drafts > 0 and price * drafts - spec_metric(llm, "accepted_tokens") < 0.02 * tokens


def test_it_borrows_no_state_slot_when_there_are_few():
    model = family_folder("qwen3.5")
    assert drafted(model, state_cache_memory_bytes=7 * block_bytes(model, "state_cache_memory_bytes")) == 0


def test_none_takes_no_model(tiny):
    with pytest.raises(SettingsError, match="none takes no model"):
        open_llm(tiny, spec_method="none", spec_model=tiny)


def test_bench_drafts_only_if_asked(tiny):
    flags = ["bench", tiny, "--runs=1", "--prompt-tokens=8", "--output-tokens=2"]
    plain, asked = (run("livepath", *flags, *more).stdout for more in ([], ["--spec-method=ngram"]))
    assert "tok/s" in plain and "drafts" not in plain and "ngram drafts" in asked
