"""Many clients, mixed requests, random disconnects, and a cache so small that sequences are preempted.

python -m tests.engine.server.soak --requests 5000 --clients 64
"""

import argparse
import http.client
import json
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil

from tests.engine.checkpoints import save_llama
from tests.engine.probes import announced_url, eventually, served_metric, starting
from tests.engine.server.talking import ROUTES, SIZE, load, saying

_OPENINGS = ["", "You answer in one line. " * 2, "Here is a long passage that many requests share. " * 3]
_VARYING = re.compile(r'"(\w*id|created\w*)":("[^"]*"|\d+)')
_CHOICE = re.compile(r'"choices":\[\{"index":(\d+)')
_MOST_GROWTH_MIB = 4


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
        frames = _VARYING.sub("", response.read().decode()).split("\n\n")
    # The choices of one stream may be interleaved in any way.
    return response.status, sorted(frames, key=_CHOICE.findall)


@contextmanager
def _server(model, *flags):
    quiet = ["--port=0", "--threads=1", "--no-enable-prompt-tokens-details", "--heartbeat-interval=3600"]
    with starting("serve", model, *quiet, *flags) as (process, read_log):
        yield announced_url(process, read_log), psutil.Process(process.pid)


def soak(model, requests, clients):
    """Checks all but the memory, which takes thousands of requests to settle, and returns the figures."""
    answers, refusals, resident = {}, [], []
    tight = ["--kv-cache-memory-bytes=400k", "--max-model-len=760", f"--max-num-queued-reqs={clients - 2}"]
    with _server(model, *tight) as (url, process), ThreadPoolExecutor(clients) as pool:

        def client(number):
            hangs_up = random.Random(-number).random() < 0.2
            while (answer := ask(url, number, hangs_up)) and answer[0] == 503:
                assert "The queue is full" in answer[1][0], answer
                refusals.append(number)
                time.sleep(0.1)
            if answer:
                answers[number] = answer

        for done, _ in enumerate(pool.map(client, range(requests)), 1):
            if done % max(1, requests // 10) == 0:
                resident.append(round(process.memory_info().rss / 2**20, 1))
        eventually(lambda: load(url) == (0, 0), 30)
        assert served_metric(url, "vllm:kv_cache_usage_perc") == 0
        assert served_metric(url, "vllm:request_success_total", finished_reason="error") == 0
        figures = {
            "statuses": dict(Counter(status for status, _ in answers.values())) | {503: len(refusals)},
            "disconnects": requests - len(answers),
            "aborted": served_metric(url, "vllm:request_success_total", finished_reason="abort"),
            "preemptions": served_metric(url, "vllm:num_preemptions_total"),
            "resident MiB at each tenth": resident,
        }
    assert figures["aborted"] > 0 < figures["preemptions"], figures
    with _server(model) as (url, _):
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
    sizes = found["resident MiB at each tenth"]
    assert sizes[-1] - sizes[len(sizes) // 2 - 1] <= _MOST_GROWTH_MIB, "memory grew in the second half"
