"""The `openai` SDK against a real `serve` process on the real 135M."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from tests.engine.checkpoints import SMOL
from tests.engine.probes import served_metric

QUESTION = {
    "model": SMOL,
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
}
COUNTING = {"model": SMOL, "prompt": "one, two, three, four,", "temperature": 0}


def test_it_binds_loopback_and_describes_itself(client, smol_url):
    assert smol_url.startswith("http://127.0.0.1:")
    assert httpx.get(f"{smol_url}/health").status_code == 200
    (model,) = client.models.list()
    assert (model.id, model.root, model.max_model_len) == (SMOL, SMOL, 8192)
    assert client.models.retrieve(SMOL) == model


def test_chat_is_the_same_streamed_and_whole(client):
    whole = client.chat.completions.create(**QUESTION, logprobs=True, top_logprobs=2)
    with client.chat.completions.stream(
        **QUESTION, logprobs=True, top_logprobs=2, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    for answer in (whole, streamed):
        (choice,) = answer.choices
        assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
        assert choice.message.content == "The capital of France is Paris."
        assert answer.usage.completion_tokens == len(choice.logprobs.content) == 8
    assert whole.choices[0].logprobs == streamed.choices[0].logprobs
    first = whole.choices[0].logprobs.content[0]
    assert (first.token, first.bytes, len(first.top_logprobs)) == ("The", list(b"The"), 2)
    assert first.logprob == first.top_logprobs[0].logprob < 0
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens // 16 * 16


def test_max_completion_tokens_overrides_max_tokens(client):
    answer = client.chat.completions.create(**QUESTION, max_tokens=5, max_completion_tokens=2)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("The capital", "length")


def test_a_completion_stream_has_one_chunk_for_each_token(client):
    whole = client.completions.create(**COUNTING)
    *chunks, usage = client.completions.create(
        **COUNTING, stream=True, stream_options={"include_usage": True}
    )
    assert whole.choices[0].text.startswith(" five, six, seven,")
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 15 + ["length"]
    assert (usage.choices, usage.usage) == ([], whole.usage)
    assert len({chunk.id for chunk in chunks}) == 1


def test_a_stop_string_across_tokens(client):
    whole = client.completions.create(**COUNTING, stop="ix, sev").choices[0]
    chunks = client.completions.create(**COUNTING, stop=["never", "ix, sev"], stream=True)
    assert (whole.text, whole.finish_reason, whole.stop_reason) == (" five, s", "stop", "ix, sev")
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text


def test_token_ids_in_and_out(client):
    extra = {"extra_body": {"return_token_ids": True}}
    text = client.completions.create(**COUNTING, **extra).choices[0]
    chunks = list(
        client.completions.create(**COUNTING | {"prompt": text.prompt_token_ids}, stream=True, **extra)
    )
    assert chunks[0].choices[0].prompt_token_ids == text.prompt_token_ids
    assert [token for chunk in chunks for token in chunk.choices[0].token_ids] == text.token_ids

    chat = client.chat.completions.create(**QUESTION, **extra)
    assert len(chat.prompt_token_ids) == chat.usage.prompt_tokens
    assert next(iter(client.chat.completions.create(**QUESTION, stream=True, **extra))).prompt_token_ids
    raw = client.completions.create(**COUNTING | {"prompt": chat.prompt_token_ids}, **extra)
    assert raw.choices[0].token_ids == chat.choices[0].token_ids


def test_ignore_eos(client):
    answer = client.chat.completions.create(**QUESTION, max_tokens=12, extra_body={"ignore_eos": True})
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (12, "length")


def test_several_prompts_and_choices(client):
    answer = client.completions.create(**COUNTING | {"prompt": ["1, 2, 3,", "a, b, c,"]}, n=2, max_tokens=2)
    assert [(choice.index, choice.text) for choice in answer.choices] == [
        (0, " 4"),
        (1, " 4"),
        (2, " d,"),
        (3, " d,"),
    ]
    assert answer.usage.completion_tokens == 8


def test_echo_scores_the_prompt_as_generation_did(client):
    generated = client.completions.create(**COUNTING, max_tokens=12, logprobs=1).choices[0]
    text = COUNTING["prompt"] + generated.text
    for _ in range(2):  # the second time, the prompt is in the prefix cache
        echoed = client.completions.create(**COUNTING | {"prompt": text}, max_tokens=0, logprobs=1, echo=True)
        scores = echoed.choices[0].logprobs
        assert echoed.choices[0].text == text
        assert scores.token_logprobs[0] is None
        assert scores.token_logprobs[-12:] == generated.logprobs.token_logprobs
        assert all(
            text.startswith(token, at) for token, at in zip(scores.tokens, scores.text_offset, strict=True)
        )


def test_a_seed_gives_the_same_answer_in_any_company(client, smol_url):
    def story(seed):
        answer = client.completions.create(
            model=SMOL, prompt="Once upon a time", seed=seed, top_p=0.95, logprobs=1
        )
        return answer.choices[0]

    alone = story(42)
    replays = served_metric(smol_url, "livepath:graph_replays_total")
    with ThreadPoolExecutor(8) as pool:
        stories = list(pool.map(story, [None, 42, 1, None, 42, 2, None, 3]))
    assert stories[1] == stories[4] == alone != stories[2]
    assert (
        0 < served_metric(smol_url, "livepath:graph_replays_total") - replays < 4 * 16
    )  # so they were batched
    assert served_metric(smol_url, "livepath:graph_scopes_total", mode="full") > 0
    assert served_metric(smol_url, "livepath:graph_segments_captured_total") > 0


def test_errors_are_the_sdk_s_own(client):
    with pytest.raises(openai.NotFoundError, match="gpt-4"):
        client.chat.completions.create(**QUESTION | {"model": "gpt-4"})
    with pytest.raises(openai.BadRequestError, match="maximum context length is 8192 tokens") as refusal:
        client.completions.create(model=SMOL, prompt="word " * 9000, stream=True)
    assert refusal.value.code == "context_length_exceeded"
