"""Many clients, mixed requests, random disconnects, and a cache so small that sequences are preempted.

Meanwhile there are rounds of silent connections, slow readers and oversized prompts, and the server has 1,024
files and 2 GiB of memory.

python -m tests.engine.server.soak --requests 5000 --clients 64
"""

import argparse
import http.client
import json
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.engine.checkpoints import save_llama
from tests.engine.probes import announced_url, eventually, served_metric, starting
from tests.engine.server.talking import (
    ROUTES,
    SIZE,
    connected,
    limited,
    load,
    raw_request,
    saying,
    until_closed,
)

_OPENINGS = ["", "You answer in one line. " * 2, "Here is a long passage that many requests share. " * 3]
_VARYING = re.compile(r'"(\w*id|created\w*)":("[^"]*"|\d+)')
_CHOICE = re.compile(r'"choices":\[\{"index":(\d+)')
_MAX_GROWTH_MIB = 4
_FILES, _MEMORY = 1024, 2 << 30
# Otherwise glibc keeps up to 64 MiB of freed memory for a thread, or none, which would hide a leak.
_STEADY_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
_REQUESTS_IN_A_ROUND = 250
_IDLE_CONNECTIONS = 1100
_OVERSIZED = {5_000: 400, 4_000_000: 400, 30_000_000: 400, 34_000_000: 413}  # characters, and the status
# Its 3,072 tokens take megabytes, more than the network and the server will buffer.
_FLOOD = saying(
    ROUTES[0], "a", 24, n=128, seed=1, ignore_eos=True, logprobs=True, top_logprobs=20, stream=True
)


def request_for(number):
    """Its route and body. Every tenth is invalid."""
    dice = random.Random(number)
    route = dice.choice(ROUTES)
    text = dice.choice(_OPENINGS) + "".join(dice.choices("abcdefgh é😀", k=dice.randint(1, 40)))
    body = saying(route, text, dice.randint(1, 80), seed=number, stream=dice.random() < 0.6)
    extras = [
        {"top_k": 20, "top_p": 0.9},
        {"temperature": 0},
        {"frequency_penalty": 0.5, "stop": ["e", "ab"]},
        {"priority": dice.randint(-1, 1), "cache_salt": str(number % 3)},
        {"structured_outputs": {"json": SIZE}},
        {"guided_regex": f"[a-z]{{{dice.randint(5, 15)}}}"},
    ]
    if route == "/v1/completions":
        extras += [{"n": 3}, {"echo": True, "logprobs": 1}]
    if route == "/v1/chat/completions":
        tools = [{"type": "function", "function": {"name": "f"}}]
        extras += [{"n": 2, "logprobs": True}, {"tools": tools, "tool_choice": "required"}]
    return route, body | ({"temperature": -1} if number % 10 == 9 else dice.choice(extras))


def ask(url, number, hangs_up=False):
    """The status and the answer, without its ids and times; or None for a client that left."""
    route, body = request_for(number)
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)) as connection:
        connection.request("POST", route, json.dumps(body))
        if hangs_up and number % 2:
            time.sleep(random.Random(number).random() / 20)
            return None
        response = connection.getresponse()
        if hangs_up and body["stream"]:
            response.read(400)
            return None
        return response.status, _frames(response.read())


def _frames(body):
    """The choices of one stream may be interleaved in any way."""
    return sorted(_VARYING.sub("", body.decode()).split("\n\n"), key=_CHOICE.findall)


def _until_admitted(send, refusals):
    """Repeats a request while it finds the queue full. `send` returns a status and frames, or None."""
    while (answer := send()) and answer[0] == 503:
        assert "The queue is full" in answer[1][0], answer
        refusals.append(answer[0])
        time.sleep(0.1)
    return answer


def _flood(url, stack):
    """Asks for a large stream, and leaves all but its headers unread."""
    connection = stack.enter_context(connected(url, raw_request(_FLOOD, ROUTES[0])))
    response = http.client.HTTPResponse(connection)
    stack.callback(response.close)
    response.begin()
    return response.status, response if response.status == 200 else _frames(response.read())


def _misbehave(url, read_log, refusals):
    """One round of bad clients. It returns a digest of what the slow reader got."""

    def oversized(length):
        response = httpx.post(url + ROUTES[0], json=saying(ROUTES[0], "a " * (length // 2)), timeout=300)
        return response.status_code, [response.text]

    with ExitStack() as stack:
        stalls = [b"", raw_request({})[:40], raw_request({})[:-1]]
        idle = [stack.enter_context(connected(url, stalls[each % 3])) for each in range(_IDLE_CONNECTIONS)]
        assert httpx.get(f"{url}/health", timeout=300).status_code == 200
        for length, status in _OVERSIZED.items():
            assert _until_admitted(lambda length=length: oversized(length), refusals)[0] == status

        dropped = read_log().count("--write-timeout")
        _, abandoned = _until_admitted(lambda: _flood(url, stack), refusals)
        eventually(lambda: read_log().count("--write-timeout") > dropped, 300)
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            abandoned.read()

        _, slow = _until_admitted(lambda: _flood(url, stack), refusals)
        pieces = []
        while piece := slow.read(1 << 16):
            pieces.append(piece)
            time.sleep(0.05)
        for connection in idle:
            until_closed(connection)
    return hash(tuple(_frames(b"".join(pieces))))


@contextmanager
def _server(model, *flags, **options):
    quiet = ["--port=0", "--threads=1", "--no-enable-prompt-tokens-details", "--heartbeat-interval=3600"]
    with starting("serve", model, *quiet, *flags, **options) as (process, read_log):
        yield announced_url(process, read_log), psutil.Process(process.pid), read_log


def _peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


def soak(model, requests, clients):
    """Checks all but the memory, which takes thousands of requests to settle, and returns the figures."""
    answers, refusals, resident, slowly_read = {}, [], [], []
    tight = ["--kv-cache-memory-bytes=400k", "--max-model-len=760", f"--max-num-queued-reqs={clients - 2}"]
    tight += [f"--{wait}-timeout=5" for wait in ("header", "body", "write")]
    confined = {"preexec_fn": limited(_FILES, _MEMORY), "env": os.environ | _STEADY_ALLOCATOR}
    with (
        _server(model, *tight, **confined) as (url, process, read_log),
        ThreadPoolExecutor(clients + 1) as pool,
    ):

        def client(number):
            hangs_up = random.Random(-number).random() < 0.2
            if answer := _until_admitted(lambda: ask(url, number, hangs_up), refusals):
                answers[number] = answer

        for first in range(0, requests, _REQUESTS_IN_A_ROUND):
            bad_clients = pool.submit(_misbehave, url, read_log, refusals)
            list(pool.map(client, range(first, min(requests, first + _REQUESTS_IN_A_ROUND))))
            slowly_read.append(bad_clients.result())
            resident.append(round(process.memory_info().rss / 2**20, 1))
        eventually(lambda: load(url) == (0, 0), 30)
        assert served_metric(url, "vllm:kv_cache_usage_perc") == 0
        assert served_metric(url, "vllm:request_success_total", finished_reason="error") == 0
        figures = {
            "statuses": dict(Counter(status for status, _ in answers.values())) | {503: len(refusals)},
            "disconnects": requests - len(answers),
            "aborted": served_metric(url, "vllm:request_success_total", finished_reason="abort"),
            "preemptions": served_metric(url, "vllm:num_preemptions_total"),
            "rounds of bad clients": len(slowly_read),
            "resident MiB after each round": resident,
            "peak resident MiB": _peak_mib(process) if psutil.LINUX else None,
        }
    assert figures["aborted"] > 0 < figures["preemptions"], figures
    with _server(model) as (url, *_):
        flood = httpx.post(url + ROUTES[0], json=_FLOOD, timeout=300).content
        assert set(slowly_read) == {hash(tuple(_frames(flood)))}, "a slow reader got another answer"
        for number, answer in answers.items():
            assert answer[0] == (400 if number % 10 == 9 else 200), (number, answer)
            assert answer == ask(url, number), f"request {number} differs from a quiet server's"
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=64)
    with TemporaryDirectory() as folder:
        found = soak(save_llama(Path(folder)), **vars(parser.parse_args()))
    print(*(f"{name}: {value}" for name, value in found.items()), sep="\n")
    sizes = found["resident MiB after each round"]
    assert sizes[-1] - sizes[len(sizes) // 2 - 1] <= _MAX_GROWTH_MIB, "memory grew in the second half"
