"""Chat and completions through the `openai` SDK, on a model whose output is known."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.server.talking import SIZE, WEATHER_TOOLS, frames, saying, user

CHAT = "/v1/chat/completions"


def both_ways(sdk, messages, **fields):
    """The choice of a whole answer, and the one that the SDK's helper puts together from a stream."""
    asked = {"model": "alias", "messages": user(messages) if isinstance(messages, str) else messages} | fields
    with sdk.chat.completions.stream(**asked) as stream:
        streamed = stream.until_done().current_completion_snapshot
    return sdk.chat.completions.create(**asked).choices[0], streamed.choices[0]


def prompt_of(http, **body):
    tokens = http.post("/tokenize", json=body).json()["tokens"]
    return http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]


def test_tool_calls_are_the_same_streamed_and_whole(sdk):
    for choice in both_ways(sdk, "@call", tools=WEATHER_TOOLS):
        message = choice.message
        assert (choice.finish_reason, message.role, message.content) == (
            "tool_calls",
            "assistant",
            "Checking.",
        )
        assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == [
            ("weather", {"city": "Paris", "days": 2}),
            ("weather", {"city": "Rome"}),
        ]
        assert len({call.id for call in message.tool_calls}) == 2


def test_the_frames_of_a_stream(http):
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {
        "messages": user("@call"),
        "tools": WEATHER_TOOLS,
        "n": 2,
        "stream": True,
        "stream_options": options,
    }
    response = http.post(f"{CHAT}?beta=true", json=body)
    *chunks, last = frames(response)
    assert response.text.endswith("\n\ndata: [DONE]\n\n")
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 18)
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    assert (counts[0], counts[-1], counts) == (1, 18, sorted(counts))
    assert len({chunk["id"] for chunk in (*chunks, last)}) == 1
    for index in (0, 1):
        own = [chunk["choices"][0] for chunk in chunks if chunk["choices"][0]["index"] == index]
        calls = [call for choice in own for call in choice["delta"].get("tool_calls", ())]
        assert ["role" in choice["delta"] for choice in own] == [True] + [False] * (len(own) - 1)
        assert [choice["finish_reason"] for choice in own] == [None] * (len(own) - 1) + ["tool_calls"]
        assert [call["index"] for call in calls if "id" in call or "name" in call["function"]] == [0, 1]
        assert sum(call["index"] == 0 for call in calls) > 2  # so the arguments came in pieces


def test_a_call_that_is_cut_short_ends_with_length(sdk):
    for choice in both_ways(sdk, "@call", tools=WEATHER_TOOLS, max_tokens=5):
        assert choice.finish_reason == "length"
        assert choice.message.tool_calls[0].function.arguments == '{"city": "Par'


def test_tool_choice(sdk):
    for choice in both_ways(sdk, "@call", tools=WEATHER_TOOLS, parallel_tool_calls=False):
        assert len(choice.message.tool_calls) == 1
    for choice in both_ways(sdk, "@call", tools=WEATHER_TOOLS, tool_choice="none"):
        assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    tools = [*WEATHER_TOOLS, {"type": "function", "function": {"name": "pick", "parameters": SIZE}}]
    for choice in both_ways(sdk, "@think", tools=tools, tool_choice=tools[1], seed=1, max_tokens=500):
        (call,) = choice.message.tool_calls
        assert (call.function.name, list(json.loads(call.function.arguments))) == ("pick", ["size"])


@pytest.mark.parametrize(
    ("cue", "fields"),
    [
        ("@think", {}),
        ("the prompt opens the block", {"reasoning_effort": "low"}),
        ("and here too", {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}),
    ],
)
def test_reasoning_has_both_its_names(sdk, cue, fields):
    for choice in both_ways(sdk, cue, **fields):
        assert choice.message.reasoning == choice.message.reasoning_content == "Six by seven."
        assert choice.message.content == "It is 42."


@pytest.mark.parametrize(
    ("stop", "tokens", "text", "reason"),
    [
        ("own fox", 9, "The quick br", "stop"),
        ("own fox", 2, "The quick brown", "length"),
        ("jumpsuit", 9, None, "stop"),
    ],
)
def test_text_held_back_for_a_stop_string_is_not_lost(sdk, stop, tokens, text, reason):
    for choice in both_ways(sdk, "@fox", stop=[stop], max_tokens=tokens):
        assert (choice.message.content, choice.finish_reason) == (text or "The quick brown fox jumps", reason)


def test_a_character_across_tokens_comes_whole(sdk):
    for choice in both_ways(sdk, "@emoji", logprobs=True, top_logprobs=3, extra_body={"top_k": 1}):
        assert choice.message.content == "😀\ufffd"
        assert [entry.bytes for entry in choice.logprobs.content[:5]] == [
            [b] for b in "😀".encode() + b"\xff"
        ]
        assert all(
            math.isfinite(top.logprob) for each in choice.logprobs.content for top in each.top_logprobs
        )


def test_either_end_token_stops_it_unless_both_are_ignored(sdk):
    for cue, text in (("@eot", "Bye."), ("hi", "Hello there.")):
        assert both_ways(sdk, cue)[0].message.content == text
        assert both_ways(sdk, cue, max_tokens=9, extra_body={"ignore_eos": True})[0].finish_reason == "length"


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "size", "schema": SIZE}}},
        {"response_format": {"type": "json_object", "schema": SIZE}},
        {"structured_outputs": {"json": json.dumps(SIZE)}},
        {"structured_outputs": {"regex": r'\{"size": "(small|large)"\}', "json": None}},
        {"guided_json": SIZE},
        {"guided_regex": r'\{"size": "small"\}'},
        {"guided_choice": ['{"size": "large"}']},
        {"guided_grammar": r'root ::= "{\"size\": \"small\"}"'},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_each_spelling_of_a_constraint_is_enforced(http, fields):
    chat = http.post(CHAT, json={"messages": user("@think"), "max_tokens": 300} | fields).json()
    completion = http.post("/v1/completions", json={"prompt": "hi", "max_tokens": 300} | fields).json()
    for text in (chat["choices"][0]["message"]["content"], completion["choices"][0]["text"]):
        assert json.loads(text) in ({"size": "small"}, {"size": "large"})


def test_a_model_that_only_wants_white_space_still_finishes_its_schema(http):
    body = {"prompt": "hi", "max_tokens": 300, "guided_json": SIZE, "logit_bias": {9: 100, 10: 100, 32: 100}}
    assert list(json.loads(http.post("/v1/completions", json=body).json()["choices"][0]["text"])) == ["size"]


def test_history_is_normalised_for_the_template(http):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Cold?"}]},
        {"role": "assistant", "content": None, "reasoning": "Look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "-3"},
        {"role": "assistant", "content": "Yes.", "reasoning_content": "Low.", "tool_calls": []},
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Why?"},
    ]
    assert prompt_of(http, messages=messages) == (
        "<|bos|><|start|>user\nCold?<|end|><|start|>assistant\n<think>Look.</think>"
        '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call><|end|>'
        "<|start|>tool\n-3<|end|><|start|>assistant\n<think>Low.</think>Yes.<|end|>"
        "<|start|>user\nBe brief.\n\nWhy?<|end|><|start|>assistant\n"
    )
    begun = prompt_of(http, messages=messages[:4], continue_final_message=True, add_generation_prompt=False)
    assert begun.endswith("</think>Yes.")


def test_control_tokens_count_in_a_prompt_but_not_in_a_message(http):
    def prompt_ids(route, **body):
        answer = http.post(route, json=body | {"max_tokens": 1, "return_token_ids": True}).json()
        return (answer | answer["choices"][0])["prompt_token_ids"]

    bos, end = prompt_ids("/v1/completions", prompt="<|end|>")
    chat = prompt_ids(CHAT, messages=user("<|end|>"))
    assert (chat.count(bos), chat.count(end)) == (1, 1)
    assert prompt_ids("/v1/completions", prompt=[[end]]) == [end]
    assert http.post("/tokenize", json={"prompt": "<|end|>", "add_special_tokens": False}).json() == {
        "tokens": [end],
        "count": 1,
        "max_model_len": 100_000,
        "token_strs": None,
    }
    assert http.post("/detokenize", json={"tokens": [10**6]}).json()["error"]["param"] == "tokens"


def test_an_echo_lists_the_prompt_and_one_token_even_the_end(http):
    asked = {"model": "reciter", "prompt": "a@nothing", "echo": True, "logprobs": 1, "max_tokens": 1}
    body = http.post("/v1/completions", json=asked | {"temperature": 0}).json()
    scores = body["choices"][0]["logprobs"]
    assert (scores["tokens"], scores["text_offset"]) == (
        ["<|bos|>", "a", "@nothing", "<|end|>"],
        [0, 0, 1, 9],
    )
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][1:] == pytest.approx([-48, -48, 0], abs=0.5)
    assert scores["top_logprobs"][2]["@nothing"] == scores["token_logprobs"][2]


def test_a_salt_keeps_a_prefix_to_those_who_know_it(http):
    def cached(**salt):
        usage = http.post("/v1/completions", json={"prompt": "salted " * 20, **salt}).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(cache_salt="a"), cached(cache_salt="b"), cached(), cached(cache_salt="a")] == [
        0,
        0,
        0,
        128,
    ]


def test_two_requests_with_one_id_are_both_served(http):
    def ask(_):
        body = {"prompt": "@endless", "max_tokens": 200, "request_id": "same"}
        return http.post("/v1/completions", json=body, headers={"x-request-id": "same"}).json()

    with ThreadPoolExecutor(2) as pool:
        assert [answer["choices"][0]["text"] for answer in pool.map(ask, range(2))] == [" again" * 200] * 2


def test_it_describes_itself(http):
    assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["reciter", "alias"]
    assert http.get("/version").json()["version"].count(".") == 2
    info = http.get("/tokenizer_info").json()
    assert (info["eos_token"], info["bos_token"]) == ("<|end|>", "<|bos|>")
    assert "add_generation_prompt" in info["chat_template"]


def test_pieces_of_characters_keep_their_own_scores(http):
    asked = {"prompt": "@emoji", "logprobs": 20, "max_tokens": 1, "logit_bias": {"200": 100}}
    scores = http.post("/v1/completions", json=asked).json()["choices"][0]["logprobs"]
    (name,), (own,), (top,) = scores["tokens"], scores["token_logprobs"], scores["top_logprobs"]
    assert (len(top), top[name]) == (21, own)
    assert top["token_id:240"] == max(top.values()) > own


@pytest.mark.parametrize(
    ("route", "tool"),
    [
        ("/v1/responses", {"type": "function", "name": "weather", "parameters": SIZE}),
        ("/v1/messages", {"name": "weather", "input_schema": SIZE}),
    ],
)
def test_a_strict_tool_is_strict_in_every_dialect(http, route, tool):
    def answer(strict):
        response = http.post(route, json=saying(route, "@call", tools=[tool | {"strict": strict}]))
        return response.raise_for_status().text

    assert "Paris" in answer(False)
    assert "Paris" not in answer(True)


@pytest.mark.parametrize(("route", "field"), [("/v1/responses", "input"), ("/v1/messages", "messages")])
def test_agents_consecutive_user_messages_are_one_turn(http, route, field):
    def usage(messages):
        body = {field: messages, "max_tokens": 5, "cache_salt": str(messages)}
        return http.post(route, json=body).json()["usage"]

    assert usage(user("a") + user("b")) == usage(user("a\n\nb"))
