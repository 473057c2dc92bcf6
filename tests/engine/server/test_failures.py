"""Bad requests and lost clients, against a real server on a tiny model."""

import json

import httpx
import pytest

from tests.engine.probes import eventually, served_metric
from tests.engine.server.talking import ROUTES, frames, left_waiting, load, saying

JSON = {"content-type": "application/json"}
USER = [{"role": "user", "content": "hi"}]
ENDLESS = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True, "logit_bias": {0: -100}}


def post(url, body):
    route = "chat/completions" if "messages" in body else "completions"
    return httpx.post(f"{url}/v1/{route}", content=json.dumps(body), headers=JSON, timeout=60)


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({}, "prompt"),
        ({"prompt": None}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": ["a", 1]}, "prompt"),
        ({"prompt": [259]}, "prompt"),
        ({"prompt": [[[1]]]}, "prompt"),
        ({"prompt": "\ud800"}, "prompt"),
        ({"prompt": ["a"] * 600, "n": 2}, "prompt"),
        ({"prompt": "a", "temperature": float("nan")}, "temperature"),
        ({"prompt": "a", "temperature": "hot"}, "temperature"),
        ({"prompt": "a", "max_tokens": -1}, "max_tokens"),
        ({"prompt": "a", "logprobs": 21}, "logprobs"),
        ({"prompt": "a", "logit_bias": {"x": 1}}, "logit_bias"),
        ({"prompt": "a", "stop": {"a": 1}}, "stop"),
        ({"prompt": "a", "logit_bias": {"259": 1}}, "logit_bias"),
        ({"prompt": "a", "n": 129}, "n"),
        ({"prompt": "a", "stop": ["x"] * 33}, "stop"),
        ({"prompt": "a", "stop": "x" * 1025}, "stop"),
        ({"prompt": "a", "stop_token_ids": [1] * 129}, "stop_token_ids"),
        ({"prompt": "a", "unknown": [{"x": float("inf")}]}, "unknown"),
        ({"prompt": "a", "best_of": 2}, "best_of"),
        ({"prompt": "a", "guided_json": {"type": "wizard"}}, "guided_json"),
        ({"prompt": "a", "guided_json": {"description": "x" * 300_000}}, "guided_json"),
        ({"prompt": "a", "guided_regex": "a", "guided_choice": ["b"]}, "guided_choice"),
        ({"prompt": "a", "structured_outputs": {"regex": "("}}, "structured_outputs"),
        ({"prompt": "a", "structured_outputs": {"yaml": "a: b"}}, "structured_outputs"),
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages"),
        ({"messages": [{"role": "wizard", "content": "hi"}]}, "messages"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
        ({"messages": USER, "top_logprobs": 2}, "top_logprobs"),
        ({"messages": USER, "response_format": {"type": "json_schema"}}, "response_format"),
        ({"messages": USER, "response_format": {"type": "structural_tag"}}, "response_format"),
        ({"messages": USER, "tool_choice": "required"}, "tool_choice"),
        ({"messages": USER, "tools": [{"type": "function"}]}, "tools"),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_a_bad_field_is_a_400_that_names_it(tiny_url, body, param):
    response = post(tiny_url, body | {"stream": True})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b"1" * 5000], ids=lambda body: ascii(body[:5])
)
def test_a_body_that_is_no_json_object_is_a_400(tiny_url, body):
    response = httpx.post(f"{tiny_url}/v1/completions", content=body, headers=JSON)
    assert response.status_code == 400
    assert "body" in response.json()["error"]["message"]


def test_nesting_is_limited_but_brackets_in_text_are_not(tiny_url):
    def nested(depth):
        inside = json.loads("[" * (depth - 1) + "]" * (depth - 1))
        return post(tiny_url, {"prompt": '\\"' + "[{" * 100 + "\\", "max_tokens": 1, "unknown": inside})

    assert nested(64).status_code == 200
    assert "more than 64 levels" in nested(65).json()["error"]["message"]
    for item, count, complaint in (("[],", 100_000, "100,000 lists"), ("0,", 2_000_000, "2,000,000 values")):
        crowded = '{"x": [' + item * count + "0]}"
        assert complaint in httpx.post(f"{tiny_url}/tokenize", content=crowded).json()["error"]["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_saved_by_another_editor(tiny_url, encoding):
    response = httpx.post(f"{tiny_url}/tokenize", content='{"prompt": "é"}\r\n'.encode(encoding))
    assert response.json()["count"] == 2


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_a_413(tiny_url, chunked):
    body = b" " * (5 << 20)
    response = httpx.post(
        f"{tiny_url}/v1/completions", content=iter([body]) if chunked else body, headers=JSON
    )
    assert response.status_code == 413
    assert "--max-request-bytes" in response.json()["error"]["message"]


def test_nulls_and_unknown_fields_are_ignored(tiny_url):
    body = {
        "model": "tiny",
        "messages": USER,
        "max_tokens": 1,
        "top_p": None,
        "tools": None,
        "user": "u",
        "x": 1,
    }
    assert post(tiny_url, body).json()["usage"]["completion_tokens"] == 1


def test_nan_fails_only_its_own_request(tiny_url):
    with left_waiting(tiny_url, ENDLESS):
        eventually(lambda: load(tiny_url) == (1, 0))
        whole = post(tiny_url, {"prompt": [5, 0]})
        assert (whole.status_code, whole.json()["error"]["type"]) == (500, "server_error")
        error, done = post(tiny_url, {"prompt": [5, 0], "stream": True}).text.split("\n\n")[:-1]
        assert "not finite" in json.loads(error.removeprefix("data: "))["error"]["message"]
        assert done == "data: [DONE]"
        assert load(tiny_url) == (1, 0)
    eventually(lambda: load(tiny_url) == (0, 0))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["a", "a" * 400_000], ids=["decoding", "prefilling"])
def test_a_disconnect_aborts_running_and_queued_sequences(tiny_url, stream, prompt):
    aborted = served_metric(tiny_url, "vllm:request_success_total", finished_reason="abort")
    body = ENDLESS | {"prompt": prompt, "stream": stream, "n": 3}
    with left_waiting(tiny_url, body):
        eventually(lambda: load(tiny_url) in ((2, 1), (1, 2)))
        assert served_metric(tiny_url, "vllm:kv_cache_usage_perc") > 0
    eventually(
        lambda: served_metric(tiny_url, "vllm:request_success_total", finished_reason="abort") == aborted + 3,
        15,
    )
    eventually(lambda: load(tiny_url) == (0, 0), 30)  # the step that was running ends first
    assert served_metric(tiny_url, "vllm:kv_cache_usage_perc") == 0


@pytest.mark.parametrize(
    "large",
    [{"prompt": "a" * 400_000}, {"n": 128}, {"prompt": ["a"] * 1024}],
    ids=["prefill", "n", "prompts"],
)
def test_a_short_request_is_answered_while_a_large_one_runs(tiny_url, large):
    def finished():
        return served_metric(tiny_url, "vllm:request_success_total")

    before = finished()
    with left_waiting(tiny_url, ENDLESS | large):
        eventually(lambda: load(tiny_url)[0])
        assert post(tiny_url, ENDLESS | {"max_tokens": 3}).json()["usage"]["completion_tokens"] == 3
        assert finished() == before + 1
    eventually(lambda: load(tiny_url) == (0, 0))


@pytest.mark.parametrize("route", ROUTES)
def test_a_failure_in_a_stream_is_its_last_frame(http, route):
    response = http.post(route, json=saying(route, "@nan", stream=True))
    last = frames(response)[-1]
    assert "not finite" in last.get("response", last)["error"]["message"]
    assert last.get("type") == {"/v1/responses": "response.failed", "/v1/messages": "error"}.get(route)
    assert http.post(route, json=saying(route, "@nan")).status_code == 500
    assert http.post(route, json=saying(route, "hi")).status_code == 200


@pytest.mark.parametrize("route", [*ROUTES, "/v1/messages/count_tokens", "/tokenize"])
@pytest.mark.parametrize(
    "field", [{"chat_template": "{{ 1 }}"}, {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}], ids=str
)
def test_a_request_may_not_bring_a_template(http, route, field):
    response = http.post(route, json=saying(route, "hi") | field)
    assert response.status_code == 400
    assert "--chat-template" in response.json()["error"]["message"]


def test_a_template_s_refusal_is_a_400(http):
    response = http.post(ROUTES[0], json=saying(ROUTES[0], "@refuse"))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "messages")
    assert "not that" in response.json()["error"]["message"]


def test_what_is_not_served_says_so(http):
    assert "does not compute embeddings" in http.post("/v1/embeddings", json={"input": "a"}).text
    assert http.get("/v1/files").json()["error"]["message"] == "Not Found: GET /v1/files"
    assert http.get("/v1/messages").json()["type"] == "error"
