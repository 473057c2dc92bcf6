"""A replica that freezes, and a cluster that loses one of its two nodes. Neither closes a connection."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest

from livepath.replicas.isolation import make_scratch, ray_environment
from tests.engine.checkpoints import save_llama
from tests.engine.probes import eventually, served_metric
from tests.engine.replicas.netns import network_namespace

pytestmark = pytest.mark.slow

HEAD, WORKER = "10.77.0.1", "10.77.0.2"
# Not `ray start --head`, which contacts Ray's makers once even with usage statistics off.
START_HEAD = f"""
import sys, ray
head = ray.init(
    "local", _node_ip_address="{HEAD}", num_cpus=1, num_gpus=0, resources={{"TPU": 0}},
    object_store_memory=80 << 20, include_dashboard=False, log_to_driver=False,
)
print(head.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
# `ray start`, but it is told its address where it would otherwise look for it through a public DNS server.
START_WORKER = f"""
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda _=None: "{WORKER}"
main()
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("long"), max_position_embeddings=1 << 20)


def complete(netns):
    body = {"prompt": "a", "max_tokens": 4}
    return httpx.post(f"{netns.url}/v1/completions", json=body, timeout=120).status_code


@contextmanager
def stream_on(netns, rank):
    """Yields the remaining lines of an endless stream from that replica."""
    body = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True, "stream": True}
    for _ in range(4):
        sent = served_metric(netns.url, "livepath:routed_requests_total", engine=str(rank))
        with httpx.stream("POST", f"{netns.url}/v1/completions", json=body, timeout=120) as response:
            if served_metric(netns.url, "livepath:routed_requests_total", engine=str(rank)) > sent:
                yield response.iter_lines()
                return
    pytest.fail(f"no request went to replica {rank}")


def final_error(lines):
    *_, error, done = filter(None, lines)
    assert done == "data: [DONE]"
    return json.loads(error.removeprefix("data: "))["error"]["message"]


def ready(netns):
    return served_metric(netns.url, "livepath:replicas_ready")


def test_a_frozen_replica_s_requests_end_before_ray_replaces_it(model):
    with network_namespace() as netns, netns.serving(model, "--replicas=2", "--max-model-len=500k") as server:
        frozen = server.replica(0)
        with stream_on(netns, 0) as lines:
            frozen.suspend()
            assert [complete(netns) for _ in range(2)] == [200, 200]  # one of them is sent there first
            assert final_error(lines) == "This request's replica stopped."
        assert "Replica 0 has not answered for 10 seconds" in server.read_log()
        assert "Replica 0 has stopped" not in server.read_log()
        eventually(lambda: server.read_log().count("Replica 0 is ready") == 2, seconds=300)
        assert not frozen.is_running()
        assert (ready(netns), complete(netns)) == (2, 200)


@contextmanager
def head_node(netns, environment):
    """Yields the cluster's address."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(netns.command("python", "-c", START_HEAD), env=environment, **pipes) as process:
        yield process.stdout.readline().strip()


def start_worker(netns, environment, address):
    flags = f"--address={address} --node-ip-address={WORKER} --num-cpus=1 --num-gpus=0".split()
    flags += ['--resources={"TPU": 0}', f"--object-store-memory={80 << 20}"]
    command = netns.command("python", "-c", START_WORKER, "start", *flags)
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True, timeout=300)


def test_a_cluster_of_two_nodes_survives_the_loss_of_one(model):
    with ExitStack() as stack:
        scratch = make_scratch()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        theirs = ray_environment(scratch, is_local=True)
        ours = os.environ | {name: value for name, value in theirs.items() if name.startswith("RAY_AUTH")}
        head = stack.enter_context(network_namespace())
        worker = stack.enter_context(network_namespace(beside=head))
        head.link(worker, HEAD, WORKER)
        address = stack.enter_context(head_node(head, theirs))
        start_worker(worker, theirs, address)
        flags = ("--replicas=2", f"--ray-address={address}", "--max-model-len=500k")
        server = stack.enter_context(head.serving(model, *flags, env=ours))

        (remote,) = (rank for rank in (0, 1) if server.replica(rank) in worker.processes())
        assert [complete(head) for _ in range(2)] == [200, 200]
        assert served_metric(head.url, "vllm:generation_tokens_total", engine=str(remote)) > 0
        assert head.attempts_to_leave() == worker.attempts_to_leave() == 0

        with stream_on(head, remote) as lines:
            worker.ip("address flush dev cable")  # as in a power cut, nothing tells the other end
            for process in worker.processes():
                with suppress(psutil.Error):
                    process.kill()
            assert [complete(head) for _ in range(2)] == [200, 200]
            assert final_error(lines) == "This request's replica stopped."
        assert httpx.get(f"{head.url}/health", timeout=60).status_code == 200
        eventually(lambda: f"Replica {remote} has stopped" in server.read_log(), seconds=300)
        assert (ready(head), complete(head)) == (1, 200)

        worker.ip(f"address add {WORKER}/24 dev cable")
        start_worker(worker, theirs, address)
        eventually(lambda: ready(head) == 2, seconds=300)
        assert server.replica(remote) in worker.processes()
        assert [complete(head) for _ in range(2)] == [200, 200]
        assert head.attempts_to_leave() == 0
    assert server.process.returncode == 0
