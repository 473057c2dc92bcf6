"""The Responses API through the `openai` SDK, which checks each event against its own types."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.engine.server.talking import WEATHER, WEATHER_TOOLS, frames, user

TOOLS = [{"type": "function", "name": "weather", "parameters": WEATHER, "strict": False}]


def both_ways(sdk, cue, **fields):
    with sdk.responses.stream(model="reciter", input=cue, **fields) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{events[-1].response.status}"
    return sdk.responses.create(model="reciter", input=cue, **fields), events[-1].response


def test_the_events_of_a_reasoned_answer(sdk):
    with sdk.responses.stream(model="reciter", input="hi", reasoning={"effort": "high"}) as stream:
        events = list(stream)
        response = stream.get_final_response()
    assert " ".join(event.type.removeprefix("response.") for event in events) == (
        "created in_progress output_item.added content_part.added reasoning_text.delta reasoning_text.delta "
        "reasoning_text.done content_part.done output_item.done output_item.added content_part.added "
        "output_text.delta output_text.done content_part.done output_item.done completed"
    )
    assert (response.output[0].content[0].text, response.output_text) == ("Six by seven.", "It is 42.")
    assert (response.usage.output_tokens, response.usage.output_tokens_details.reasoning_tokens) == (5, 3)
    assert response.temperature == 0.5  # the model's own default


def test_function_calls_and_a_skipped_hosted_tool(sdk):
    for response in both_ways(sdk, "@call", tools=[{"type": "web_search"}, *TOOLS]):
        text, *calls = response.output
        assert (response.status, text.content[0].text) == ("completed", "Checking.")
        assert [(call.name, json.loads(call.arguments)["city"]) for call in calls] == [
            ("weather", "Paris"),
            ("weather", "Rome"),
        ]


def test_arguments_stream_in_pieces(http):
    events = frames(http.post("/v1/responses", json={"input": "@call", "tools": TOOLS, "stream": True}))
    first = [
        each for each in events if "function_call_arguments" in each["type"] and each["output_index"] == 1
    ]
    assert len(first) > 2
    assert "".join(each["delta"] for each in first[:-1]) == first[-1]["arguments"]


def test_custom_tools_and_namespaces(sdk):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    member = {"type": "function", "name": "list"}
    tools = [
        {"type": "custom", "name": "patch", "format": grammar},
        {"type": "namespace", "name": "files", "description": "Files.", "tools": [member]},
    ]
    for response in both_ways(sdk, "@patch", tools=tools):
        assert [(call.type, call.input) for call in response.output] == [("custom_tool_call", "one\ntwo")]
    forced = {"type": "function", "namespace": "files", "name": "list"}
    for response in (
        *both_ways(sdk, "@space", tools=tools),
        *both_ways(sdk, "@think", tools=tools, tool_choice=forced),
    ):
        assert (response.output[-1].namespace, response.output[-1].name) == ("files", "list")


def test_a_length_limit_leaves_it_incomplete(sdk):
    for response in both_ways(sdk, "@call", tools=TOOLS, max_output_tokens=5):
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert [item.status for item in response.output] == ["completed", "incomplete"]


def test_an_empty_answer_and_logprobs(sdk):
    for response in both_ways(sdk, "@nothing"):
        assert response.output[0].content[0].text == ""
    for response in both_ways(sdk, "@think", top_logprobs=2):
        scores = response.output[1].content[0].logprobs
        assert [(each.token, len(each.top_logprobs)) for each in scores] == [("It is 42.", 2), ("<|end|>", 2)]


def test_a_text_format_is_enforced(sdk):
    class Size(pydantic.BaseModel):
        size: Literal["small", "large"]

    response = sdk.responses.parse(model="reciter", input="@think", text_format=Size, max_output_tokens=300)
    assert isinstance(response.output_parsed, Size)


def test_replayed_items_make_the_prompt_that_chat_would(sdk):
    thought = sdk.responses.create(model="reciter", input="@think").output[0]
    text, *calls = sdk.responses.create(model="reciter", input="@call", tools=TOOLS).output
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "mild"} for call in calls]
    question = {"role": "user", "content": [{"type": "input_text", "text": "Warm?"}]}
    salt = {"extra_body": {"cache_salt": "replayed"}}
    response = sdk.responses.create(
        model="reciter",
        instructions="Be brief.",
        input=[question, thought, text, *calls, *results],
        tools=TOOLS,
        **salt,
    )
    turn = {"role": "assistant", "content": "Checking.", "reasoning": "Six by seven."}
    turn["tool_calls"] = [{"function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    messages = [{"role": "system", "content": "Be brief."}, *user("Warm?"), turn]
    messages += [{"role": "tool", "content": "mild"}] * 2
    usage = sdk.chat.completions.create(model="reciter", messages=messages, tools=WEATHER_TOOLS, **salt).usage
    assert usage.prompt_tokens == response.usage.input_tokens
    assert usage.prompt_tokens_details.cached_tokens == (usage.prompt_tokens - 1) // 16 * 16


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id is not supported"),
        ({"background": True}, "background is not supported"),
        ({"max_output_tokens": -1}, "at least 1"),
        ({"input": []}, "at least one message"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, r"input\[0\].*item_reference"),
        (
            {"input": user([{"type": "input_image", "image_url": "file:a"}])},
            r"input\[0\].content\[0\].*input_image",
        ),
        ({"input": [{"type": "function_call", "name": "f"}]}, r"input\[0\].call_id: This field is required"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "wizard"}}}}, "cannot be enforced"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_the_field_as_it_was_sent(sdk, fields, complaint):
    with pytest.raises(openai.BadRequestError, match=complaint) as refusal:
        sdk.responses.create(**{"model": "reciter", "input": "hi", "stream": True} | fields)
    assert [refusal.value.param] == list(fields)
