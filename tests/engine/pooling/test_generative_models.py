"""`LLM.embed`, against the hidden states of transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModel

from livepath import LLM
from livepath.errors import GenerationError, RequestError
from tests.engine.checkpoints import copy_with_weights, random_prompt
from tests.engine.families import PROMPT, family_folder
from tests.engine.probes import metric

PROMPTS = [PROMPT[:70], PROMPT[:1], PROMPT[20:53]]


def embeddings(llm, prompts):
    vectors = np.array([result.outputs.embedding for result in llm.embed(prompts)])
    assert np.isfinite(vectors).all()
    return vectors


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_an_embedding_is_the_last_hidden_state_of_transformers(family):
    folder = family_folder(family)
    reference = AutoModel.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        states = np.array([reference(torch.tensor([each])).last_hidden_state[0, -1] for each in PROMPTS])
    expected = states / np.linalg.norm(states, axis=1, keepdims=True)
    assert np.abs(embeddings(LLM(folder, dtype="float32"), PROMPTS) - expected).max() < 1e-5


@pytest.mark.parametrize(
    "settings",
    [{"max_num_batched_tokens": 7}, {"async_scheduling": True}, {"speculative_config": {"method": "ngram"}}],
)
def test_it_depends_on_no_batch_chunk_or_cached_prefix(tiny, settings):
    alone, llm = LLM(tiny, enable_prefix_caching=False), LLM(tiny, **settings)
    expected = np.concatenate([embeddings(alone, prompt) for prompt in PROMPTS])
    for _ in range(2):
        assert np.array_equal(embeddings(llm, PROMPTS), expected)
    assert llm.embed(PROMPTS[0])[0].num_cached_tokens == 64
    assert metric(llm, "vllm:generation_tokens_total") == metric(llm, "vllm:kv_cache_usage_perc") == 0


def test_a_prompt_may_fill_the_context_but_not_exceed_it_or_be_empty(tiny):
    llm = LLM(tiny, max_model_len=32)
    assert llm.embed("a" * 32)[0].prompt_token_ids == llm.get_tokenizer().encode("a" * 32)
    with pytest.raises(RequestError, match="maximum context length"):
        llm.embed(random_prompt(33))
    with pytest.raises(RequestError, match="empty"):
        llm.embed("")


def test_an_embedding_that_is_not_finite_is_an_error(tiny, tmp_path):
    folder = copy_with_weights(
        tiny, tmp_path / "nan", lambda weights: weights["model.norm.weight"].fill_(torch.nan)
    )
    with pytest.raises(GenerationError, match="not finite"):
        LLM(folder).embed("a")
