"""Speculation changes no token, text or log-probability."""

from dataclasses import replace

import pytest

from livepath import SamplingParams, StructuredOutputsParams
from tests.engine.checkpoints import END, random_prompt
from tests.engine.families import family_folder
from tests.engine.probes import block_bytes, metric, open_llm
from tests.engine.speculation.drafts import dspark_folder, with_mtp

K = 4
PROMPTS = [random_prompt(40), random_prompt(40)[:35] + random_prompt(8, seed=1), random_prompt(3, seed=2)]
GREEDY = SamplingParams(temperature=0, max_tokens=45, ignore_eos=True, logprobs=2)
SEEDED = replace(GREEDY, temperature=0.9, top_p=0.95, seed=3)
PENALISED = replace(SEEDED, repetition_penalty=1.3, frequency_penalty=0.5, min_tokens=7, prompt_logprobs=1)
SETUPS = {
    "ngram": lambda: (family_folder("gemma3"), {"method": "ngram"}),
    "ngram-latent": lambda: (family_folder("deepseek-v2"), {"method": "ngram"}),
    "ngram-hybrid": lambda: (family_folder("qwen3.5"), {"method": "ngram"}),
    "mtp": lambda: (with_mtp("qwen3.5-moe"), {"method": "mtp"}),
    "dspark": lambda: (family_folder("qwen3"), {"method": "dspark", "model": dspark_folder("reduced")}),
    "draft": lambda: (family_folder("qwen3"), {"method": "draft_model", "model": family_folder("qwen2")}),
}


def speculating(setup, **settings):
    target, speculation = SETUPS[setup]()
    return open_llm(target, speculative_config=speculation | {"num_speculative_tokens": K}, **settings)


def plain(setup, prompts, params):
    return open_llm(SETUPS[setup]()[0], spec_method="none").generate(prompts, params)


def assert_same(actual, expected):
    assert [result.outputs for result in actual] == [result.outputs for result in expected]
    assert [result.prompt_logprobs for result in actual] == [result.prompt_logprobs for result in expected]


def spec_metric(llm, name, **labels):
    return metric(llm, f"vllm:spec_decode_num_{name}_total", **labels)


@pytest.mark.parametrize("setup", SETUPS)
def test_every_accepted_count(inject, setup):
    params = [GREEDY, SEEDED, PENALISED]
    inject(expected := plain(setup, PROMPTS, params))
    llm = speculating(setup)
    assert_same(llm.generate(PROMPTS, params), expected)
    reached = [spec_metric(llm, "accepted_tokens_per_pos", position=str(place)) for place in range(K)]
    # Each count from 0 to K happened, so fewer drafts got through each place than got to it.
    assert sorted({spec_metric(llm, "drafts"), *reached, 0}, reverse=True)[1:-1] == reached
    assert sum(reached) == spec_metric(llm, "accepted_tokens") < spec_metric(llm, "draft_tokens")
    assert metric(llm, "vllm:generation_tokens_total") == 3 * GREEDY.max_tokens
    assert metric(llm, "livepath:graph_replays_total") >= 10
    assert metric(llm, "livepath:graph_breaks_registered_total") == 0
    assert metric(llm, "vllm:kv_cache_usage_perc") == metric(llm, "livepath:state_slots_in_use") == 0

    # A later turn finds the accepted tokens in the cache, and none of the rejected ones.
    later = [PROMPTS[0] + expected[0].outputs[0].token_ids]
    (result,) = llm.generate(later, replace(GREEDY, max_tokens=1))
    assert_same([result], plain(setup, later, replace(GREEDY, max_tokens=1)))
    assert result.num_cached_tokens == 80


@pytest.mark.parametrize("setup", SETUPS)
def test_a_cramped_engine(inject, setup):
    inject(expected := plain(setup, PROMPTS, SEEDED))
    target, speculation = SETUPS[setup]()
    room = 9 * block_bytes(target, speculative_config=speculation)
    llm = speculating(setup, kv_cache_memory_bytes=room, max_num_batched_tokens=11)
    assert_same(llm.generate(PROMPTS, SEEDED), expected)
    assert metric(llm, "vllm:num_preemptions_total") > 0
    assert spec_metric(llm, "accepted_tokens") > 0
    assert metric(llm, "vllm:kv_cache_usage_perc") == metric(llm, "livepath:state_slots_in_use") == 0


@pytest.mark.parametrize("slots", [1, 2, 5])
def test_too_few_slots_to_take_back_every_draft(inject, slots):
    inject(expected := plain("mtp", PROMPTS, SEEDED))
    room = slots * block_bytes(SETUPS["mtp"]()[0], "state_cache_memory_bytes")
    assert_same(speculating("mtp", state_cache_memory_bytes=room).generate(PROMPTS, SEEDED), expected)


@pytest.mark.parametrize("setup", SETUPS)
def test_up_to_the_end_of_the_context(insistent, setup):
    params = replace(GREEDY, max_tokens=None)
    (result,) = speculating(setup, max_model_len=48).generate(PROMPTS[0], params)
    assert_same([result], plain(setup, PROMPTS[0], replace(params, max_tokens=8)))


def test_an_end_inside_a_draft(inject):
    (whole,) = plain("ngram-hybrid", PROMPTS[0], SEEDED)
    inject([whole])
    tokens, llm = whole.outputs[0].token_ids, speculating("ngram-hybrid")
    letters = [letter for letter in whole.outputs[0].text if letter.isascii()]
    ends = [{"stop_token_ids": [token]} for token in tokens[4:10]] + [{"stop": each} for each in letters[2:6]]
    params = [replace(SEEDED, **end) for end in ends + [{"max_tokens": count} for count in range(2, 9)]]
    expected = plain("ngram-hybrid", PROMPTS[:1] * len(params), params)
    assert_same([llm.generate(PROMPTS[0], each)[0] for each in params], expected)
    assert metric(llm, "vllm:generation_tokens_total") == sum(
        len(each.outputs[0].token_ids) for each in expected
    )


def test_a_grammar_holds_through_drafts_that_break_it(inject):
    schema = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 4, "maxItems": 6}
    grammar = StructuredOutputsParams(json=schema)
    params = replace(SEEDED, max_tokens=200, ignore_eos=False, structured_outputs=grammar)
    inject(expected := plain("draft", PROMPTS, params))
    llm = speculating("draft")
    assert_same(llm.generate(PROMPTS, params), expected)
    assert {result.outputs[0].token_ids[-1] for result in expected} == {END}
    assert spec_metric(llm, "accepted_tokens") > 20


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
@pytest.mark.parametrize("params", [GREEDY, SEEDED], ids=["greedy", "seeded"])
def test_a_model_agrees_with_all_its_own_drafts(family, params):
    folder = family_folder(family)
    llm = open_llm(folder, speculative_config={"method": "draft_model", "model": folder})
    assert_same(llm.generate(PROMPTS, params), open_llm(folder, spec_method="none").generate(PROMPTS, params))
    assert spec_metric(llm, "accepted_tokens") == spec_metric(llm, "draft_tokens") > 90


def test_drafting_stops_at_the_end_of_the_drafters_context():
    folder = family_folder("qwen3")
    llm = open_llm(folder, speculative_config={"model": family_folder("qwen3", max_position_embeddings=50)})
    assert_same(
        llm.generate(PROMPTS[0], GREEDY), open_llm(folder, spec_method="none").generate(PROMPTS[0], GREEDY)
    )
    assert 0 < spec_metric(llm, "draft_tokens") < 10


def test_drafts_dwindle_when_they_are_wrong():
    llm = speculating("draft")
    llm.generate(PROMPTS[0], replace(GREEDY, max_tokens=200))
    assert 0 < spec_metric(llm, "draft_tokens") < 20


def test_drafts_are_shorter_in_a_full_batch():
    def mean_length(sequences):
        llm = speculating("mtp")
        llm.generate([random_prompt(5, seed) for seed in range(sequences)], replace(GREEDY, max_tokens=8))
        return spec_metric(llm, "draft_tokens") / spec_metric(llm, "drafts")

    assert mean_length(1) > mean_length(40) == 1


def test_ngrams_find_a_repeat():
    params, prompt = replace(GREEDY, logit_bias={65: 100}), random_prompt(10)
    llm = speculating("ngram")
    assert_same(llm.generate(prompt, params), plain("ngram", prompt, params))
    assert spec_metric(llm, "accepted_tokens") == spec_metric(llm, "draft_tokens") > 30
