"""Checks of replicas that each start their own Ray."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest

from livepath.replicas.isolation import make_scratch, ray_environment
from tests.engine.probes import eventually, served_metric
from tests.engine.replicas.netns import network_namespace

pytestmark = pytest.mark.slow

CLUSTER = """
import json, sys, ray
from ray import serve
head = ray.init("local", num_cpus=3, include_dashboard=False, log_to_driver=False)
print(json.dumps(head.address_info["gcs_address"]), flush=True)
for line in sys.stdin:
    if line == "deploy\\n":
        serve.start(http_options={"host": "127.0.0.1", "port": 9000})
        serve.run(serve.deployment(lambda: "theirs", name="Theirs").bind(), name="theirs")
    if line == "actors\\n":
        state = ray.util.list_named_actors(all_namespaces=True)
    else:
        state = {name: app.status for name, app in serve.status().applications.items()}
    print(json.dumps(state), flush=True)
"""


@pytest.fixture
def netns():
    with network_namespace() as netns:
        yield netns
        assert netns.attempts_to_leave() == 0


def answers(netns):
    return httpx.post(f"{netns.url}/v1/completions", json={"prompt": "a"}, timeout=120).status_code == 200


def supervisor_of(server):
    (supervisor,) = psutil.Process(server.process.pid).children()
    return supervisor, Path(supervisor.cmdline()[-1])


@contextmanager
def cluster(netns):
    """Somebody else's. Yields its address, the environment that may join it, and a way to ask about it."""
    scratch = make_scratch()
    theirs = ray_environment(scratch, is_local=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    try:
        with subprocess.Popen(netns.command("python", "-c", CLUSTER), env=theirs, **pipes) as head:

            def ask(line):
                print(line, file=head.stdin, flush=True)
                return json.loads(head.stdout.readline())

            token = {name: value for name, value in theirs.items() if name.startswith("RAY_AUTH")}
            yield json.loads(head.stdout.readline()), os.environ | token, ask
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def test_a_cluster_is_left_as_it_was_found(netns, tiny):
    with cluster(netns) as (address, env, ask):
        flags = (tiny, "--replicas=2", f"--ray-address={address}")
        refused = netns.run("livepath", "serve", *flags, "--threads=2", env=env)
        assert "--replicas 2 do not fit" in refused.stderr

        with netns.serving(*flags, env=env) as server:
            assert answers(netns)
        assert server.process.returncode == 0
        eventually(lambda: ask("actors") == [])

        assert ask("deploy") == {"theirs": "RUNNING"}
        actors = sorted(each["name"] for each in ask("actors"))
        with netns.serving(*flags, env=env) as server:
            assert answers(netns)
            assert len(ask("applications")) == 2
            _, scratch = supervisor_of(server)
            server.process.kill()
        eventually(lambda: not scratch.exists())
        eventually(lambda: ask("applications") == {"theirs": "RUNNING"})
        eventually(lambda: sorted(each["name"] for each in ask("actors")) == actors)


def test_a_prompt_cache_follows_each_key_across_a_restart(netns, tiny, tmp_path):
    flags = (
        tiny,
        "--replicas=1",
        "--prompt-cache-dir",
        tmp_path,
        "--enable-prompt-tokens-details",
        "--api-key",
    )

    def cached_tokens(key):
        body = {"prompt": list(range(1, 41)), "max_tokens": 1}
        reply = httpx.post(f"{netns.url}/v1/completions", json=body, headers={"x-api-key": key}, timeout=120)
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    with netns.serving(*flags, "alice"):
        assert cached_tokens("alice") == 0
    with netns.serving(*flags, "bob", "alice"):
        assert [cached_tokens(key) for key in ("bob", "alice")] == [0, 32]


def test_a_bad_model_is_refused_before_ray_starts(netns, tmp_path):
    result = netns.run("livepath", "serve", tmp_path, "--replicas=2")
    assert netns.processes() == []
    assert result.returncode == 1
    assert re.fullmatch(r"Error: .*config\.json.*\n", result.stderr)


def test_a_machine_that_is_in_no_cluster_is_told_so(netns, tiny):
    result = netns.run("livepath", "serve", tiny, "--replicas=2", "--ray-address=auto")
    assert result.returncode == 1
    assert "no Ray node runs here" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("victim", ["proxy", "supervisor"])
def test_sigkill_leaves_nothing(netns, tiny, victim):
    with netns.serving(tiny, "--replicas=1") as server:
        supervisor, scratch = supervisor_of(server)
        assert answers(netns)
        (server.process if victim == "proxy" else supervisor).kill()
        eventually(lambda: netns.processes() == [] and not scratch.exists())
        assert server.process.wait(60) == (1 if victim == "supervisor" else -signal.SIGKILL)
        assert victim == "proxy" or "The process that runs Ray has stopped" in server.read_log()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_ray_starts_leaves_nothing(netns, tiny, number):
    default_sigint = partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a shell's background jobs ignore it
    with netns.starting(tiny, "--replicas=2", preexec_fn=default_sigint) as server:
        eventually(lambda: len(netns.listeners()) > 2)
        _, scratch = supervisor_of(server)
        server.process.send_signal(number)
        eventually(lambda: netns.processes() == [] and not scratch.exists())


def test_what_only_a_replica_can_find_wrong_ends_the_server_by_name(netns, tiny):
    result = netns.run("livepath", "serve", tiny, "--replicas=2", "--kv-cache-memory-bytes=1")
    assert result.returncode == 1
    assert "Set --kv-cache-memory-bytes to at least" in result.stderr.splitlines()[-1]
    assert netns.processes() == []


def test_the_only_replica_has_two_ranks_and_is_replaced_when_it_loses_one(netns, wide):
    with netns.serving(wide, "--replicas=1", "-tp", "2") as server:
        assert answers(netns)
        first = server.replica(0)
        (rank,) = (each for each in first.children() if "livepath.parallel.worker" in each.cmdline())
        rank.kill()
        eventually(lambda: httpx.get(f"{netns.url}/health", timeout=60).status_code == 503)
        eventually(lambda: server.read_log().count("Replica 0 is ready") == 2, seconds=300)
        assert answers(netns)
        assert served_metric(netns.url, "livepath:replicas_lost_total") == 1
    assert netns.processes() == []
