from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from livepath import LLM, SamplingParams
from livepath.errors import RequestError, SettingsError
from livepath.runtime.runner import Runner
from tests.engine.checkpoints import VOCABULARY
from tests.engine.probes import metric

GREEDY = SamplingParams(temperature=0, max_tokens=5, ignore_eos=True)


def test_every_way_to_give_a_prompt(llm):
    (expected,) = llm.generate("hello", GREEDY)
    ids = expected.prompt_token_ids
    forms = [ids, {"prompt_token_ids": ids}, {"prompt": "hello"}, np.array(ids)]
    assert (expected.prompt, expected.finished) == ("hello", True)
    assert [llm.generate(form, GREEDY)[0].outputs for form in forms] == [expected.outputs] * 4
    assert [result.outputs for result in llm.generate(forms, GREEDY)] == [expected.outputs] * 4
    assert llm.generate([]) == []


def test_results_keep_the_order_of_their_prompts(llm):
    conversations = [[{"role": "user", "content": text}] for text in "ab"]
    results = llm.chat(conversations, [SamplingParams(max_tokens=count, ignore_eos=True) for count in (9, 2)])
    assert [len(result.outputs[0].token_ids) for result in results] == [9, 2]
    assert [result.prompt for result in results] == [llm.chat(turns)[0].prompt for turns in conversations]


@pytest.mark.parametrize(
    ("prompt", "complaint"),
    [
        ("", "empty"),
        ([1, VOCABULARY], "outside the vocabulary"),
        ([-1], "outside the vocabulary"),
        ([1.5], "outside the vocabulary"),
        ("\ud800", "not valid Unicode"),
        (None, "must be text"),
        ("a" * 1024, "maximum context length is 1024 tokens, but the prompt has 1024 tokens"),
        ("a" * 10**7, "the prompt has 10000000 characters"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_one_bad_prompt_is_refused_before_any_runs(llm, prompt, complaint):
    with pytest.raises(RequestError, match=complaint):
        llm.generate(["fine", prompt])
    assert metric(llm, "vllm:generation_tokens_total") == metric(llm, "vllm:num_requests_waiting") == 0


def test_an_interrupted_call_leaves_nothing_behind(llm, monkeypatch):
    def interrupt(self, step):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "collect", interrupt)
        llm.generate(["a", "b"])
    assert metric(llm, "vllm:request_success_total", finished_reason="abort") == 2
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0


def test_threads_may_share_one_llm(llm):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda text: llm.generate(text, GREEDY)[0].outputs, "abcdefgh"))
    assert results == [result.outputs for result in llm.generate(list("abcdefgh"), GREEDY)]


@pytest.mark.parametrize(
    "bad",
    [
        {"dtype": "int4"},
        {"device": "tpu"},
        {"threads": 0},
        {"max_num_seqs": "8"},
        {"max_model_len": 0},
        {"thread": 1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(tiny, bad):
    with pytest.raises(SettingsError, match=next(iter(bad))):
        LLM(tiny, **bad)


def test_an_absent_device_is_refused_before_anything_loads(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SettingsError, match="--device cuda"):
        LLM("/no/such/model", device="cuda")
