"""The Messages API through the `anthropic` SDK, which checks each event against its own types."""

import json

import anthropic
import pytest

from tests.engine.server.talking import SECOND_KEY, SIZE, WEATHER, WEATHER_TOOLS, frames, user

TOOLS = [{"name": "weather", "input_schema": WEATHER, "cache_control": {"type": "ephemeral"}}]


@pytest.fixture(scope="module")
def claude(reciter):
    options = {"api_key": SECOND_KEY, "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=reciter.url, **options) as client:
        yield client


def both_ways(claude, cue, **fields):
    asked = {"model": "reciter", "messages": user(cue), "max_tokens": 300} | fields
    with claude.messages.stream(**asked) as stream:
        streamed = stream.get_final_message()
    return claude.messages.create(**asked), streamed


@pytest.mark.parametrize(
    ("cue", "fields", "text", "ending"),
    [
        ("hi", {}, "Hello there.", ("end_turn", None)),
        ("@nothing", {}, "", ("end_turn", None)),
        ("@fox", {"max_tokens": 2}, "The quick brown", ("max_tokens", None)),
        ("@fox", {"stop_sequences": ["own fox"]}, "The quick br", ("stop_sequence", "own fox")),
        (
            "",
            {"messages": [*user("hi"), {"role": "assistant", "content": "a brown"}]},
            " fox jumps",
            ("end_turn", None),
        ),
    ],
)
def test_text_and_why_it_stopped(claude, cue, fields, text, ending):
    for message in both_ways(claude, cue, **fields):
        assert [(block.type, block.text) for block in message.content] == [("text", text)]
        assert (message.stop_reason, message.stop_sequence) == ending


def test_tool_use(claude):
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    for message in both_ways(claude, "@call", tools=[*TOOLS, hosted]):
        text, *calls = message.content
        assert (text.text, message.stop_reason, message.usage.output_tokens) == ("Checking.", "tool_use", 9)
        assert [call.input for call in calls] == [{"city": "Paris", "days": 2}, {"city": "Rome"}]
    for message in both_ways(claude, "@call", tools=TOOLS, max_tokens=5):
        assert (message.stop_reason, message.content[1].input) == ("max_tokens", {})
    alone = {"type": "auto", "disable_parallel_tool_use": True}
    assert len(both_ways(claude, "@call", tools=TOOLS, tool_choice=alone)[0].content) == 2


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "pick"}], ids=str)
def test_a_forced_tool(claude, choice):
    tools = [{"name": "pick", "input_schema": SIZE}]
    for message in both_ways(
        claude, "@think", tools=tools, tool_choice=choice | {"disable_parallel_tool_use": True}
    ):
        assert (message.stop_reason, list(message.content[-1].input)) == ("tool_use", ["size"])


def test_thinking_and_an_output_format(claude):
    for message in both_ways(claude, "hi", thinking={"type": "enabled", "budget_tokens": 1024}):
        thought, text = message.content
        assert (thought.thinking, bool(thought.signature), text.text) == ("Six by seven.", True, "It is 42.")
    config = {"effort": "high", "format": {"type": "json_schema", "schema": SIZE}}
    for message in both_ways(claude, "@think", thinking={"type": "disabled"}, output_config=config):
        assert list(json.loads(message.content[-1].text)) == ["size"]


def test_the_events_of_a_stream(http):
    body = {"messages": user("hi"), "max_tokens": 9, "stream": True}
    events = frames(http.post("/v1/messages?beta=true", json=body))
    assert " ".join(event["type"] for event in events) == (
        "message_start content_block_start content_block_delta content_block_delta content_block_stop "
        "message_delta message_stop"
    )
    assert events[0]["message"]["usage"] | {"output_tokens": 3} == events[-2]["usage"]


def test_replayed_blocks_make_the_prompt_that_chat_would(claude, sdk):
    blocks = [
        {"type": "thinking", "thinking": "Look.", "signature": "x"},
        {"type": "text", "text": "Checking."},
        {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}},
    ]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "-3"}]}
    history = [
        *user("Cold?"),
        {"role": "assistant", "content": blocks},
        *user([result, {"type": "text", "text": "So?"}]),
    ]
    asked = {"model": "reciter", "system": "Be brief.", "messages": history, "tools": TOOLS}
    claude.messages.create(**asked, max_tokens=1)

    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    turn = {"role": "assistant", "content": "Checking.", "reasoning": "Look.", "tool_calls": [call]}
    messages = [{"role": "system", "content": "Be brief."}, *user("Cold?"), turn]
    messages += [{"role": "tool", "content": "-3"}, *user("So?")]
    same_key = sdk.with_options(api_key=SECOND_KEY)  # each key has its own cache
    usage = same_key.chat.completions.create(model="reciter", messages=messages, tools=WEATHER_TOOLS).usage
    assert usage.prompt_tokens == claude.messages.count_tokens(**asked).input_tokens
    assert usage.prompt_tokens_details.cached_tokens == (usage.prompt_tokens - 1) // 16 * 16


def test_a_changing_billing_block_does_not_spoil_the_cache(claude):
    def usage(turn):
        texts = (f"x-anthropic-billing-header: cc_version=2; cch={turn};", "You write code. " * 10)
        return both_ways(claude, "hi", system=[{"type": "text", "text": text} for text in texts])[1].usage

    first, second = usage("a1"), usage("b22")
    assert second.input_tokens + second.cache_read_input_tokens == first.input_tokens
    assert second.input_tokens <= 16


def test_errors_are_the_sdk_s_own(claude):
    asked = {"model": "reciter", "messages": user("a" * 100_000), "max_tokens": 1}
    count = claude.beta.messages.count_tokens(model="reciter", messages=asked["messages"]).input_tokens
    with pytest.raises(anthropic.BadRequestError) as refusal:
        claude.messages.create(**asked, stream=True)
    overflow = {
        "type": "invalid_request_error",
        "message": f"prompt is too long: {count} tokens > 100000 maximum",
    }
    assert refusal.value.body == {"type": "error", "error": overflow}
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].*image"):
        claude.messages.create(**asked | {"messages": user([{"type": "image", "source": {"type": "url"}}])})
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        claude.messages.create(**asked | {"model": "other"})
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        claude.with_options(api_key="wrong").messages.create(**asked)
    with pytest.raises(anthropic.APIStatusError, match="not finite"):
        both_ways(claude, "@nan")


def test_another_server_s_searches_are_skipped(claude):
    def count(*blocks):
        turn = {"role": "assistant", "content": [*blocks, {"type": "text", "text": "Found."}]}
        return claude.messages.count_tokens(model="reciter", messages=[*user("a"), turn, *user("b")])

    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    assert count(search, {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}) == count()


def test_a_prompt_that_just_fills_the_context_is_over_the_maximum(claude):
    around = claude.messages.count_tokens(model="reciter", messages=user("")).input_tokens
    with pytest.raises(anthropic.BadRequestError, match="100000 tokens > 99999 maximum"):
        claude.messages.create(model="reciter", messages=user("a" * (100_000 - around)), max_tokens=1)
