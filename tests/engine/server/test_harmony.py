"""Harmony's channels in each dialect. They are special tokens, and the other formats give the same events."""

import json

import pytest
from fastapi.testclient import TestClient
from tokenizers import Tokenizer

from livepath.config import EngineSettings, ListedModel, ServerSettings, SpeechSettings
from livepath.server.load_app import load_app
from tests.engine.scripts import QUESTION, TOOLS, WEATHER, save_marked, saying_tokens
from tests.engine.text.test_formats import CALLS, HARMONY, NEXT

FUNCTION = TOOLS[0]["function"]
SAID = f"<|channel|>analysis<|message|>λ{NEXT}<|channel|>commentary<|message|>μ{NEXT}{CALLS[1]}<|call|>"
# Each route's fields, and what it calls reasoning, content and an answer that ends in a call.
DIALECTS = {
    "/v1/chat/completions": ({"messages": QUESTION, "tools": TOOLS}, "reasoning", "content", "tool_calls"),
    "/v1/responses": (
        {"input": "Q", "tools": [{"type": "function", **FUNCTION}]},
        *("text", "text", "function_call"),
    ),
    "/v1/messages": (
        {"messages": QUESTION, "max_tokens": 200, "tools": [{"name": "weather", "input_schema": {}}]},
        *("thinking", "text", "tool_use"),
    ),
    "/api/chat": ({"messages": QUESTION, "tools": TOOLS}, "thinking", "content", "tool_calls"),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = save_marked(tmp_path_factory.mktemp("harmony"))
    model = ListedModel(str(folder), ("oss",), EngineSettings(threads=1, chat_template=HARMONY))
    script = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(SAID).ids
    app = load_app([model], None, SpeechSettings(), ServerSettings())
    with TestClient(app, "http://localhost") as http, saying_tokens(script):
        yield http


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", DIALECTS)
def test_reasoning_content_and_a_call_come_apart(served, route, stream):
    fields, reasoning, content, called = DIALECTS[route]
    response = served.post(route, json={"model": "oss", "stream": stream, **fields})
    lines = (line.removeprefix("data: ") for line in response.text.splitlines())
    text = json.dumps([json.loads(line) for line in lines if line.startswith("{")], ensure_ascii=False)
    assert all(part in text for part in (f'"{reasoning}": "λ"', f'"{content}": "μ"', called, '"weather"'))
    assert "<|" not in text and (stream or WEATHER["zip"] in text)
