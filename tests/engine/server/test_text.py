"""Text in and out of a real server whose tokenizer is shaped like Gemma 3's."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import jsonschema
import pytest

from tests.engine.checkpoints import save_llama
from tests.engine.probes import announced_url, starting
from tests.engine.server.talking import ROUTES, frames, saying, user
from tests.engine.text.vocabularies import gemma_tokenizer

CHAT, COMPLETIONS, RESPONSES, MESSAGES = ROUTES
FOUR_SPACES = gemma_tokenizer().token_to_id("\u2581" * 4)
CONTEXT = 200_000


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    folder = save_llama(tmp_path_factory.mktemp("gemma"), vocab_size=320, max_position_embeddings=CONTEXT)
    gemma_tokenizer().save(str(folder / "tokenizer.json"))
    with (
        starting("serve", folder, "--port=0", "--threads=1") as (process, read_log),
        httpx.Client(base_url=announced_url(process, read_log), timeout=120) as client,
    ):
        yield SimpleNamespace(post=client.post, pid=process.pid, read_log=read_log)


def test_runs_of_spaces_print_as_spaces(gemma):
    body = saying(CHAT, "a", 2, logit_bias={FOUR_SPACES: 100}, logprobs=True)
    (choice,) = gemma.post(CHAT, json=body).json()["choices"]
    assert choice["message"]["content"] == " " * 8
    assert [(each["token"], each["bytes"]) for each in choice["logprobs"]["content"]] == [
        ("    ", [32] * 4)
    ] * 2
    chunks = frames(gemma.post(CHAT, json=body | {"stream": True}))
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == " " * 8


@pytest.mark.parametrize(("text", "is_used"), [("a    a", True), ("a\u2581\u2581\u2581\u2581a", False)])
def test_a_grammar_reads_them_as_spaces(gemma, text, is_used):
    body = saying(
        COMPLETIONS, "a", logit_bias={FOUR_SPACES: 100}, guided_choice=[text], return_token_ids=True
    )
    (choice,) = gemma.post(COMPLETIONS, json=body).json()["choices"]
    assert (choice["text"], FOUR_SPACES in choice["token_ids"]) == (text, is_used)


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        (r'root ::= "d\u00e9cade" [\u0410-\u0412]', "décade[\u0410-\u0412]"),
        ('root ::= start "-"\n  | "-" start\nstart ::= [0-9]', r"\d-|-\d"),
        ('root ::= <|im_start|> "a"', "a"),
    ],
)
def test_gbnf(gemma, grammar, pattern):
    body = saying(COMPLETIONS, "a", structured_outputs={"grammar": grammar}, n=4)
    for choice in gemma.post(COMPLETIONS, json=body).json()["choices"]:
        assert re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop"


def needing(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"$ref": "#/$defs/a"}, needing(b={"type": "boolean"})], "$defs": {"a": needing(a=DIGIT)}},
        needing(op={"enum": ["x", "y"]})
        | {"oneOf": [{"properties": {"op": {"const": op}, op: DIGIT}, "required": [op]} for op in "xy"]},
        needing(a=DIGIT) | {"additionalProperties": False, "patternProperties": {"^a$": {"multipleOf": 4}}},
    ],
)
def test_combined_schemas(gemma, schema):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    for choice in gemma.post(CHAT, json=saying(CHAT, "a", 300, response_format=form, n=8)).json()["choices"]:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), schema)


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
def test_a_model_that_does_not_reason_takes_any_reasoning_format(gemma, route):
    body = saying(route, "a", 1, reasoning_format="none", separate_reasoning=False)
    assert gemma.post(route, json=body).status_code == 200


def test_the_formats_are_logged_at_the_start(gemma, reciter):
    assert "Tool call format: hermes (the default" in gemma.read_log()
    assert "Reasoning format: none" in gemma.read_log()
    assert "hermes (from the chat template). Reasoning format: qwen3" in reciter.read_log()


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


@pytest.mark.parametrize("unit", ["a b ", "a", "<|im_end|>"], ids=["words", "one word", "control tokens"])
def test_an_oversized_prompt_is_refused_in_little_memory(gemma, unit):
    """Its characters alone do not show that it is too long, as a token may have 31 of them."""
    text = unit * (5_000_000 // len(unit))
    requests = [
        *((route, saying(route, text)) for route in [*ROUTES, "/v1/messages/count_tokens", "/tokenize"]),
        (COMPLETIONS, {"prompt": ["a", text]}),
        ("/tokenize", {"prompt": text}),
    ]
    before = peak_megabytes(gemma.pid)
    for route, body in requests:
        response = gemma.post(route, content=json.dumps(body))
        assert response.status_code == 400
        counted = re.search(r"(?:too long:|at least) (\d+) tokens", response.text)
        assert CONTEXT < int(counted[1]) < 2 * CONTEXT
    assert peak_megabytes(gemma.pid) - before < 200


def test_a_prompt_of_many_characters_and_few_tokens_is_counted(gemma):
    text = ("a" + " " * 31) * 40_000
    assert (
        gemma.post("/tokenize", json={"prompt": text}).json()["tokens"] == gemma_tokenizer().encode(text).ids
    )


PICTURE = "data:image/png;base64," + "A" * 1_000_000
SHOWN = "It is here.\n[image omitted: this model reads only text]"


def after_a_call(route, result):
    """A conversation that ends with a tool's result, in this route's dialect."""
    call = {"name": "look", "arguments": "{}"}
    if route == RESPONSES:
        output = {"type": "function_call_output", "call_id": "1", "output": result}
        return {"input": [*user("Look."), {"type": "function_call", "call_id": "1", **call}, output]}
    if route == CHAT:
        asked = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
        return {"messages": [*user("Look."), asked, {"role": "tool", "tool_call_id": "1", "content": result}]}
    asked = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]}
    answered = user([{"type": "tool_result", "tool_use_id": "1", "content": result}])
    return {"messages": [*user("Look."), asked, *answered]}


@pytest.mark.parametrize(
    ("route", "part", "noun"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": PICTURE}}, "image"),
        (CHAT, {"type": "input_audio", "input_audio": {"data": "AAAA"}}, "audio"),
        (RESPONSES, {"type": "input_image", "image_url": PICTURE}, "image"),
        (RESPONSES, {"type": "input_file", "file_data": "AAAA"}, "file"),
        (MESSAGES, {"type": "image", "source": {"type": "base64", "data": PICTURE}}, "image"),
        (MESSAGES, {"type": "document", "source": {"type": "base64", "data": "AAAA"}}, "document"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_media_in_a_tool_s_result_becomes_a_placeholder(gemma, route, part, noun):
    def answer(result):
        body = after_a_call(route, result) | {"max_tokens": 1, "max_output_tokens": 1}
        usage = gemma.post(route, json=body).raise_for_status().json()["usage"]
        return usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)

    assert answer([{"type": "text", "text": "It is here."}, part]) == answer(SHOWN.replace("image", noun))


def test_the_model_is_told_what_was_left_out(gemma):
    body = after_a_call(CHAT, [{"type": "text", "text": "It is here."}, {"type": "image_url"}])
    tokens = gemma.post("/tokenize", json=body).json()["tokens"]
    assert SHOWN in gemma_tokenizer().decode(tokens)
