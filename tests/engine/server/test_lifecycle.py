"""One server's life, in order: loading, a full queue, silence, a stall, and SIGTERM."""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack, suppress
from itertools import islice
from types import SimpleNamespace

import httpx
import pytest

from tests.engine.probes import announced_url, eventually, served_metric, starting
from tests.engine.server.talking import KEY, ROUTES, WEATHER_TOOLS, connected, frames, limited, saying, user

CHAT, COMPLETIONS, RESPONSES, MESSAGES = ROUTES
FOREVER = 900_000
CONFIG = """\
# Saved by a Windows editor
model: {model}
port: 1
max_num_seqs: 1
max-num-queued-reqs: 3
max-num-batched-tokens: 16k
kv-cache-memory-bytes: 512M
heartbeat-interval: 0.05
stall-timeout: 0.02
public-metrics: yes
no-enable-prompt-tokens-details: true
served-model-name: [première, 2]
tool-call-parser: qwen3_xml
override-generation-config: {{temperature: 0.25}}
disable-log-requests: true
speculative-config: {{method: ngram, num_speculative_tokens: 5}}
"""


@pytest.fixture(scope="module")
def server(scripted, tmp_path_factory):
    """The template is a pipe, so the model is loading until the test writes it."""
    folder = tmp_path_factory.mktemp("lifecycle")
    (folder / "serve.yaml").write_text(CONFIG.format(model=scripted), encoding="utf-16", newline="\r\n")
    os.mkfifo(folder / "template")
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    flags = [
        "--config",
        folder / "serve.yaml",
        "--port",
        port,
        "--threads=1",
        "--chat-template",
        folder / "template",
    ]
    with (
        starting("serve", *flags, env=os.environ | {"VLLM_API_KEY": KEY}, preexec_fn=limited(256)) as (
            process,
            read_log,
        ),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"x-api-key": KEY}, timeout=60) as http,
    ):

        def answers():
            assert process.poll() is None, read_log()
            with suppress(httpx.ConnectError):
                return [http.get("/health"), http.post(MESSAGES, json=saying(MESSAGES, "a" * 500_000))]

        eventually(answers)
        with ExitStack() as silent:  # more than it has files for
            for _ in range(300):
                silent.enter_context(connected(f"http://127.0.0.1:{port}"))
            early = [*answers(), http.get("/", headers={"Accept": "text/html"})]
        (folder / "template").write_text(
            json.loads((scripted / "tokenizer_config.json").read_text())["chat_template"]
        )
        url = announced_url(process, read_log)
        yield SimpleNamespace(url=url, http=http, process=process, read_log=read_log, early=early)


def wait_for(server, running, waiting):
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    eventually(lambda: [served_metric(server.url, name) for name in names] == [running, waiting], 30)


def streaming(server, route, cue, **fields):
    return server.http.stream("POST", route, json=saying(route, cue, FOREVER, stream=True, **fields))


def test_it_answers_503_while_it_loads(server):
    health, messages, page = server.early
    assert (page.status_code, page.text) == (503, server.http.get("/").text)
    assert (health.status_code, health.headers["retry-after"], health.json()["error"]["code"]) == (
        503,
        "1",
        "loading",
    )
    assert (messages.status_code, messages.json()["error"]["type"]) == (503, "overloaded_error")
    assert "Refused POST /v1/messages from 127.0.0.1 with 503: The model is loading." in server.read_log()


def test_the_config_file_and_the_environment_apply(server):
    assert httpx.get(f"{server.url}/v1/models").status_code == 401
    assert [model["id"] for model in server.http.get("/v1/models").json()["data"]] == ["première", "2"]
    assert server.http.post(RESPONSES, json={"input": "hi"}).json()["temperature"] == 0.25
    assert "--disable-log-requests has no effect" in server.read_log()
    answer = server.http.post(CHAT, json={"messages": user("@xml"), "tools": WEATHER_TOOLS}).json()
    (call,) = answer["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "02134", "days": "soon"}
    assert "prompt_tokens_details" not in answer["usage"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_step_of_several_tokens_streams_as_single_ones_do(server, route):
    def said(cue):
        text = server.http.post(route, json=saying(route, cue, stream=True)).text
        return "".join(re.findall(r'"(?:delta|text|content|reasoning|thinking)":"([^"]*)"', text))

    accepted = served_metric(server.url, "vllm:spec_decode_num_accepted_tokens_total")
    before = "@think<think>Six by seven.</think>It is 42."
    assert said(f"{before}{before}@think") == said("@think") != ""
    assert served_metric(server.url, "vllm:spec_decode_num_accepted_tokens_total") > accepted


def test_a_full_queue_is_a_503(server):
    with streaming(server, CHAT, "@silent", n=2), streaming(server, CHAT, "@silent"):
        for route in ROUTES:
            with streaming(server, route, "hi") as refused:
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    wait_for(server, 0, 0)
    assert server.http.post(CHAT, json=saying(CHAT, "hi")).status_code == 200


@pytest.mark.parametrize(
    ("route", "beat"),
    [
        (CHAT, ": heartbeat"),
        (COMPLETIONS, ": heartbeat"),
        (RESPONSES, "event: response.in_progress"),
        (MESSAGES, "event: ping"),
    ],
)
def test_a_silent_stream_has_a_heartbeat(server, route, beat):
    def beats(response):
        return [line for line in islice(response.iter_lines(), 12) if line == beat]

    with streaming(server, CHAT, "@silent") as withholding:
        wait_for(server, 1, 0)
        with streaming(server, route, "hi") as queued:
            assert len(beats(queued)) >= 3
        assert ": heartbeat" in islice(withholding.iter_lines(), 4)
    wait_for(server, 0, 0)


def test_health_fails_while_a_step_is_stuck(server):
    with streaming(server, COMPLETIONS, "a" * 15_000 + "@silent"):
        stalled = eventually(lambda: (health := server.http.get("/health")).is_error and health, 30)
        assert (stalled.status_code, stalled.json()["error"]["code"]) == (503, "stalled")
    wait_for(server, 0, 0)
    eventually(lambda: server.http.get("/health").is_success, 30)


def test_sigterm_drains_and_a_second_signal_ends_the_rest_with_an_error(server):
    def is_refusing():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", httpx.URL(server.url).port))

    with ExitStack() as blocker:
        blocker.enter_context(streaming(server, CHAT, "@silent"))
        wait_for(server, 1, 0)
        with (
            streaming(server, CHAT, "hi") as short,
            streaming(server, CHAT, "@silent") as endless,
        ):
            wait_for(server, 1, 2)
            server.process.send_signal(signal.SIGTERM)
            eventually(is_refusing, 30)
            blocker.close()
            short.read()
            assert frames(short)[-1]["choices"][0]["finish_reason"] == "stop"
            server.process.send_signal(signal.SIGINT)
            endless.read()
            assert frames(endless)[-1]["error"]["message"] == "The server is shutting down."
    assert server.process.wait(30) == 0
