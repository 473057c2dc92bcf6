"""Ollama's API, through its own Python client."""

import json

import httpx
import ollama
import pytest

from livepath.server.dialects.ollama import with_call_ids
from tests.engine.server.talking import KEY, SIZE, WEATHER_TOOLS, user

FOX = "The quick brown fox jumps"


@pytest.fixture(scope="module")
def client(reciter):
    return ollama.Client(reciter.url, headers={"Authorization": f"Bearer {KEY}"})


def both_ways(client, messages, **fields):
    """The whole reply, after checking that the stream adds up to it."""
    whole = client.chat("reciter", messages, **fields)
    *pieces, last = chunks = list(client.chat("reciter", messages, stream=True, **fields))
    assert [piece.done for piece in pieces] == [False] * len(pieces)
    for field in ("content", "thinking"):
        assert "".join(chunk.message[field] or "" for chunk in chunks if field in chunk.message) == (
            whole.message.get(field) or ""
        )
    assert [call for chunk in chunks for call in chunk.message.tool_calls or ()] == (
        whole.message.tool_calls or []
    )
    for field in ("done", "done_reason", "prompt_eval_count", "eval_count"):
        assert last[field] == whole[field]
    return whole


def prompt_of(http, route, **body):
    """The tokens that a request's prompt has."""
    reply = http.post(route, json=body | {"stream": False, "max_tokens": 1}).raise_for_status().json()
    return reply.get("prompt_eval_count") or reply["usage"]["prompt_tokens"]


def test_a_chat(client):
    reply = both_ways(client, user("@fox"))
    assert (reply.model, reply.message.role, reply.message.content) == ("reciter", "assistant", FOX)
    assert (reply.done_reason, reply.eval_count) == ("stop", 5)
    assert 0 < reply.prompt_eval_duration + reply.eval_duration < reply.total_duration


def test_it_streams_lines_unless_told_not_to(http):
    response = http.post("/api/chat", content=json.dumps({"model": "alias:latest", "messages": user("@fox")}))
    assert response.headers["content-type"] == "application/x-ndjson"
    lines = [json.loads(line) for line in response.text.splitlines()]
    assert [line["message"]["content"] for line in lines] == ["The quick", " brown", " fox", " jumps", ""]


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({"num_predict": 2}, "The quick brown", "length"),
        ({"stop": ["own fox"]}, "The quick br", "stop"),
        ({"num_predict": -1, "num_ctx": 8, "num_gpu": 0, "mirostat": 0, "unheard_of": 1}, FOX, "stop"),
    ],
)
def test_options(client, options, text, reason):
    reply = both_ways(client, user("@fox"), options=options)
    assert (reply.message.content, reply.done_reason) == (text, reason)


def test_a_tool_call_and_its_result(client, http):
    def weather(city: str, days: int = 1) -> str:
        """Gives the forecast."""

    reply = both_ways(client, user("@call"), tools=[weather])
    calls = [(call.function.name, call.function.arguments) for call in reply.message.tool_calls]
    assert calls == [("weather", {"city": "Paris", "days": 2}), ("weather", {"city": "Rome"})]
    results = [{"role": "tool", "tool_name": "weather", "content": text} for text in ("Rain", "Sun")]
    history = [*user("@call"), reply.message, *results]
    after = client.chat("reciter", history, tools=WEATHER_TOOLS)
    history[1] = reply.message.model_dump(exclude_none=True)
    assert after.prompt_eval_count == prompt_of(
        http, "/v1/chat/completions", messages=history, tools=WEATHER_TOOLS
    )


def test_each_result_is_paired_with_its_call():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aba"]
    results = [{"role": "tool", "tool_name": name} for name in ("b", "a", None)]
    asking, *answers = with_call_ids([{"role": "Assistant", "tool_calls": calls}, *results])
    first, second, third = (call["id"] for call in asking["tool_calls"])
    assert [(each["name"], each["tool_call_id"]) for each in answers] == [
        ("b", second),
        ("a", first),
        ("a", third),
    ]
    assert len({first, second, third}) == 3


def test_a_call_that_is_cut_short_comes_as_text(client):
    reply = both_ways(client, user("@call"), tools=WEATHER_TOOLS, options={"num_predict": 5})
    assert (reply.done_reason, reply.message.tool_calls) == ("length", None)
    assert reply.message.content.endswith('{"name": "weather", "arguments": {"city": "Par')


def test_format(client):
    for format in (SIZE, "json"):
        reply = client.chat("reciter", user("Hi"), format=format, options={"seed": 1, "num_predict": 200})
        assert reply.message.content.lstrip().startswith("{")
    assert json.loads(client.generate("reciter", "Hi", format=SIZE).response)["size"] in ("small", "large")


def test_think_and_its_budget(client):
    for think in (True, "high"):
        message = both_ways(client, user("Hi"), think=think).message
        assert (message.thinking, message.content) == ("Six by seven.", "It is 42.")
    assert both_ways(client, user("Hi"), think=False).message.thinking is None
    reply = client.generate("reciter", "Hi", think=True, options={"thinking_budget": 1})
    assert (reply.thinking, reply.response) == ("Six by", "It is 42.")


def test_a_last_message_from_the_assistant_is_continued(client):
    begun = {"role": "assistant", "content": "The quick"}
    assert client.chat("reciter", [*user("Hi"), begun]).message.content == " brown fox jumps"


def test_generate_is_templated_unless_raw(client, http):
    def text_of(tokens):
        return http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]

    first = client.generate("reciter", "@fox", system="Be brief.")
    turn = "<|start|>user\n{0}<|end|><|start|>assistant\n{0}{1}<|end|>"
    assert text_of(first.context) == "<|bos|><|start|>system\nBe brief.<|end|>" + turn.format("@fox", FOX)
    second = client.generate("reciter", "@nothing", context=first.context)
    assert text_of(second.context) == text_of(first.context) + turn.format("@nothing", "")
    chunks = list(client.generate("reciter", "@fox", raw=True, stream=True, logprobs=True, top_logprobs=2))
    assert ("".join(chunk.response for chunk in chunks), chunks[-1].prompt_eval_count) == (FOX, 2)
    assert [(each.token, len(each.top_logprobs)) for each in chunks[0].logprobs] == [("The quick", 2)]


def test_empty_requests_succeed(client):
    assert (
        client.chat("reciter").done_reason
        == client.generate("reciter", keep_alive="5m").done_reason
        == "load"
    )
    assert [chunk.done_reason for chunk in client.chat("reciter", keep_alive=0, stream=True)] == ["unload"]
    assert client.generate("reciter", "@fox").response == FOX


def test_the_routes_that_describe_models(client, http):
    listed = client.list().models
    assert [(model.model, len(model.digest)) for model in listed] == [("reciter", 64), ("alias", 64)]
    assert (listed[0].details.family, listed[0].details.quantization_level) == ("llama", "BF16")
    (running,) = client.ps().models
    assert (running.name, running.size_vram, running.context_length) == ("reciter", 0, 100_000)
    shown = client.show("alias")
    assert shown.capabilities == ["completion", "chat", "tools", "thinking", "insert"]
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 100_000
    assert http.post("/api/show", json={"name": "other"}).status_code == 404
    assert client.pull("reciter").status == "success"
    assert tuple(map(int, http.get("/api/version").json()["version"].split("."))) >= (0, 6, 4)


@pytest.mark.parametrize(
    ("ask", "status", "complaint"),
    [
        (lambda client: client.chat("other", user("Hi")), 404, "The model 'other' does not exist"),
        (lambda client: client.pull("other"), 404, "The model 'other' does not exist"),
        (lambda client: client.delete("reciter"), 400, "This server's models"),
        (lambda client: client.generate("reciter", "é" * 60_000), 400, "This model's maximum context length"),
        (lambda client: client.generate("reciter", "Hi", template="{{ .Prompt }}"), 400, "template is not"),
        (lambda client: client.generate("reciter", "Hi", images=[b"x"]), 400, "images is not supported"),
        (lambda client: client.generate("reciter", "Hi", options={"mirostat": 1}), 400, "mirostat is not"),
        (lambda client: client.generate("reciter", "Hi", raw=True, system="A"), 400, "system needs"),
        (lambda client: client.generate("reciter", "Hi", context=[10**6]), 400, "prompt has the token id"),
        (lambda client: client.generate("reciter", keep_alive="soon"), 400, "keep_alive: "),
        (lambda client: client.chat("reciter", user("@nan")), 500, "The model"),
        (lambda client: list(client.chat("reciter", user("@nan"), stream=True)), -1, "The model"),
    ],
)
def test_errors(client, ask, status, complaint):
    with pytest.raises(ollama.ResponseError) as refusal:
        ask(client)
    assert (refusal.value.status_code, refusal.value.error[: len(complaint)]) == (status, complaint)


@pytest.mark.parametrize("route", ["chat", "generate", "show", "tags", "ps", "version"])
def test_the_server_s_access_rules_apply(reciter, route):
    method = "POST" if route in ("chat", "generate", "show") else "GET"
    for headers, status in (
        ({}, 401),
        ({"x-api-key": KEY, "origin": "http://stranger.test"}, 403),
        ({"x-api-key": KEY, "host": "stranger.test"}, 403),
    ):
        response = httpx.request(method, f"{reciter.url}/api/{route}", headers=headers)
        assert (response.status_code, type(response.json()["error"])) == (status, str)


def test_the_server_s_limits_apply(http):
    assert "--max-json-depth" in http.post("/api/chat", content="[" * 100 + "]" * 100).json()["error"]
    assert http.post("/api/generate", content=b" " * (33 << 20)).status_code == 413
