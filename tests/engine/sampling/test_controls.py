"""Each sampling control, through `LLM`."""

import numpy as np
import pytest
import torch
from transformers import LlamaForCausalLM, RepetitionPenaltyLogitsProcessor

from livepath import SamplingParams
from livepath.errors import GenerationError, RequestError
from tests.engine.checkpoints import END, VOCABULARY, copy_with_weights, edited_copy, random_prompt
from tests.engine.probes import every_logprob, logprobs, metric, open_llm

PROMPT = random_prompt(12)


def complete(llm, **params):
    return llm.generate([PROMPT], SamplingParams(**params))[0].outputs[0]


def ranks(llm, **params):
    output = complete(llm, max_tokens=200, ignore_eos=True, logprobs=0, seed=0, **params)
    return {position[token].rank for token, position in zip(output.token_ids, output.logprobs, strict=True)}


def test_temperature_and_truncation(llm):
    assert (
        ranks(llm, temperature=0)
        == ranks(llm, top_k=1)
        == ranks(llm, top_p=1e-6)
        == ranks(llm, min_p=1)
        == {1}
    )
    assert ranks(llm, temperature=1e-9) == {1}
    assert ranks(llm, top_k=3) == {1, 2, 3}
    assert max(ranks(llm, temperature=0.2)) < max(ranks(llm, top_p=0.7)) < max(ranks(llm, top_k=-1))


def test_seeds(llm, tiny):
    assert complete(llm, seed=1) == complete(open_llm(tiny, seed=5), seed=1) != complete(llm, seed=2)
    assert complete(llm) != complete(llm)
    assert (
        complete(open_llm(tiny, seed=5))
        == complete(open_llm(tiny, seed=5))
        != complete(open_llm(tiny, seed=6))
    )


def test_noise_is_fresh_at_each_position(llm):
    assert len(set(complete(llm, temperature=1e6, max_tokens=50, seed=0, ignore_eos=True).token_ids)) > 35


def test_choices_differ(llm):
    (result,) = llm.generate([PROMPT], SamplingParams(n=3, seed=1))
    assert [output.index for output in result.outputs] == [0, 1, 2]
    assert len({tuple(output.token_ids) for output in result.outputs}) == 3


def test_logprobs_are_raw_normalised_and_ranked(llm):
    plain, biased = (
        llm.generate([PROMPT], every_logprob(1, **params))[0]
        for params in ({}, {"logit_bias": {7: 100}, "top_k": 1})
    )
    assert biased.outputs[0].token_ids == [7]
    assert np.array_equal(logprobs(plain), logprobs(biased))
    assert np.exp(logprobs(plain)).sum() == pytest.approx(1, abs=1e-5)
    top = complete(llm, temperature=0, logprobs=3, max_tokens=1).logprobs[0]
    assert list(top) == np.argsort(-logprobs(plain)[0])[:3].tolist()
    assert [entry.rank for entry in top.values()] == [1, 2, 3]


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, -0.3), (-1, 0.4)])
def test_presence_and_frequency_penalties(llm, presence, frequency):
    (result,) = llm.generate(
        [PROMPT], every_logprob(60, presence_penalty=presence, frequency_penalty=frequency)
    )
    counts = np.zeros(VOCABULARY)
    for token, raw in zip(result.outputs[0].token_ids, logprobs(result), strict=True):
        assert token == np.argmax(raw - presence * (counts > 0) - frequency * counts)
        counts[token] += 1
    assert result.outputs[0].token_ids != logprobs(result).argmax(1).tolist()


def test_repetition_penalty_matches_transformers(tiny):
    model, token_ids = LlamaForCausalLM.from_pretrained(tiny, dtype=torch.float32), torch.tensor([PROMPT])
    for _ in range(40):
        scores = RepetitionPenaltyLogitsProcessor(1.4)(token_ids, model(token_ids).logits[:, -1])
        token_ids = torch.cat([token_ids, scores.argmax(1, keepdim=True)], 1)
    llm, greedy = open_llm(tiny, dtype="float32"), {"temperature": 0, "max_tokens": 40, "ignore_eos": True}
    penalised = complete(llm, repetition_penalty=1.4, **greedy).token_ids
    assert penalised == token_ids[0, -40:].tolist() != complete(llm, **greedy).token_ids


def test_end_of_sequence(llm):
    ended = complete(llm, logit_bias={END: 100})
    assert (ended.token_ids, ended.text, ended.finish_reason, ended.stop_reason) == ([END], "", "stop", None)
    assert len(complete(llm, logit_bias={END: 100}, min_tokens=5).token_ids) == 6
    ignored = complete(llm, logit_bias={END: 100}, ignore_eos=True, max_tokens=2, skip_special_tokens=False)
    assert (ignored.text, ignored.finish_reason) == ("<|im_end|>" * 2, "length")
    assert complete(llm, logit_bias={END: 100}, ignore_eos=True).text == ""


def test_every_file_s_end_token_stops(tiny, tmp_path):
    edited_copy(tiny, tmp_path / "a", eos_token_id=5)
    llm = open_llm(edited_copy(tmp_path / "a", tmp_path / "b", "generation_config.json", eos_token_id=[6, 7]))
    assert [len(complete(llm, logit_bias={token: 100}).token_ids) for token in (5, 6, 7, END, 8)] == [
        1,
        1,
        1,
        1,
        16,
    ]


def test_stop_tokens_and_strings(llm):
    (letter,) = llm.get_tokenizer().encode("a")
    by_token = complete(llm, logit_bias={letter: 100}, stop_token_ids=[letter])
    assert (by_token.text, by_token.stop_reason) == ("", letter)
    by_string = complete(llm, logit_bias={letter: 100}, stop="aaa", include_stop_str_in_output=True)
    assert (by_string.text, by_string.finish_reason, by_string.stop_reason) == ("aaa", "stop", "aaa")
    assert complete(llm, logit_bias={letter: 100}, stop="aa", min_tokens=4).text == "aaa"
    assert complete(llm, logit_bias={letter: 100}, stop="aaab", max_tokens=3).text == "aaa"


def test_defaults_come_from_generation_config(tiny, tmp_path):
    llm = open_llm(edited_copy(tiny, tmp_path, "generation_config.json", top_k=1))
    assert llm.generate([PROMPT])[0].outputs[0] == complete(llm, temperature=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_nan_fails_the_request_and_poisons_nothing(tiny, tmp_path, dtype):
    folder = copy_with_weights(
        tiny, tmp_path, lambda weights: weights["model.embed_tokens.weight"][0].fill_(torch.nan)
    )
    llm = open_llm(folder, dtype=dtype)
    with pytest.raises(GenerationError, match="not finite"):
        llm.generate([[*PROMPT, 0, 0, 0]])
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0
    assert llm.generate([[1, 2, 3]], every_logprob(2))[0].outputs == (
        open_llm(tiny, dtype=dtype).generate([[1, 2, 3]], every_logprob(2))[0].outputs
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": float("inf")},
        {"temperature": "hot"},
        {"top_p": 0},
        {"top_p": 1.5},
        {"top_k": -2},
        {"top_k": 2**40},
        {"n": 0},
        {"n": 129},
        {"max_tokens": 0},
        {"max_tokens": 1.5},
        {"min_tokens": 17},
        {"seed": 2**64},
        {"stop": ""},
        {"stop": [3]},
        {"stop": ["a"] * 33},
        {"stop_token_ids": 3},
        {"stop_token_ids": [VOCABULARY]},
        {"logit_bias": {VOCABULARY: 1}},
        {"logit_bias": {1: 101}},
        {"logprobs": -2},
        {"repetition_penalty": 0},
    ],
    ids=str,
)
def test_a_bad_value_is_refused_by_name(llm, bad):
    with pytest.raises(RequestError, match=next(iter(bad))):
        complete(llm, **bad)


@pytest.mark.parametrize(
    "penalty", [{"repetition_penalty": 1000}, {"presence_penalty": 2, "frequency_penalty": 2}]
)
def test_penalties_look_back_as_far_as_repeat_last_n(llm, penalty):
    def tokens(window):
        params = SamplingParams(
            temperature=0, max_tokens=120, ignore_eos=True, repeat_last_n=window, **penalty
        )
        return llm.generate([5], params)[0].outputs[0].token_ids

    short = tokens(3)
    assert all(token not in short[max(0, at - 3) : at] for at, token in enumerate(short))
    assert len(set(short)) < len(set(tokens(-1)))
    assert tokens(1000) == tokens(-1)
