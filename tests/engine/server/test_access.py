"""Keys, web pages and host names, against a server of the test's own on loopback."""

import os
import re

import httpx
import pytest

from livepath.config import ServerSettings
from livepath.server.listener import bind, listen
from tests.engine.probes import eventually, run
from tests.engine.server.talking import FRIEND, KEY, ROUTES, SECOND_KEY, saying, user


@pytest.fixture(scope="module")
def stranger(reciter):
    with httpx.Client(base_url=reciter.url) as client:
        yield client


def test_the_key_guards_everything_but_health(http, stranger):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes += [
        ("get", "/openapi.json"),
        ("post", "/invocations"),
        ("options", "/tokenize"),
        ("get", "/health/"),
    ]
    assert len(routes) > 15
    assert [path for method, path in routes if stranger.request(method, path).status_code != 401] == [
        "/health"
    ]
    assert stranger.get("/health").status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"Bearer {KEY}"}, 200),
        ({"Authorization": f"bearer  {SECOND_KEY}"}, 200),
        ({"Authorization": "Bearer other", "x-api-key": KEY}, 200),
        ({"Authorization": f"Bearer {KEY}x"}, 401),
        ({"Authorization": f"Basic {KEY}"}, 401),
        ({"Authorization": "Bearer unused"}, 401),  # the flag wins over VLLM_API_KEY
        ({"x-api-key": ""}, 401),
        ({"x-api-key": b"\xff"}, 401),
    ],
)
def test_how_a_key_may_be_sent(stranger, headers, status):
    assert stranger.get("/v1/models", headers=headers).status_code == status


@pytest.mark.parametrize("salt", [None, "pepper"])
@pytest.mark.parametrize("route", ROUTES)
def test_each_key_has_its_own_prefix_cache(stranger, route, salt):
    def cached(**headers):
        body = saying(route, f"{ROUTES.index(route)} is the number of a secret. " * 5, 1, cache_salt=salt)
        answer = stranger.post(route, json=body, headers=headers).text
        return int(re.search(r'"(?:cached_tokens|cache_read_input_tokens)":(\d+)', answer)[1])

    assert cached(authorization=f"Bearer {KEY}") == cached(authorization=f"Bearer {SECOND_KEY}") == 0
    assert cached(**{"x-api-key": KEY}) == cached(**{"x-api-key": SECOND_KEY}) > 64


def test_a_blank_key_stops_the_server_from_starting(tiny):
    done = run("serve", tiny, "--port=0", env=os.environ | {"VLLM_API_KEY": ""})
    assert done.returncode == 1
    assert "VLLM_API_KEY must be printable text, but it is blank" in done.stderr


def test_only_listed_pages_may_call_it(http, stranger, reciter):
    for origin in ("http://other.test", "null", FRIEND + "0", "http://127.0.0.1:1"):
        refused = http.post("/tokenize", json={"prompt": "a"}, headers={"Origin": origin})
        assert (refused.status_code, "access-control-allow-origin" in refused.headers) == (403, False)
    assert http.get("/version", headers={"Origin": reciter.url}).status_code == 200

    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = stranger.options("/v1/messages", headers={"Origin": FRIEND} | asking)
    keyless = stranger.get("/version", headers={"Origin": FRIEND})
    for response, status in ((preflight, 200), (keyless, 401)):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, FRIEND)


def test_by_default_no_page_and_no_other_name_may(tiny_url):
    for headers in ({"Origin": FRIEND}, {"Host": "proxy.test"}):
        assert httpx.get(f"{tiny_url}/v1/models", headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [("LOCALHOST:8000", 200), ("[::1]:80", 200), ("proxy.test:443", 200), ("localhost.other.test", 403)],
)
def test_host_names(http, host, status):
    assert http.get("/version", headers={"Host": host, "Origin": f"http://{host}"}).status_code == status


@pytest.mark.parametrize(("keys", "warns"), [((), True), ((KEY,), False)])
def test_it_warns_when_it_is_open_with_no_key(caplog, keys, warns):
    settings = ServerSettings(host="0.0.0.0", port=0, api_key=keys)
    with bind(settings) as listener:
        listen(listener, settings)
    assert ("no authentication" in caplog.text) == warns


def test_the_log_has_neither_keys_nor_text(http, reciter):
    answer = http.post("/v1/chat/completions", json={"messages": user("my diary")}).json()
    eventually(
        lambda: f"{answer['id']}: {answer['usage']['prompt_tokens']} tokens in, 3 out" in reciter.read_log(),
        10,
    )
    assert not [word for word in ("diary", "Hello", KEY, SECOND_KEY) if word in reciter.read_log()]


@pytest.mark.parametrize(
    ("request_", "line"),
    [
        ({"headers": {"x-api-key": "wrong-secret"}}, "401: The API key is missing or wrong"),
        ({"headers": {"origin": "http://log.test"}}, "403: Pages from 'http://log.test' may not"),
        ({"json": {"messages": user("diary" * 30_000)}}, "400: This model's maximum context length"),
        (
            {"json": {"messages": user("diary"), "top_p": "diary"}},
            "400: top_p: Input should be a valid number",
        ),
        ({"json": {"messages": user("@refuse")}}, "400: The chat template refused these messages.\n"),
        ({"json": {"messages": user("a"), "guided_regex": "diary("}}, "400: The schema or grammar cannot"),
        ({"content": '{"a\\nForged \\u001b[2J": NaN}'}, "400: a\\nForged \\x1b[2J has a number that is not"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_refusal_is_logged_with_its_cause_and_no_secret(http, reciter, request_, line):
    assert http.post(f"{ROUTES[0]}?key={KEY}", **request_).is_client_error
    log = reciter.read_log()
    assert f"Refused POST {ROUTES[0]} from 127.0.0.1 with {line}" in log
    assert not [word for word in ("diary", "secret", "\nForged", "\x1b") if word in log]
