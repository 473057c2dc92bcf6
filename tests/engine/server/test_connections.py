"""Silent, slow and numerous clients, and what the log says, against servers of the test's own."""

import json
import re
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest

from tests.engine.checkpoints import save_llama
from tests.engine.probes import announced_url, eventually, served_metric, starting
from tests.engine.server.talking import connected, left_waiting, limited, load, raw_request, until_closed

ENDLESS = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True}
BRIEF = {"prompt": "a", "max_tokens": 2}
STALLS = {
    "silent": b"",
    "in the headers": raw_request(BRIEF)[:40],
    "in the body": raw_request(BRIEF)[:-5],
    "after an answer": b"GET /version HTTP/1.1\r\nHost: localhost\r\n\r\n",
}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("long"), max_position_embeddings=1 << 20)


@contextmanager
def started(model, *flags, **options):
    with starting("serve", model, "--port=0", "--threads=1", *flags, **options) as (process, read_log):
        yield SimpleNamespace(url=announced_url(process, read_log), read_log=read_log, pid=process.pid)


@pytest.fixture(scope="module")
def patient(long):
    """It has the usual limit on files, and no time-out will free a connection for it."""
    flags = [f"--{wait}-timeout=3600" for wait in ("header", "body", "write", "idle")]
    with started(long, *flags, preexec_fn=limited(1024)) as server:
        yield server


@pytest.fixture(scope="module")
def strict(long):
    flags = [f"--{wait}-timeout=1" for wait in ("header", "body", "write", "idle")]
    flags += ["--max-connections=24", "--max-request-bytes=300k", "--log-stats-interval=0.2"]
    with started(long, *flags) as server:
        yield server


def complete(server, body):
    return httpx.post(f"{server.url}/v1/completions", json=body, timeout=60)


@pytest.mark.parametrize("stall", STALLS)
def test_1100_stalled_connections_shut_nobody_out(patient, stall):
    with ExitStack() as crowd:
        first, *_ = [crowd.enter_context(connected(patient.url, STALLS[stall])) for _ in range(1100)]
        assert httpx.get(f"{patient.url}/health", timeout=15).status_code == 200
        assert complete(patient, BRIEF).status_code == 200
        first.settimeout(1)
        until_closed(first)
    assert re.search(r"limit of 1024 open files \(ulimit -n\) leaves room for 8\d\d", patient.read_log())
    assert patient.read_log().count("this was the slowest") <= 200  # a flood is not logged line by line


def test_refused_bodies_do_not_stay_in_memory(patient):
    def resident_mib():
        return psutil.Process(patient.pid).memory_info().rss >> 20

    before, request = resident_mib(), raw_request({"prompt": "a" * 30_000_000})
    with ExitStack() as crowd:
        for connection in [crowd.enter_context(connected(patient.url, request)) for _ in range(10)]:
            assert connection.recv(12) == b"HTTP/1.1 400"
    eventually(lambda: resident_mib() < before + 150, 20)  # each of two threads may keep 64 MiB


def test_a_slow_reader_pauses_its_own_request_and_loses_nothing(patient):
    def generated():
        return served_metric(patient.url, "vllm:generation_tokens_total")

    body = ENDLESS | {"n": 32, "max_tokens": 250, "seed": 1}
    before = generated()
    with connected(patient.url, raw_request(body | {"stream": True}).replace(b"1.1", b"1.0", 1)) as reader:
        eventually(lambda: generated() > before and load(patient.url) == (0, 0))
        assert generated() - before < 32 * 250
        whole = complete(patient, body).json()["choices"]
        frames = re.findall(r"data: (\{.*)", until_closed(reader).decode())
    texts = [""] * 32
    for (choice,) in (json.loads(frame)["choices"] for frame in frames):
        texts[choice["index"]] += choice["text"]
    assert texts == [choice["text"] for choice in whole]


@pytest.mark.parametrize(
    ("stall", "answer"),
    [
        ("silent", "$"),
        ("in the headers", "HTTP/1.1 408.*--header-timeout"),
        ("in the body", "HTTP/1.1 408.*--body-timeout"),
        ("after an answer", 'HTTP/1.1 200.*"}$'),
    ],
)
def test_a_stalled_connection_is_closed(strict, stall, answer):
    connection = connected(strict.url, STALLS[stall])
    connection.settimeout(10)
    assert re.match(answer, until_closed(connection).decode(), re.DOTALL)


@pytest.mark.parametrize(
    "opening",
    [
        b"GET /health HTTP/1.1\r\nX: ",
        b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n",
        b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n",
    ],
    ids=["headers", "body", "the body of a refused request"],
)
def test_a_trickle_does_not_keep_a_connection(strict, opening):
    with connected(strict.url, opening) as connection, pytest.raises(ConnectionError):
        for _ in range(200):
            connection.sendall(b"a")
            time.sleep(0.05)


def test_a_steady_upload_may_outlast_the_timeout(strict):
    def pieces():
        yield b'{"prompt": "a"'
        for _ in range(30):
            time.sleep(0.05)
            yield b" " * 2000
        yield b"}"

    assert httpx.post(f"{strict.url}/tokenize", content=pieces()).json()["count"] == 1


def test_a_client_that_stops_reading_is_dropped_and_its_request_aborted(strict):
    def aborted():
        return served_metric(strict.url, "vllm:request_success_total", finished_reason="abort")

    before = aborted()
    with left_waiting(strict.url, ENDLESS | {"n": 32, "stream": True}):
        eventually(lambda: aborted() == before + 32, 60)
    assert "The client stopped reading its answer (--write-timeout)" in strict.read_log()
    assert served_metric(strict.url, "vllm:kv_cache_usage_perc") == 0


def test_requests_in_progress_leave_connections_for_health(strict):
    with ExitStack() as crowd:
        for _ in range(30):
            crowd.enter_context(left_waiting(strict.url, ENDLESS))
        eventually(lambda: load(strict.url) == (18, 0))
        refused = complete(strict, BRIEF)
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "too_many_connections")
        assert httpx.get(f"{strict.url}/health").status_code == 200
    eventually(lambda: load(strict.url) == (0, 0))
    assert complete(strict, BRIEF).status_code == 200


def test_large_bodies_share_a_bounded_memory(strict):
    request = raw_request({"prompt": "a", "padding": " " * 299_000}, "/tokenize")
    with ExitStack() as crowd:
        for _ in range(17):
            with suppress(ConnectionError):
                crowd.enter_context(connected(strict.url, request[:-1]))
        eventually(lambda: "503: Large requests already hold" in strict.read_log(), 10)
        assert complete(strict, BRIEF).status_code == 200
    eventually(lambda: complete(strict, BRIEF | {"padding": " " * 299_000}).status_code == 200, 10)


def test_throughput_and_long_prefills_are_logged(strict):
    def logged(pattern):
        return eventually(lambda: re.search(pattern, strict.read_log()), 15)

    complete(strict, BRIEF | {"prompt": "b" * 2100})
    logged(r"Long prefill: a prompt of 2100 tokens, 0 of them cached, took")
    logged(r"Throughput: [1-9][\d.]+ prompt tokens/s and [\d.]*[1-9][\d.]* generated tokens/s")
    with left_waiting(strict.url, BRIEF | {"prompt": "c" * 200_000}):
        logged(r"Long prefill: \d+% of a prompt of 200000 tokens")
