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

from livepath.replicas.footprint import make_scratch, ray_environment
from tests.engine.probes import eventually, served_metric
from tests.engine.replicas.island import island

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
def place():
    with island() as place:
        yield place
        assert place.attempts_to_leave() == 0


def answers(place):
    return httpx.post(f"{place.url}/v1/completions", json={"prompt": "a"}, timeout=120).status_code == 200


def keeper_of(server):
    (keeper,) = psutil.Process(server.process.pid).children()
    return keeper, Path(keeper.cmdline()[-1])


@contextmanager
def cluster(place):
    """Somebody else's. Yields its address, the environment that may join it, and a way to ask about it."""
    scratch = make_scratch()
    theirs = ray_environment(scratch, is_local=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    try:
        with subprocess.Popen(place.command("python", "-c", CLUSTER), env=theirs, **pipes) as head:

            def ask(line):
                print(line, file=head.stdin, flush=True)
                return json.loads(head.stdout.readline())

            token = {name: value for name, value in theirs.items() if name.startswith("RAY_AUTH")}
            yield json.loads(head.stdout.readline()), os.environ | token, ask
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def test_a_cluster_is_left_as_it_was_found(place, tiny):
    with cluster(place) as (address, env, ask):
        flags = (tiny, "--replicas=2", f"--ray-address={address}")
        refused = place.run("livepath", "serve", *flags, "--threads=2", env=env)
        assert "--replicas 2 do not fit" in refused.stderr

        with place.serving(*flags, env=env) as server:
            assert answers(place)
        assert server.process.returncode == 0
        eventually(lambda: ask("actors") == [])

        assert ask("deploy") == {"theirs": "RUNNING"}
        actors = sorted(each["name"] for each in ask("actors"))
        with place.serving(*flags, env=env) as server:
            assert answers(place)
            assert len(ask("applications")) == 2
            _, scratch = keeper_of(server)
            server.process.kill()
        eventually(lambda: not scratch.exists())
        eventually(lambda: ask("applications") == {"theirs": "RUNNING"})
        eventually(lambda: sorted(each["name"] for each in ask("actors")) == actors)


def test_a_bad_model_is_refused_before_ray_starts(place, tmp_path):
    result = place.run("livepath", "serve", tmp_path, "--replicas=2")
    assert place.processes() == []
    assert result.returncode == 1
    assert re.fullmatch(r"Error: .*config\.json.*\n", result.stderr)


def test_a_machine_that_is_in_no_cluster_is_told_so(place, tiny):
    result = place.run("livepath", "serve", tiny, "--replicas=2", "--ray-address=auto")
    assert result.returncode == 1
    assert "no Ray node runs here" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("victim", ["front", "keeper"])
def test_sigkill_leaves_nothing(place, tiny, victim):
    with place.serving(tiny, "--replicas=1") as server:
        keeper, scratch = keeper_of(server)
        assert answers(place)
        (server.process if victim == "front" else keeper).kill()
        eventually(lambda: place.processes() == [] and not scratch.exists())
        assert server.process.wait(60) == (1 if victim == "keeper" else -signal.SIGKILL)
        assert victim == "front" or "The process that runs Ray has stopped" in server.read_log()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_ray_starts_leaves_nothing(place, tiny, number):
    hearing = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with place.starting(tiny, "--replicas=2", preexec_fn=hearing) as server:
        eventually(lambda: len(place.listeners()) > 2)
        _, scratch = keeper_of(server)
        server.process.send_signal(number)
        eventually(lambda: place.processes() == [] and not scratch.exists())


def test_what_only_a_replica_can_find_wrong_ends_the_server_by_name(place, tiny):
    result = place.run("livepath", "serve", tiny, "--replicas=2", "--kv-cache-memory-bytes=1")
    assert result.returncode == 1
    assert "Set --kv-cache-memory-bytes to at least" in result.stderr.splitlines()[-1]
    assert place.processes() == []


def test_the_only_replica_has_two_ranks_and_is_replaced_when_it_loses_one(place, wide):
    with place.serving(wide, "--replicas=1", "-tp", "2") as server:
        assert answers(place)
        first = server.replica(0)
        (rank,) = (each for each in first.children() if "livepath.parallel.worker" in each.cmdline())
        rank.kill()
        eventually(lambda: httpx.get(f"{place.url}/health", timeout=60).status_code == 503)
        eventually(lambda: server.read_log().count("Replica 0 is ready") == 2, seconds=300)
        assert answers(place)
        assert served_metric(place.url, "livepath:replicas_lost_total") == 1
    assert place.processes() == []
