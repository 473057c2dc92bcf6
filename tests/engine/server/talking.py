"""Plain HTTP, for what an SDK would hide."""

import json
import resource
import socket
from contextlib import suppress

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


def connected(url, sent=b""):
    """A connection on which these bytes have been sent. It buffers little of what it is sent."""
    address, connection = httpx.URL(url), socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
    connection.settimeout(60)
    connection.connect((address.host, address.port))
    connection.sendall(sent)
    return connection


def raw_request(body, route="/v1/completions"):
    payload = json.dumps(body)
    head = (
        f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nx-api-key: {KEY}\r\n"
    )
    return f"{head}Content-Length: {len(payload)}\r\n\r\n{payload}".encode()


def until_closed(connection):
    """All that the server sends before it hangs up."""
    received = b""
    with connection, suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            received += more
    return received


def left_waiting(url, body, route="/v1/completions"):
    """Sends a request, and hangs up at the end of a `with` block."""
    return connected(url, raw_request(body, route))


def allow_many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))


def limited(files, memory=None):
    """A `preexec_fn` that acts as `ulimit -n` and `ulimit -d` do. The clients will need more files."""
    allow_many_files()

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        if memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    return limit


def load(url):
    return served_metric(url, "vllm:num_requests_running"), served_metric(url, "vllm:num_requests_waiting")
