"""SmolLM2-135M-Instruct against transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from livepath import LLM, SamplingParams
from tests.engine.checkpoints import SMOL

PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n",
    "Once upon a time, in a village by the sea,",
    "Water boils at 100 degrees Celsius because",
    "1, 1, 2, 3, 5, 8, 13,",
    "Der schnelle braune Fuchs 🦊 springt",
    "Dear hiring manager,\n\nI am writing to",
    "<|im_start|>user\nExplain gravity to a child.<|im_end|>\n<|im_start|>assistant\n",
]
GREEDY = SamplingParams(temperature=0, max_tokens=32, ignore_eos=True)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMOL, padding_side="left")


@pytest.fixture(scope="module")
def oracle():
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    return model


@pytest.fixture(scope="module")
def continuations(oracle, tokenizer):
    """Each prompt's tokens, and the 32 that transformers adds in float32."""
    batch = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    generated = oracle.generate(**batch, max_new_tokens=32, do_sample=False)[:, -32:].tolist()
    return list(zip(tokenizer(PROMPTS).input_ids, generated, strict=True))


@pytest.fixture(scope="module")
def native():
    return LLM(SMOL, max_num_batched_tokens=64)


def test_greedy_tokens_in_float32(continuations, tokenizer):
    results = LLM(SMOL, dtype="float32").generate(PROMPTS, GREEDY)
    assert [(result.prompt_token_ids, result.outputs[0].token_ids) for result in results] == continuations
    assert [result.outputs[0].text for result in results] == [
        tokenizer.decode(generated, skip_special_tokens=True) for _, generated in continuations
    ]


@torch.no_grad()
def teacher_forced(model, texts):
    scores = []
    for token_ids in map(torch.tensor, texts):
        logprobs = model(token_ids[None, :-1]).logits[0].float().log_softmax(-1)
        scores += logprobs.gather(1, token_ids[1:, None])[:, 0].tolist()
    return np.array(scores)


def test_native_logprobs_are_as_close_to_float32_as_transformers_bfloat16(native, oracle, continuations):
    texts = [prompt + generated for prompt, generated in continuations]
    results = native.generate(texts, SamplingParams(max_tokens=1, prompt_logprobs=0))
    ours = [
        position[token].logprob
        for result in results
        for token, position in zip(result.prompt_token_ids[1:], result.prompt_logprobs[1:], strict=True)
    ]
    exact = teacher_forced(oracle, texts)
    our_error = np.abs(ours - exact)
    their_error = np.abs(
        teacher_forced(AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.bfloat16), texts) - exact
    )
    assert np.isfinite([our_error, their_error]).all()
    assert our_error.mean() <= their_error.mean()
    assert our_error.max() <= their_error.max()


def test_logits_are_invariant_to_batch_chunking_replay_and_prefix_hits(native):
    prompt = " ".join(PROMPTS[:7]) * 2
    params = SamplingParams(seed=1, max_tokens=6, logprobs=20)
    alone = LLM(SMOL, enforce_eager=True).generate(prompt, params)[0]
    batched = native.generate([*PROMPTS, prompt], params)[-1]
    again = native.generate(prompt, params)[0]
    assert batched.num_cached_tokens == 0 < again.num_cached_tokens
    assert np.isfinite(alone.outputs[0].cumulative_logprob)
    assert alone.outputs == batched.outputs == again.outputs


def test_chat(native, tokenizer):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    (result,) = native.chat(messages, SamplingParams(temperature=0, max_tokens=40))
    assert (
        result.prompt_token_ids
        == tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    )
    assert "Paris" in result.outputs[0].text
    assert result.outputs[0].finish_reason == "stop"
