"""Plain HTTP, for what an SDK would hide."""

import json
import socket
from contextlib import contextmanager

import httpx

from tests.engine.probes import served_metric

KEY, SECOND_KEY = "first-secret", "second-secret"
FRIEND = "http://friend.test:3000"
ROUTES = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
WEATHER_TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
SIZE = {"type": "object", "properties": {"size": {"enum": ["small", "large"]}}, "required": ["size"]}


def user(text):
    return [{"role": "user", "content": text}]


def saying(route, text, tokens=100, **fields):
    """The same request in each dialect."""
    own = {
        "/v1/completions": {"prompt": text, "max_tokens": tokens},
        "/v1/responses": {"input": text, "max_output_tokens": tokens},
    }
    return own.get(route, {"messages": user(text), "max_tokens": tokens}) | fields


def frames(response):
    """A stream's JSON frames, after checking how they are framed."""
    assert response.headers["content-type"].startswith("text/event-stream")
    *blocks, rest = response.text.split("\n\n")
    assert rest == ""
    parsed = []
    for block in blocks:
        if block != "data: [DONE]" and not block.startswith(":"):
            *names, data = block.split("\n")
            parsed.append(json.loads(data.removeprefix("data: ")))
            assert names == ([f"event: {parsed[-1]['type']}"] if "type" in parsed[-1] else [])
    return parsed


@contextmanager
def left_waiting(url, body, route="/v1/completions"):
    """Sends a request, and hangs up at the end of the block."""
    address, payload = httpx.URL(url), json.dumps(body)
    head = f"POST {route} HTTP/1.1\r\nHost: {address.host}\r\nContent-Type: application/json\r\n"
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(payload)}\r\n\r\n{payload}".encode())
        yield


def load(url):
    return served_metric(url, "vllm:num_requests_running"), served_metric(url, "vllm:num_requests_waiting")
