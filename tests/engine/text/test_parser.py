"""The incremental parser by itself, where the splits of a text can be chosen."""

import json
import sys
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath.config import REASONING_PARSERS, TOOL_CALL_PARSERS
from livepath.outputs.answer import CallArguments, CallEnd, CallStart, Content, Reasoning, answer_of, joined
from livepath.outputs.parser import AnswerParser
from livepath.text import AnswerStyle
from livepath.text.formats import CALL_FORMATS, REASONING_FORMATS, choose_format
from livepath.text.tools import read_tools
from tests.engine.scripts import FAMILIES, TOOLS, WEATHER, tool

THINK = choose_format(REASONING_FORMATS, "qwen3", "")


def style(family, tools=TOOLS):
    layout = choose_format(CALL_FORMATS, "auto", FAMILIES[family].template)
    return AnswerStyle(reasoning=THINK, calls=layout, tools={t.name: t for t in read_tools(tools)})


def events(style, pieces):
    parser = AnswerParser(style)
    found = [event for piece in pieces for event in parser.feed(piece)] + parser.feed("", last=True)
    assert all(getattr(event, "text", True) for event in found)
    return [replace(event, id="") if isinstance(event, CallStart) else event for event in joined(found)]


def parsed(family, text, tools=TOOLS):
    answer = answer_of(events(style(family, tools), text))
    calls = [(c.name, json.loads(c.arguments) if c.complete else c.arguments) for c in answer.calls]
    return answer.content, calls


def test_every_flag_value_has_a_format():
    assert {name for layout in CALL_FORMATS for name in layout.names} == set(TOOL_CALL_PARSERS) - {"auto"}
    assert {n for layout in REASONING_FORMATS for n in layout.names} == set(REASONING_PARSERS) - {
        "auto",
        "none",
    }


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data())
def test_any_split_parses_as_the_whole_does(family, data):
    said, layout = FAMILIES[family].said, style(family)
    places = st.integers(0, len(said))
    fragments = st.one_of(
        st.just(said),
        places.map(lambda end: said[:end]),
        st.tuples(places, places).map(lambda ends: said[: ends[0]] + said[ends[1] :]),
        st.sampled_from([*sorted(layout.markers), *" \n{}[]()=:'\",;\\<`xé"]),
    )
    text = "".join(data.draw(st.lists(fragments, max_size=5)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
    whole = events(layout, [text])
    assert events(layout, text) == whole
    assert events(layout, [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]) == whole

    calls = [event for event in whole if isinstance(event, CallStart | CallEnd)]
    assert [type(event) for event in calls] == [CallStart, CallEnd] * (len(calls) // 2)
    if not calls and not text.lstrip().startswith("<think>"):
        assert answer_of(whole).content == text


@pytest.mark.parametrize("family", FAMILIES)
def test_a_cut_anywhere_loses_no_argument_and_completes_no_wrong_call(family):
    said = FAMILIES[family].said
    for end in range(len(said)):
        content, calls = parsed(family, said[:end])
        assert ("0213" in said[:end]) == ("0213" in content + str(calls))
        whole = [call for call in calls if isinstance(call[1], dict)]
        assert whole == [("weather", WEATHER), ("now", {})][: len(whole)]


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_stream_before_the_call_ends(family):
    said = FAMILIES[family].said
    found = joined(AnswerParser(style(family)).feed(said[: said.index("134")]))
    assert found[0].name == "weather"
    assert found[1:] == [CallArguments(0, '{"zip": "02')]


NOW = [("now", {})]


@pytest.mark.parametrize(
    ("family", "text", "content", "calls"),
    [
        ("hermes", 'Wait.\n<tool_call>{"name": "now"}</tool_call>\n', "Wait.", NOW),
        ("hermes", 'A\n<tool_call>{"name": "now"}</tool_call>\nB', "A\n\nB", NOW),
        ("hermes", '<tool_call>{"arguments": {"a": 1}, "name": "f"}', "", [("f", {"a": 1})]),
        ("hermes", '<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}', "", [("f", {"a": 1})]),
        ("hermes", '<tool_call>{"name": "now", "arguments": null}</tool_call>', "", NOW),
        ("hermes", '<tool_call>{"name": "now", "arguments": {}</tool_call>', "", NOW),
        (
            "hermes",
            '<tool_call>{"name": "f", "arguments": {"a": "}\n</tool_call>"}}',
            "",
            [("f", {"a": "}\n</tool_call>"})],
        ),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": NaN}}', "", [("f", '{"a": NaN}')]),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": [1</tool_call>B', "B", [("f", '{"a": [1')]),
        ("hermes", '<tool_call>{"name": "now", "arguments": {}, "a": 1}', ', "a": 1}', NOW),
        ("hermes", '<tool_call>{"name": "f", "a": 1}</tool_call>', None, []),
        ("hermes", 'Use <tool_call> so: <tool_call>{"name": "now"}', "Use <tool_call> so:", NOW),
        ("llama", '{"name": "Ada", "parameters": {}}', None, []),
        ("llama", 'Write {"name": "now", "parameters": {}}', None, []),
        ("llama", '<|python_tag|>{"type": "function", "name": "now", "parameters": {}}', "", NOW),
        ("llama", '{"name": "now", "parameters": {}}\n{"name": "now", "parameters": {}};', "", NOW * 2),
        ("llama", '{"name": "now", "parameters": {}}\n{"a": 1}', '\n{"a": 1}', NOW),
        ("hermes", '<tool_call>{"id": 0, "name": "now", "arguments": {}}</tool_call>', "", NOW),
        (
            "qwen xml",
            "<tool_call><function=f><parameter=a>1</parameter>\n</tool_call>",
            "",
            [("f", {"a": 1})],
        ),
        ("granite", '<tool_call>[{"arguments": {}, "name": "now"}]', "", NOW),
        ("granite", "[1] is a citation ", None, []),
        ("mistral list", '[TOOL_CALLS] [{"name": "now", "arguments": {}, "id": "a1b2c3d4e"}]', "", NOW),
        ("mistral", "[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{}", "", NOW),
        ("qwen xml", "<function=now>\n</function>", "", NOW),
        (
            "qwen xml",
            "<function=f><parameter=a>\n\n <b>\n\n</parameter></function>",
            "",
            [("f", {"a": "\n <b>\n"})],
        ),
        ("qwen xml", "<function=f><parameter=a>1</parameter>oops", "oops", [("f", '{"a": 1')]),
        (
            "gemma",
            '<|tool_call>call:f{"a": "\\u00e9\\/", b: two words}',
            "",
            [("f", {"a": "é/", "b": "two words"})],
        ),
        (
            "gemma",
            '<|tool_call>call:f{a:{b:[1,None,<|"|>\\n"}<|"|>],c:{}}}<tool_call|>B',
            "B",
            [("f", {"a": {"b": [1, None, '\\n"}'], "c": {}}})],
        ),
        (
            "lfm",
            "<|tool_call_start|>[f(a='it's (so)', b=(1, True,),)]",
            "",
            [("f", {"a": "it's (so)", "b": [1, True]})],
        ),
        (
            "lfm",
            r"<|tool_call_start|>[a.f(a='\d\x41\'\n', b=" '"""x"""' ")]",
            "",
            [("a.f", {"a": "\\dA'\n", "b": "x"})],
        ),
        ("lfm", "<|tool_call_start|>[f(a=g(1))]", "(1))]", [("f", '{"a": "g"')]),
        ("lfm", '<|tool_call_start|>[{"name": "now"}]<|tool_call_end|>B', "B", NOW),
        ("phi", 'functools[{"name": "now", "arguments": {}}]', "", NOW),
        ("phi", '[{"name": "now", "arguments": {}}]', "", NOW),
        ("phi", "import functools", None, []),
        ("glm", "<tool_call> is a tag, as is </tool_call>", None, []),
    ],
)
def test_what_models_really_write(family, text, content, calls):
    assert parsed(family, text) == (text if content is None else content, calls)


@pytest.mark.parametrize(
    ("name", "template", "family"),
    [("mistral", "", "mistral"), ("mistral", "", "mistral list"), ("auto", "<|python_tag|>", "llama")],
)
def test_a_format_is_found_from_few_signs(name, template, family):
    layout = replace(style(family), calls=choose_format(CALL_FORMATS, name, template))
    assert [call.name for call in answer_of(events(layout, FAMILIES[family].said)).calls] == [
        "weather",
        "now",
    ]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "02134", "02134"),
        ({"type": "string"}, "123", "123"),
        ({"type": "string"}, '"null"', '"null"'),
        ({"type": "integer"}, "12", 12),
        ({"type": "integer"}, "twelve", "twelve"),
        ({"type": "integer"}, "true", "true"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, '[1, "a"]', [1, "a"]),
        ({"type": "object"}, "{'a': [None, \"it's\"]}", {"a": [None, "it's"]}),
        ({}, "[a link]", "[a link]"),
        ({"type": "object"}, "{oops", "{oops"),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "7", "7"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/properties/text"}, "7", "7"),
        ({"$ref": "#/properties/a"}, "7", 7),
    ],
)
def test_an_unquoted_value_takes_its_schema_s_type(schema, text, value):
    said = f"<tool_call>f<arg_key>a</arg_key><arg_value>{text}</arg_value></tool_call>"
    ((_, arguments),) = parsed("glm", said, [tool("f", a=schema, text={"type": "string"})])[1]
    assert repr(arguments["a"]) == repr(value)


@pytest.mark.parametrize(
    ("name", "template", "text"),
    [
        ("auto", "</think>", "\n<think>\nA\n</think>\n\nB"),
        ("auto", "<|channel>", "<|channel>thought\nA\n<channel|>B"),
        (
            "openai_gptoss",
            "",
            "<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>final<|message|>B",
        ),
        ("auto", "[THINK]", "[THINK]A[/THINK]B"),
        ("auto", "<think></think> <response></response>", "<think>A</think> <response>B</response>"),
        ("granite", "", "Here is my thought process:\nA Here is my response:\nB"),
    ],
)
def test_each_way_to_reason(name, template, text):
    layout = AnswerStyle(reasoning=choose_format(REASONING_FORMATS, name, template))
    assert events(layout, text) == [Reasoning("A"), Content("B")]


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        ("", " "),
        ("", "<tool_call>"),
        ("<think>", "</thin"),
        ("<function=", "a"),
        ("<|tool_call_start|>[f(a=", "["),
        ("<|tool_call_start|>[f(a='", "', a"),
        ("<function=f><parameter=a>", "\n"),
    ],
)
def test_no_text_is_read_twice(start, repeated):
    family = "lfm" if "_start|>" in start else "qwen xml"

    def work(count):
        """Lines run, and characters that the reader held while they did."""
        parser, lines = AnswerParser(style(family)), []
        tracer = sys.gettrace()
        sys.settrace(trace := lambda *_: lines.append(len(parser._reader._text)) or trace)
        try:
            for piece in [start, *[repeated] * count]:
                parser.feed(piece)
        finally:
            sys.settrace(tracer)
        return sum(lines)

    assert 0 < work(400) < 4.5 * work(100)
