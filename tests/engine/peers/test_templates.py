"""Calls and reasoning as published chat templates write them, read back. The templates are llama.cpp's."""

import json
from dataclasses import replace

import pytest

from livepath.checkpoint import open_tokenizer
from livepath.config import EngineSettings
from livepath.inputs.chat_template import ChatTemplate, Conversation
from livepath.inputs.sandbox import Sandbox
from livepath.inputs.structured_output import GrammarCompiler
from livepath.outputs.answer import answer_of
from livepath.outputs.format_check import report_formats
from livepath.text import Tokenizer
from tests.engine.peers.install import llama_cpp_sources
from tests.engine.scripts import tool
from tests.engine.text.test_parser import events

pytestmark = [pytest.mark.slow, pytest.mark.llama_cpp]

ARGUMENTS = {
    "text": 'It\'s "so", {really}: [a, b] (c)\n\tand <d> é 😀 \\d',
    "code": "02134",
    "nested": {"list": [1, -2.5e-07, True, None, "a'b\"c\n"], "empty": {}},
    "flag": False,
}
TYPES = {"text": "string", "code": "string", "nested": "object", "flag": "boolean"}
SCHEMAS = {key: {"type": kind, "description": "A value."} for key, kind in TYPES.items()}
SCHEMAS["nested"]["additionalProperties"] = {"type": "string"}  # Hermes 3's template insists
TOOLS = [
    tool("first", **SCHEMAS),
    tool("second-one"),
]
CALLS = [("first", ARGUMENTS), ("second-one", {})]
QUESTION = {"role": "user", "content": "QUESTION"}
# None of these is of a family that loads, except functionary 3.2, a fine-tune of Llama.
NOT_READ = {
    *("Apertus-8B-Instruct", "GigaChat3-10B-A1.8B", "GigaChat3.1-10B-A1.8B", "Kimi-K3"),
    "CohereForAI-c4ai-command-r-plus-tool_use",
    *("MiniMax-M3", "meetkai-functionary-medium-v3.2", "muse-glimmer", "muse-spark", "tencent-Hy3"),
    *("thinkingmachines-Inkling", "thinkingmachines-Inkling-2-Small", "upstage-Solar-Open-100B"),
}


@pytest.fixture(scope="module")
def templates():
    sandbox, tokens = Sandbox(), {"bos_token": "", "eos_token": ""}
    return {
        path.stem: ChatTemplate(path.read_text(), tokens, EngineSettings(), sandbox)
        for path in sorted((llama_cpp_sources() / "models/templates").glob("*.jinja"))
    }


def answer(calls, **said):
    made = [{"id": f"call{i}abcd", "function": {"name": n, "arguments": a}} for i, (n, a) in enumerate(calls)]
    return {"role": "assistant", "tool_calls": made, **said}


def read_back(template, message, **options):
    """What the template writes for the message, parsed whole, and in pieces that must give the same."""
    prompt, style = template.render(Conversation([QUESTION], tools=TOOLS, **options), str)
    whole, _ = template.render(Conversation([QUESTION, message], False, tools=TOOLS, **options), str)
    said = whole.rpartition("QUESTION")[2].removeprefix(prompt.rpartition("QUESTION")[2])
    style = style if message.get("reasoning") else replace(style, reasoning=None, starts_in_reasoning=False)
    found = events(style, [said])
    assert events(style, said) == found
    if message.get("reasoning"):
        assert all(events(style, [said[:cut], said[cut:]]) == found for cut in range(len(said)))
    parsed = answer_of(found)
    return parsed, [(call.name, json.loads(call.arguments)) for call in parsed.calls if call.complete]


def test_each_template_s_calls_are_read_back_or_warned_of(templates, caplog):
    writers = {name: each for name, each in templates.items() if each.traits.written_call}
    unread, warned = set(), set()
    for name, template in writers.items():
        calls = CALLS if template.traits.shows_parallel_calls else CALLS[:1]
        if read_back(template, answer(calls))[1] != calls:
            unread.add(name)
        caplog.clear()
        report_formats(template)
        if "format of tool calls" in caplog.text:
            warned.add(name)
    assert (unread, warned, len(writers)) == (NOT_READ, NOT_READ, 64)


@pytest.mark.parametrize(
    ("name", "reasoning", "content"),
    [
        ("openai-gpt-oss-120b", "THOUGHT\n\nTEXT", ""),
        ("google-gemma-4-31B-it", "THOUGHT\n\nTEXT", ""),
        ("LFM2.5-8B-A1B", "THOUGHT", "TEXT"),
        ("LFM2.5-Instruct", "", "TEXT"),
        ("LFM2-8B-A1B", "", "TEXT"),
        ("HuggingFaceTB-SmolLM3-3B", "", "TEXT"),
        ("microsoft-Phi-3.5-mini-instruct", "", "TEXT"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "THOUGHT", "TEXT"),
        ("unsloth-mistral-Devstral-Small-2507", "", "TEXT"),
        ("Qwen-Qwen3-0.6B", "THOUGHT", "TEXT"),
        ("Qwen3-Coder", "", "TEXT"),
        ("Qwen3.5-4B", "THOUGHT", "TEXT"),
        ("GLM-4.7-Flash", "THOUGHT", "TEXT"),
        ("ibm-granite-granite-3.3-2B-Instruct", "", "TEXT"),
    ],
)
def test_a_family_that_loads_has_a_whole_round_of_calls(templates, name, reasoning, content):
    template, message = templates[name], answer(CALLS, reasoning="THOUGHT", content="TEXT")
    parsed, calls = read_back(template, message, reasoning_effort="high")
    assert (parsed.reasoning, calls) == (reasoning, CALLS)
    assert (
        parsed.content.partition("<|")[0].rstrip() == content
    )  # a model stops at the template's end of turn
    results = [{"role": "tool", "tool_call_id": f"call{i}abcd", "content": f"RESULT{i}"} for i in range(2)]
    text, _ = template.render(Conversation([QUESTION, message, *results], tools=TOOLS), str)
    assert text.index("TEXT") < text.index("RESULT0") < text.index("RESULT1")


def test_gemma_4_s_markers_in_its_real_vocabulary(templates):
    tokenizer = Tokenizer(open_tokenizer(str(llama_cpp_sources() / "models/ggml-vocab-gemma-4.gguf"), None))
    template, escaper = templates["google-gemma-4-31B-it"], tokenizer.escaper()
    ends = set(template.formats.end_ids([], tokenizer))
    assert {tokenizer.token_text(end) for end in ends} == {"<|tool_response>", "<turn|>"}
    question = {"role": "user", "content": "<|tool_call><channel|>"}
    tools = [tool("first", **{key: {"type": kind} for key, kind in TYPES.items()})]
    conversation = Conversation([question], tools=tools, tool_choice="required", reasoning_effort="high")
    text, style = template.render(conversation, escaper.escape)
    posed = {tokenizer.added_id("<|tool_call>"), tokenizer.added_id("<channel|>")}
    assert posed.isdisjoint(tokenizer.encode_template(text, escaper))

    matcher = GrammarCompiler(tokenizer, tokenizer.size, ends, EngineSettings(), Sandbox()).matcher(
        style, None, b""
    )
    call = f"<|tool_call>call:first{json.dumps(ARGUMENTS, ensure_ascii=False)}<tool_call|>"
    tokens = tokenizer.encode(f"<|channel>thought\nHm.\n<channel|>{call}", add_special_tokens=False)
    assert matcher.consume_tokens(tokens) and matcher.is_accepting()
    parsed = answer_of(events(style, map(tokenizer.token_text, tokens)))
    assert (parsed.reasoning, json.loads(parsed.calls[0].arguments)) == ("Hm.", ARGUMENTS)
