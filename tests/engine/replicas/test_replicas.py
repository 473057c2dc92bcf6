"""One real `livepath serve --replicas 2`. Ray is slow to start, so the tests share it; the last stops it."""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from livepath.config import EngineSettings, ListedModel, ServerSettings, SpeechSettings
from livepath.server.load_app import load_app
from tests.engine.checkpoints import save_llama
from tests.engine.probes import announced_url, eventually
from tests.engine.replicas.netns import PORT, network_namespace
from tests.engine.server.talking import (
    FRIEND,
    KEY,
    ROUTES,
    SECOND_KEY,
    connected,
    frames,
    left_waiting,
    raw_request,
    saying,
    user,
)

QUEUE = 12
GREEDY = {"temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The model is named from a HOME of the test's, which Ray must neither hide nor write in."""
    home = tmp_path_factory.mktemp("home")
    model = save_llama(home / "model", max_position_embeddings=1 << 20)
    flags = f"--replicas 2 --served-model-name tiny --api-key {KEY} {SECOND_KEY} --public-metrics"
    flags += f" --allowed-origins {FRIEND} --max-connections 48 --log-stats-interval 1"
    flags += (
        f" --max-model-len 500k --max-request-bytes 1M --max-num-queued-reqs {QUEUE} --enable-log-requests"
    )
    flags += " --shutdown-timeout 600"
    with (
        network_namespace() as netns,
        netns.starting("~/model", *flags.split(), env=os.environ | {"HOME": str(home)}) as server,
        httpx.Client(base_url=netns.url, headers={"x-api-key": KEY}, timeout=300) as http,
    ):
        eventually(
            lambda: PORT in dict(map(reversed, netns.listeners())) or server.process.poll() is not None
        )
        loading = http.get("/health")
        announced_url(server.process, server.read_log)
        yield SimpleNamespace(netns=netns, server=server, http=http, model=model, home=home, loading=loading)


def count(site, name, **labels):
    families = text_string_to_metric_families(site.http.get("/metrics").text)
    samples = [each for family in families for each in family.samples if each.name == name]
    values = [each.value for each in samples if labels.items() <= each.labels.items()]
    assert values, f"no metric {name}"
    return sum(values)


def running(site):
    return [count(site, "vllm:num_requests_running", engine=rank) for rank in "01"]


@contextmanager
def endless(site, text, route="/v1/completions"):
    """Yields a stream's remaining text, once it has begun, and hangs up afterwards."""
    body = saying(route, text, 400_000, stream=True, **GREEDY)
    with site.http.stream("POST", route, json=body) as response:
        assert response.status_code == 200
        pieces = response.iter_text()
        first = next(pieces)
        yield lambda: first + "".join(pieces)


def events(text):
    return frames(SimpleNamespace(headers={"content-type": "text/event-stream"}, text=text))


def steady(value):
    """Without what differs between any two answers."""
    if isinstance(value, dict):
        changing = ("id", "item_id", "created", "created_at", "completed_at", "usage")
        return {key: steady(each) for key, each in value.items() if key not in changing}
    return [steady(each) for each in value] if isinstance(value, list) else value


def text_of(response):
    """A stream's text, which may be cut into frames anywhere."""
    pieces = []
    for frame in frames(response):
        for choice in frame.get("choices", ()):
            pieces.append(choice.get("text") or choice.get("delta", {}).get("content") or "")
        delta = frame.get("delta", "")
        pieces.append(delta.get("text", "") if isinstance(delta, dict) else delta)
    return "".join(pieces)


def test_two_replicas_share_the_requests(site):
    before = [count(site, "vllm:generation_tokens_total", engine=rank) for rank in "01"]
    for text in "ab":
        assert site.http.post(ROUTES[1], json=saying(ROUTES[1], text, 5, **GREEDY)).status_code == 200
    assert [count(site, "vllm:generation_tokens_total", engine=rank) - 5 for rank in "01"] == before
    assert count(site, "livepath:replicas_ready") == 2
    assert (site.loading.status_code, site.loading.headers["retry-after"]) == (503, "1")
    assert httpx.get(f"{site.netns.url}/metrics").status_code == 200  # by --public-metrics
    eventually(lambda: "Replica 1: /v1/completions" in site.server.read_log())


def test_every_route_answers_as_a_single_server_does(site, monkeypatch):
    settings = ServerSettings(
        served_model_name=("tiny",), api_key=(KEY,), allowed_origins=(FRIEND,), max_request_bytes=1 << 20
    )
    monkeypatch.setenv("HOME", str(site.model.parent))
    listed = ListedModel("~/model", ("tiny",), EngineSettings(max_model_len=500_000, threads=1))
    asked = [("POST", route, {"json": saying(route, "Hello", 9, **GREEDY)}) for route in ROUTES]
    asked += [("POST", route, {"content": b"{broken"}) for route in ROUTES]
    asked += [("POST", route, {"json": {}, "headers": {"x-api-key": "wrong"}}) for route in ROUTES]
    asked += [("GET", path, {}) for path in ("/", "/health", "/version", "/openapi.json", "/tokenizer_info")]
    asked += [
        ("GET", path, {}) for path in ("/v1/models?a=%20", "/v1/models/a%2Fb%20c", "/v1/models/", "/no")
    ]
    asked += [
        ("HEAD", "/", {}),
        ("HEAD", "/health", {}),
        ("PUT", "/health", {}),
        ("GET", "/version/", {"headers": {"host": "localhost"}}),
        ("GET", "/", {"headers": {"x-api-key": "", "accept": "text/html"}}),
        ("GET", "/v1/models", {"headers": {"origin": FRIEND}}),
        ("GET", "/v1/models", {"headers": {"origin": "http://stranger.test"}}),
        ("GET", "/v1/models", {"headers": {"host": "stranger.test"}}),
        ("OPTIONS", ROUTES[0], {"headers": {"origin": FRIEND, "access-control-request-method": "POST"}}),
        ("POST", "/tokenize", {"json": {"prompt": "é"}}),
        ("POST", "/v1/messages/count_tokens", {"json": {"messages": user("Hi")}}),
        ("POST", "/api/show", {"json": {"model": "other"}}),
        ("POST", "/v1/embeddings", {}),
        ("POST", "/v1/audio/speech", {}),
        ("POST", ROUTES[1], {"json": {"prompt": "a", "model": "other"}}),
        ("POST", ROUTES[3], {"content": b" " * (2 << 20)}),
    ]

    def seen(response):
        headers = {name: value for name, value in response.headers.items() if name != "date"}
        if headers.get("content-type") != "application/json":
            return response.status_code, headers, response.text
        return response.status_code, headers | {"content-length": ""}, steady(response.json())

    app = load_app([listed], None, SpeechSettings(), settings)
    with TestClient(app, "http://localhost", headers={"x-api-key": KEY}, follow_redirects=False) as single:
        for method, path, options in asked:
            ours, theirs = (client.request(method, path, **options) for client in (site.http, single))
            assert seen(ours) == seen(theirs), (method, path)
        body = {"prompt": "Hello", "options": {"num_predict": 30, **GREEDY}}
        ours, theirs = (
            [json.loads(line)["response"] for line in client.post("/api/generate", json=body).iter_lines()]
            for client in (site.http, single)
        )
        assert ours == theirs != []
        for route in ROUTES:
            body = saying(route, "Hello", 30, stream=True, **GREEDY)
            ours, theirs = (client.post(route, json=body) for client in (site.http, single))
            assert text_of(ours) == text_of(theirs) != ""
            assert steady(frames(ours)[-1]).keys() == steady(frames(theirs)[-1]).keys()


def test_requests_that_share_a_prefix_go_to_the_replica_that_has_it(site):
    routed = count(site, "livepath:routed_requests_total", by="prefix")
    for route in ROUTES:
        story = f"{route} is a long story. " * 12
        site.http.post(route, json=saying(route, story, 1)).raise_for_status()
        for ending in "abc":  # taking turns would send the first and the last to the other replica
            hits = count(site, "vllm:prefix_cache_hits_total")
            site.http.post(route, json=saying(route, story + ending, 1)).raise_for_status()
            assert count(site, "vllm:prefix_cache_hits_total") - hits >= len(story) - 16
    assert count(site, "livepath:routed_requests_total", by="prefix") - routed == 3 * len(ROUTES)


def test_neither_routing_nor_a_cache_tells_one_key_of_another_s_prompt(site):
    def cached(key):
        body = saying(ROUTES[1], "A secret that one key has sent. " * 12, 1)
        usage = site.http.post(ROUTES[1], json=body, headers={"x-api-key": key}).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    routed = count(site, "livepath:routed_requests_total", by="prefix")
    assert cached(KEY) == 0
    site.http.post(ROUTES[1], json={"prompt": "a"})  # so that the first replica has the next turn again
    assert cached(SECOND_KEY) == 0
    assert count(site, "livepath:routed_requests_total", by="prefix") == routed
    assert cached(KEY) == cached(SECOND_KEY) > 300


def test_stalled_connections_shut_nobody_out_and_refusals_are_logged(site):
    url, request = str(site.http.base_url), raw_request({"prompt": "a"})
    with ExitStack() as crowd:
        for sent in [b"", request[:40], request[:-5]] * 30:
            crowd.enter_context(connected(url, sent))
        assert httpx.get(f"{url}/health", timeout=8).status_code == 200
        assert (
            httpx.post(f"{url}{ROUTES[1]}", json={"prompt": ""}, headers={"x-api-key": KEY}).status_code
            == 400
        )
    assert httpx.get(f"{url}/v1/models").status_code == 401
    for line in (
        r"\nClosed a connection from 127.0.0.1: All 48 connections",
        r"\nRefused GET /v1/models from 127.0.0.1 with 401",
        r"Replica \d: Refused POST /v1/completions from 127.0.0.1 with 400: The prompt is empty",
        r"Replica \d: Throughput: ",
    ):
        eventually(lambda line=line: re.search(line, site.server.read_log()), 30)


def test_a_slow_reader_pauses_its_replica_s_work_until_it_hangs_up(site):
    def busy():
        return count(site, "vllm:num_requests_running") + count(site, "vllm:num_requests_waiting")

    aborted = count(site, "vllm:request_success_total", finished_reason="abort")
    body = GREEDY | {"prompt": "a", "max_tokens": 400_000, "n": 32, "logprobs": 20, "stream": True}
    with left_waiting(str(site.http.base_url), body):
        eventually(busy)
        eventually(lambda: not busy())
        assert count(site, "vllm:request_success_total", finished_reason="abort") == aborted
    eventually(lambda: count(site, "vllm:request_success_total", finished_reason="abort") == aborted + 32)


def test_a_busy_replica_gives_way_and_the_queue_has_one_limit_and_hanging_up_aborts(site):
    aborted = count(site, "vllm:request_success_total", finished_reason="abort")
    with ExitStack() as streams:
        for _ in range(QUEUE):
            streams.enter_context(endless(site, "One prompt for all. " * 20))
        eventually(lambda: running(site) == [QUEUE / 2] * 2)
        refused = site.http.post(ROUTES[1], json={"prompt": "a"})
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "queue_full")
    eventually(lambda: running(site) == [0, 0])
    body = json.dumps(saying(ROUTES[1], "not streamed", 400_000, **GREEDY))
    head = f"POST {ROUTES[1]} HTTP/1.0\r\nx-api-key: {KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", site.http.base_url.port)) as connection:
        connection.sendall((head + body).encode())
        eventually(lambda: sum(running(site)) == 1)
    eventually(lambda: running(site) == [0, 0])
    assert count(site, "vllm:request_success_total", finished_reason="abort") - aborted == QUEUE + 1
    assert count(site, "vllm:kv_cache_usage_perc") == 0


def test_ray_stays_on_this_machine_and_out_of_home(site):
    listeners = site.netns.listeners()
    assert len(listeners) > 5
    assert [each for each in listeners if not each[0].is_loopback] == []
    assert site.netns.attempts_to_leave() == 0
    assert [path.name for path in site.home.iterdir()] == ["model"]


def test_when_a_replica_is_killed_under_load_the_other_answers_and_it_comes_back(site):
    victim, doomed = site.server.replica(0), {}
    with ExitStack() as streams:
        for route in sorted(ROUTES * 2):  # by load, each replica gets one of a pair
            sent = count(site, "livepath:routed_requests_total", engine="0")
            rest = streams.enter_context(endless(site, "a", route))
            if count(site, "livepath:routed_requests_total", engine="0") > sent:
                doomed[route] = rest
        victim.kill()
        for _ in range(6):
            assert site.http.post(ROUTES[0], json=saying(ROUTES[0], "Hi", 3)).status_code == 200
        assert site.http.get("/health").status_code == 200
        chat, completion, responses, messages = (events(doomed[route]()) for route in ROUTES)
    errors = [
        chat[-1]["error"],
        completion[-1]["error"],
        responses[-1]["response"]["error"],
        messages[-1]["error"],
    ]
    assert {error["message"] for error in errors} == {"This request's replica stopped."}
    assert [event["sequence_number"] for event in responses] == list(range(len(responses)))
    assert (responses[-1]["type"], messages[-1]["type"]) == ("response.failed", "error")
    eventually(lambda: count(site, "livepath:replicas_lost_total") == 1)
    eventually(lambda: count(site, "livepath:replicas_ready") == 2, seconds=600)
    assert site.server.replica(0).pid != victim.pid
    for text in "ab":
        site.http.post(ROUTES[1], json=saying(ROUTES[1], text, 5, **GREEDY)).raise_for_status()
    assert count(site, "vllm:generation_tokens_total", engine="0") >= 5


def test_a_signal_drains_and_a_second_ends_the_rest_and_nothing_is_left(site):
    (supervisor,) = psutil.Process(site.server.process.pid).children()
    scratch = Path(supervisor.cmdline()[-1])
    assert scratch.stat().st_mode & 0o777 == 0o700
    assert list(scratch.glob("ray/session_*"))
    with endless(site, "a") as rest:
        body = saying(ROUTES[1], "b", 1000, stream=True, stream_options={"include_usage": True}, **GREEDY)
        with site.http.stream("POST", ROUTES[1], json=body) as finite:
            site.server.process.send_signal(signal.SIGTERM)
            finite.read()
        assert frames(finite)[-1]["usage"]["completion_tokens"] == 1000
        eventually(lambda: PORT not in [port for _, port in site.netns.listeners()])
        site.server.process.send_signal(signal.SIGTERM)
        assert events(rest())[-1]["error"]["message"] == "The server is shutting down."
    assert site.server.process.wait(120) == 0
    assert site.netns.processes() == []
    assert not scratch.exists()
    assert site.netns.attempts_to_leave() == 0
