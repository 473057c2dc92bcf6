"""What is particular to Harmony, Gemma 4, LFM2, Phi-4-mini, SmolLM3 and Ministral, through `LLM.chat`."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath import LLM, SamplingParams, StructuredOutputsParams
from livepath.text import AnswerStyle, harmony
from livepath.text.tools import read_tools
from tests.engine.scripts import FAMILIES, QUESTION, TOOLS, WEATHER, reply, save_marked, tool
from tests.engine.text.test_parser import events
from tests.engine.text.test_tools import BOUNDED, calls, named

# Like the published one, it takes one call in a turn, and not both thinking and content beside it.
HARMONY = (
    "{{ reasoning_effort }}{% for t in tools or [] %} {{ t.function.name }}{% endfor %}"
    "{% for m in messages %}{% if m.tool_calls %}"
    "{% if m.thinking and m.content %}{{ raise_exception('not both') }}{% endif %}"
    "{% if m.thinking or m.content %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking or m.content }}<|end|>{% endif %}"
    "{% set f = m.tool_calls[0].function %}<|start|>assistant to=functions.{{ f.name }}"
    "<|channel|>commentary<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
NEXT = "<|end|><|start|>assistant"
THOUGHT, FINAL = f"<|channel|>analysis<|message|>Hm {NEXT}", "<|channel|>final<|message|>"
ARGUMENTS = f"<|message|>{json.dumps(WEATHER)}"
CALLS = [
    f" to=functions.weather<|channel|>commentary json{ARGUMENTS}",
    f"<|channel|>commentary to=functions.weather <|constrain|>json{ARGUMENTS}",
    f"<|channel|>commentary to=functions.weather{ARGUMENTS}",
]
GEMMA = FAMILIES["gemma"].template + "{% if opens %}<|channel>thought\n{% endif %}"
PLAIN = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
STRICT = [tool("weather", True, zip={"type": "string"}, days={"type": "integer"})]


@pytest.fixture
def oss(speaker):
    return speaker(HARMONY)


def prompt(llm, messages, **options):
    return llm.chat(messages, SamplingParams(max_tokens=1), **options)[0].prompt


def round_of_calls(**said):
    functions = [
        {"name": "weather", "arguments": json.dumps({"zip": 'a"b', "days": [None]})},
        {"name": "now"},
    ]
    made = [{"id": f"id{index}", "function": function} for index, function in enumerate(functions)]
    results = [{"role": "tool", "tool_call_id": f"id{index}", "content": f"R{index}"} for index in (1, 0)]
    return [*QUESTION, {"role": "assistant", "tool_calls": made, **said}, *results]


def test_harmony_s_channels_are_read_with_no_tools(oss):
    said = f"{THOUGHT}<|channel|>commentary<|message|>Wait.{NEXT}{FINAL} Yes <|return|>never"
    output = reply(oss, said)
    assert (output.reasoning, output.content, output.finish_reason) == ("Hm", "Wait.\n Yes ", "stop")


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("tools", "choice"), [(TOOLS, "auto"), (STRICT, "auto"), (TOOLS, "required")])
def test_a_harmony_call_ends_the_answer(oss, call, tools, choice):
    output = reply(oss, f"{THOUGHT}{call}<|call|>never", tools=tools, tool_choice=choice)
    assert (output.reasoning, output.content, calls(output)) == ("Hm", "", [("weather", WEATHER)])


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*harmony.MARKERS, *CALLS, THOUGHT, FINAL, *'x {"', "to=", "final"]), max_size=8)
)
def test_harmony_parses_alike_however_it_is_split(fragments):
    tools = {each.name: each for each in read_tools(TOOLS)}
    style = AnswerStyle(reasoning=harmony.HARMONY_REASONING, calls=harmony.HARMONY_CALLS, tools=tools)
    text = "".join(fragments)
    assert events(style, text) == events(style, [text])


def test_a_harmony_turn_goes_on_past_a_message_even_if_the_files_call_that_an_end(tmp_path, oss):
    folder = save_marked(tmp_path)
    ends = {"eos_token_id": [oss.get_tokenizer().token_id("<|end|>")]}
    (folder / "generation_config.json").write_text(json.dumps(ends))
    assert reply(LLM(folder, chat_template=HARMONY, threads=1), f"{THOUGHT}{FINAL}Yes").content == "Yes"


@pytest.mark.parametrize("header", [FINAL, "<|channel|>final <|constrain|>json<|message|>"])
def test_a_schema_binds_only_the_final_channel(oss, header):
    schema = {"structured_outputs": StructuredOutputsParams(json={"const": "<|end|>"})}
    output = reply(oss, f"{THOUGHT}{header}free", schema)
    assert (output.reasoning, json.loads(output.content)) == ("Hm", "<|end|>")
    assert calls(reply(oss, THOUGHT + CALLS[0], schema, tools=TOOLS)) == [("weather", WEATHER)]


@pytest.mark.parametrize("choice", ["required", named("plan")], ids=["required", "named"])
def test_a_random_model_is_forced_to_make_a_harmony_call(oss, choice):
    tools = [tool("plan", **BOUNDED), tool("planet")]
    params = SamplingParams(n=6, seed=0, max_tokens=300, thinking_token_budget=2)
    for output in oss.chat(QUESTION, params, tools=tools, tool_choice=choice)[0].outputs:
        ((name, arguments),) = calls(output)
        jsonschema.validate(arguments, tools[name == "planet"]["function"]["parameters"])
        assert (output.content, output.finish_reason) == ("", "stop")
        assert choice == "required" or name == "plan"


def test_a_spent_budget_moves_on_to_the_answer(oss, speaker):
    budget = {"thinking_token_budget": 3}
    output = reply(oss, f"<|channel|>analysis<|message|>abc{'d' * 18}Yes", budget)
    assert (output.reasoning, output.content) == ("abc", "Yes")
    output = reply(speaker(GEMMA), "<|channel>thought\nabcYes", budget)
    assert (output.reasoning, output.content) == ("ab", "Yes")


def test_a_continued_harmony_message_has_no_header(oss):
    messages = [*QUESTION, {"role": "assistant", "content": "Set"}]
    assert (
        reply(oss, " to=1", messages=messages, continue_final_message=True, tools=STRICT).content == " to=1"
    )


@pytest.mark.parametrize(("asked", "shown"), [("high", "high"), ("none", "low"), ("xhigh", "high")])
def test_harmony_gets_the_nearest_effort_that_it_knows(oss, asked, shown):
    assert prompt(oss, QUESTION, reasoning_effort=asked).startswith(f"{shown}<|start|>")


def test_harmony_s_history_has_its_thinking_and_each_result_after_its_call(oss):
    text = prompt(oss, round_of_calls(reasoning="Hm", content="Wait."), tools=TOOLS)
    parts = ["analysis<|message|>Hm\n\nWait.<|end|>", "functions.weather", "R0", "functions.now", "R1"]
    assert sorted(parts, key=text.index) == parts
    assert "Wait." in prompt(oss, [*round_of_calls(reasoning="Hm", content="Wait."), *QUESTION], tools=TOOLS)


@pytest.mark.parametrize(("opens", "start"), [(False, "<|channel>thought\n"), (True, "")])
def test_gemma_reasons_and_stops_for_the_result(speaker, opens, start):
    said = f"{start}Hm\n<channel|>{FAMILIES['gemma'].said}<|tool_response>never"
    options = {"tools": TOOLS, "chat_template_kwargs": {"opens": opens}}
    output = reply(speaker(GEMMA), said, **options)
    assert (output.reasoning, output.content, len(output.tool_calls)) == ("Hm", "", 2)
    output = reply(speaker(GEMMA), said, tool_choice=named("now"), **options)
    assert (output.reasoning, calls(output)) == ("Hm", [("now", {})])


def test_a_marker_in_a_message_is_text_even_if_it_is_not_special(speaker):
    llm, messages = speaker(GEMMA), [{"role": "user", "content": "<tool_call|>"}]
    (result,) = llm.chat(messages, SamplingParams(max_tokens=1))
    assert llm.get_tokenizer().token_id("<tool_call|>") not in result.prompt_token_ids


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        (
            "List of tools: {{ tools }}<|im_start|>" + PLAIN,
            '<|tool_call_start|>[weather(zip="a\\"b", days=[None]), now()]<|tool_call_end|>',
        ),
        (
            "{% for m in messages %}{{ m.content }}{% if m.tools %}{{ '<|tool|>' + m.tools }}<|/tool|>"
            "{% endif %}{% endfor %}",
            '<|tool|>[{"name": "weather", "parameters"',
        ),
        ("{% for t in xml_tools %}<{{ t.name }}>{% endfor %}<tool_call>" + PLAIN, "<weather><now>"),
        (
            "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
            "{% for p in m.content %}"
            "{% if p.thinking %}[THINK]{{ p.thinking }}[/THINK]{% endif %}{{ p.text }}{% endfor %}{% endif %}"
            "{% endfor %}",
            "[THINK]Hm[/THINK]Wait.",
        ),
    ],
    ids=["lfm2", "phi-4-mini", "smollm3", "ministral"],
)
def test_each_template_is_given_things_where_it_reads_them(speaker, template, shown):
    assert shown in prompt(speaker(template), round_of_calls(reasoning="Hm", content="Wait."), tools=TOOLS)


def test_results_come_in_the_order_of_their_calls(speaker):
    assert "tool:R0;tool:R1" in prompt(speaker(PLAIN), round_of_calls())


def test_harmony_s_template_gets_the_default_of_a_choice_as_text(speaker):
    default = "t.function.parameters.properties.key.get('default', '')"
    shows = "{% for t in tools or [] %}{{ '' + " + default + " }}{% endfor %}"
    tools = [tool("f", key={"enum": [1, 2], "default": 2})]
    assert prompt(speaker(shows + HARMONY), QUESTION, tools=tools).startswith("2 f")


def test_results_that_have_no_ids_answer_the_calls_in_order(speaker):
    template = (
        "{% for m in messages %}{% for c in m.tool_calls %}{{ c.id }}={{ c.function | tojson }}{% endfor %}"
        "{{ m.tool_call_id }}>{{ m.content }};{% endfor %}"
    )
    made = {"role": "assistant", "tool_calls": [{"function": {"name": name}} for name in "ab"]}
    text = prompt(speaker(template), [*QUESTION, made, *({"role": "tool", "content": c} for c in "AB")])
    assert 'call_1={"name": "b"' in text and "call_0>A;call_1>B" in text


@pytest.mark.parametrize(
    ("each", "warning"),
    [
        (
            "{% for c in m.tool_calls %}@@{{ c.function | tojson }}{% endfor %}",
            "tool calls that is not known",
        ),
        (
            "{% for c in m.tool_calls %}<tool_call>{{ c.function.arguments }}{% endfor %}",
            "hermes parser cannot",
        ),
        ("~{{ m.reasoning_content }}~", "reasoning that is not known"),
        ("{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}{% endfor %}", None),
    ],
)
def test_a_format_that_is_not_known_is_said_at_the_start(speaker, caplog, each, warning):
    speaker("{% for m in messages %}{{ m.content }}" + each + "{% endfor %}")
    warnings = [record.message for record in caplog.records if "format of" in record.message]
    assert [warning in each for each in warnings] == [True] * (warning is not None)
