import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest

from livepath import LLM, SamplingParams
from livepath.errors import RankError
from tests.engine.parallel.probes import await_end, free_port, listening_addresses, workers
from tests.engine.probes import announced_url, eventually, served_metric, starting

ENDLESS = {"max_tokens": 100_000, "ignore_eos": True}
BRIEF = SamplingParams(max_tokens=5, temperature=0, ignore_eos=True)


@contextmanager
def when(condition, act):
    thread = threading.Thread(target=lambda: eventually(condition) and act())
    thread.start()
    yield
    thread.join()


def test_a_rank_killed_in_a_step_fails_requests_and_health(long):
    with starting("serve", long, "-tp", 2, "--port", 0, "--max-num-seqs", 1) as (server, read_log):
        url = announced_url(server, read_log)
        (worker,) = workers(server.pid)
        assert "Rank 1 holds" in read_log()
        assert listening_addresses([psutil.Process(server.pid), worker]) == {"127.0.0.1"}
        assert httpx.get(f"{url}/health").status_code == 200

        def ask():
            return httpx.post(f"{url}/v1/completions", json={"prompt": "a"} | ENDLESS, timeout=20)

        with ThreadPoolExecutor() as pool:
            asked = [pool.submit(ask) for _ in range(2)]
            eventually(lambda: served_metric(url, "vllm:num_requests_waiting") == 1)
            eventually(lambda: served_metric(url, "vllm:generation_tokens_total") > 5)
            worker.kill()
        replies = [*(each.result() for each in asked), ask(), httpx.get(f"{url}/health")]
        assert [reply.status_code for reply in replies] == [500, 500, 503, 503]
        assert all("Rank 1 was lost: its process ended with signal 9" in reply.text for reply in replies)
    assert server.returncode == 0


def test_a_rank_killed_while_it_loads(tiny):
    with when(workers, lambda: workers()[0].kill()), pytest.raises(RankError, match="Rank 1 was lost"):
        LLM(tiny, tensor_parallel_size=2)


def test_no_worker_outlives_a_killed_server(tiny):
    with starting("serve", tiny, "-tp", 2, "--port", 0) as (server, _):
        started = eventually(lambda: workers(server.pid))
        server.kill()
        await_end(started)


def test_two_nodes_share_the_smaller_cache_and_an_idle_loss_turns_health_red(tiny):
    port = free_port()
    flags = [tiny, "-tp", 2, "--nnodes", 2, "--master-port", port, "--distributed-executor-backend", "mp"]
    second = ["--node-rank", 1, "--headless", "--kv-cache-memory-bytes", "32K"]
    with (
        starting("serve", *flags, "--port", 0) as (server, read_log),
        starting("serve", *flags, *second) as (node, _),
    ):
        url = announced_url(server, read_log)
        assert "KV cache of rank 1 shrinks max-model-len to" in read_log()
        reply = httpx.post(f"{url}/v1/completions", json={"prompt": "a", "temperature": 0, "max_tokens": 5})
        assert reply.json()["choices"][0]["text"] == LLM(tiny).generate("a", BRIEF)[0].outputs[0].text

        started = workers(node.pid)
        node.kill()
        eventually(lambda: httpx.get(f"{url}/health").status_code == 503, seconds=20)
        await_end(started)
