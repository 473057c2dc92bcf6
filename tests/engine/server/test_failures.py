"""Bad requests and lost clients, against a real server on a tiny model."""

import json
import socket
from contextlib import contextmanager

import httpx
import pytest

from tests.engine.probes import eventually, served_metric

JSON = {"content-type": "application/json"}
USER = [{"role": "user", "content": "hi"}]
ENDLESS = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True, "logit_bias": {0: -100}}


def post(url, body):
    route = "chat/completions" if "messages" in body else "completions"
    return httpx.post(f"{url}/v1/{route}", content=json.dumps(body), headers=JSON, timeout=60)


@contextmanager
def left_waiting(url, body):
    """Sends a request, and hangs up at the end of the block."""
    address, payload = httpx.URL(url), json.dumps(body)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {address.host}\r\nContent-Type: application/json\r\n"
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(payload)}\r\n\r\n{payload}".encode())
        yield


def load(url):
    return served_metric(url, "vllm:num_requests_running"), served_metric(url, "vllm:num_requests_waiting")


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
        ({"prompt": "a", "guided_json": {"type": "object"}}, "guided_json"),
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages"),
        ({"messages": [{"role": "wizard", "content": "hi"}]}, "messages"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
        ({"messages": USER, "top_logprobs": 2}, "top_logprobs"),
        ({"messages": USER, "response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": USER, "tools": [{"type": "function"}]}, "tools"),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_a_bad_field_is_a_400_that_names_it(tiny_url, body, param):
    response = post(tiny_url, body | {"stream": True})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000], ids=lambda body: ascii(body[:5])
)
def test_a_body_that_is_no_json_object_is_a_400(tiny_url, body):
    response = httpx.post(f"{tiny_url}/v1/completions", content=body, headers=JSON)
    assert response.status_code == 400
    assert "body" in response.json()["error"]["message"]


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
        30,
    )
    assert load(tiny_url) == (0, 0)
    assert served_metric(tiny_url, "vllm:kv_cache_usage_perc") == 0
