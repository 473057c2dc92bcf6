"""Tool calls and reasoning, through `LLM.chat`."""

import json

import jsonschema
import pytest

from livepath import SamplingParams, StructuredOutputsParams
from livepath.errors import RequestError
from tests.engine.scripts import FAMILIES, QUESTION, THINKING, TOOLS, WEATHER, reply, tool

BOTH = [("weather", WEATHER), ("now", {})]
HERMES = FAMILIES["hermes"]
BOUNDED = {"unit": {"enum": ["C", "F"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}}


def calls(output):
    return [(call.name, json.loads(call.arguments)) for call in output.tool_calls]


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.fixture
def thinker(speaker):
    return speaker(THINKING)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_template_decides_the_format(speaker, family):
    output = reply(speaker(FAMILIES[family].template), FAMILIES[family].said, tools=TOOLS)
    assert (calls(output), output.content, output.finish_reason) == (BOTH, "", "stop")
    assert len({call.id for call in output.tool_calls}) == 2


def test_the_flags_overrule_the_template(speaker):
    llm = speaker(THINKING, tool_call_parser="granite", reasoning_parser="mistral")
    output = reply(llm, f"[THINK]Hm[/THINK]{FAMILIES['granite'].said}", tools=TOOLS)
    assert (output.reasoning, calls(output)) == ("Hm", BOTH)
    pattern = {"structured_outputs": StructuredOutputsParams(regex="yes")}
    output = reply(llm, "[THINK]Hm[/THINK]no", pattern)
    assert (output.reasoning, output.content) == ("Hm", "yes")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("choice", ["required", named("plan")], ids=["required", "named"])
def test_a_random_model_is_forced_to_make_a_valid_call(speaker, family, choice):
    tools = [tool("plan", **BOUNDED), tool("planet")]
    schemas = {entry["function"]["name"]: entry["function"]["parameters"] for entry in tools}
    (result,) = speaker(FAMILIES[family].template).chat(
        QUESTION,
        SamplingParams(n=3, seed=0, max_tokens=300),
        tools=tools,
        tool_choice=choice,
        parallel_tool_calls=False,
    )
    for output in result.outputs:
        ((name, arguments),) = calls(output)
        jsonschema.validate(arguments, schemas[name])
        assert (output.content, output.finish_reason) == ("", "stop")
        assert choice == "required" or name == "plan"


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"qwen xml", "glm", "gemma", "lfm", "minimax"}))
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_grammar_allows_what_the_model_would_write(speaker, family, choice):
    strict = [tool("weather", True, zip={"type": "string"}, days={"type": "integer"}), tool("now", True)]
    said = FAMILIES[family].said
    assert reply(speaker(FAMILIES[family].template), said, tools=strict, tool_choice=choice).text == said


@pytest.mark.parametrize("family", FAMILIES)
def test_a_strict_tool_binds_a_call_that_the_model_chooses(speaker, family):
    llm, tools = speaker(FAMILIES[family].template), [tool("weather", True, days={"const": 7})]
    assert reply(llm, "No < need.", tools=tools).content == "No < need."
    found = calls(reply(llm, FAMILIES[family].said, tools=tools, parallel_tool_calls=False))
    assert found == [("weather", {"days": 7})]


def test_only_a_strict_tool_is_refused_a_keyword_that_cannot_be_enforced(speaker):
    llm = speaker(HERMES.template)
    schema = {"type": "array", "uniqueItems": True, "maxItems": 0}
    assert calls(reply(llm, "", tools=[tool("f", a=schema)], tool_choice="required")) == [("f", {"a": []})]
    with pytest.raises(RequestError, match="uniqueItems"):
        reply(llm, "", tools=[tool("f", True, a=schema)])


def test_a_template_that_ignores_tools_is_told_of_them(speaker):
    llm = speaker()
    (result,) = llm.chat(QUESTION, SamplingParams(max_tokens=1), tools=TOOLS)
    assert result.prompt.startswith("<|im_start|>system\n") and '"name": "weather"' in result.prompt
    assert calls(reply(llm, HERMES.said, tools=TOOLS)) == BOTH
    assert calls(reply(llm, HERMES.said, tools=TOOLS, tool_choice="required")) == BOTH[:1]
    assert "weather" not in llm.chat(QUESTION, tools=TOOLS, tool_choice="none")[0].prompt


@pytest.mark.parametrize("options", [{}, {"tools": []}, {"tools": TOOLS, "tool_choice": "none"}])
def test_with_no_tool_to_call_it_is_all_text(thinker, options):
    output = reply(thinker, HERMES.said, **options)
    assert (output.content, output.tool_calls) == (HERMES.said, [])


def test_a_second_call_ends_an_answer_that_may_have_one(thinker):
    output = reply(thinker, HERMES.said * 2, tools=TOOLS, parallel_tool_calls=False)
    assert (calls(output), output.content, output.finish_reason) == (BOTH[:1], "", "stop")
    assert len(output.text) < len(HERMES.said)


def test_a_call_cut_by_max_tokens_is_not_complete(thinker):
    output = reply(thinker, HERMES.said, {"max_tokens": 45}, tools=TOOLS)
    (call,) = output.tool_calls
    assert (call.arguments, call.complete, output.finish_reason) == ('{"zip": "0', False, "length")


def test_text_held_for_a_stop_string_still_reaches_the_parser(thinker):
    output = reply(thinker, '<tool_call>{"name": "now"}', {"stop": '"}!'}, tools=TOOLS)
    assert calls(output) == [("now", {})]
    assert reply(thinker, "a <tool_brown fox", {"stop": "own fox"}, tools=TOOLS).content == "a <tool_br"


@pytest.mark.parametrize(
    ("tail", "said", "reasoning", "content"),
    [
        ("", "<think>\nA\n</think>\n\nB", "A", "B"),
        ("", " B <think>A</think>", "", " B <think>A</think>"),
        ("<think>\n", "A</think>B", "A", "B"),
        ("<think>", "<think>A</thi", "A</thi", ""),
        ("<think></think>", "<think>B", "", "<think>B"),
    ],
)
def test_reasoning_follows_the_end_of_the_prompt(thinker, tail, said, reasoning, content):
    output = reply(thinker, said, chat_template_kwargs={"tail": tail})
    assert (output.reasoning, output.content, output.text) == (reasoning, content, said)


@pytest.mark.parametrize(
    ("begun", "reasoning"), [("<think>So", "A"), ("<think>So</think>Yes", ""), ("Yes", "")]
)
def test_a_continued_message_may_be_inside_its_reasoning(thinker, begun, reasoning):
    messages = [*QUESTION, {"role": "assistant", "content": begun}]
    assert reply(thinker, "A</think>B", messages=messages, continue_final_message=True).reasoning == reasoning


@pytest.mark.parametrize(("tail", "start"), [("", "<think>"), ("<think>", "")])
def test_constraints_begin_where_reasoning_ends(thinker, tail, start):
    options = {"chat_template_kwargs": {"tail": tail}}
    pattern = {"structured_outputs": StructuredOutputsParams(json={"const": [1]})}
    output = reply(thinker, f"{start}free {{ text</think>\nfree", pattern, **options)
    assert (output.reasoning, json.loads(output.content)) == ("free { text", [1])
    output = reply(thinker, f"{start}Hm</think>free", tools=TOOLS, tool_choice=named("now"), **options)
    assert (output.reasoning, calls(output)) == ("Hm", [("now", {})])


def test_with_tools_and_a_schema_the_answer_is_one_or_the_other(thinker, speaker):
    pattern = {"structured_outputs": StructuredOutputsParams(json={"type": "string"})}
    assert calls(reply(thinker, HERMES.said, pattern, tools=TOOLS)) == BOTH
    quoting = '"<function=now></function>"'
    assert reply(speaker(FAMILIES["qwen xml"].template), quoting, pattern, tools=TOOLS).content == quoting
    assert reply(thinker, '"a"b', pattern, tools=TOOLS).content == '"a"'


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"tools": {"name": "f"}}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tools": [{"function": {"name": ""}}]}, "tools"),
        ({"tools": [{"function": {"name": "f", "parameters": []}}]}, "tools"),
        ({"tools": [tool("f", a={"type": "text"})], "tool_choice": "required"}, "tools"),
        ({"tools": [{"name": "f", "parameters": {"type": "array"}}], "tool_choice": "required"}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": named("other")}, "tool_choice"),
    ],
)
def test_bad_tools_are_refused(thinker, options, param):
    with pytest.raises(RequestError) as refusal:
        thinker.chat(QUESTION, **options)
    assert refusal.value.param == param


def test_auto_tool_choice_can_be_turned_off(speaker):
    with pytest.raises(RequestError, match="enable-auto-tool-choice"):
        speaker(enable_auto_tool_choice=False).chat(QUESTION, tools=TOOLS)
