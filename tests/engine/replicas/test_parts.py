"""What needs no running Ray: refusals, shares of a machine, routing, and the `serve` script."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from importlib.metadata import distribution
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from livepath.cli.serve import serve
from livepath.config import EngineSettings, ReplicaSettings, ServerSettings, SpeechSettings
from livepath.errors import SettingsError
from livepath.replicas import preflight, resources
from livepath.replicas.messages import DeploymentSpec, ReplicaStatus, StatusReport
from livepath.replicas.prefixes import prefix_hashes
from livepath.replicas.router import Router
from livepath.runtime.loading import load_engine
from tests.engine.probes import SCRIPTS
from tests.engine.server.talking import user

STORY = "Once upon a time there was a server. " * 30


@pytest.fixture
def no_supervisor(monkeypatch):
    monkeypatch.setattr(
        "livepath.replicas.serving.started_supervisor", lambda _: pytest.fail("Ray was started")
    )


def refusal(*flags):
    result = CliRunner().invoke(serve, ["model", *map(str, flags)])
    assert isinstance(result.exception, SystemExit)
    assert result.exit_code != 0
    return result.output


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--replicas 0", "--replicas"),
        ("-dp 0", "(--replicas) must be"),
        ("--data-parallel-size 0", "(--replicas) must be"),
        ("--ray-address auto", "--ray-address needs --replicas"),
        ("--replicas 2 --ray-address ray://127.0.0.1:1", "HOST:PORT"),
        ("--replicas 2 --ray-address 127.0.0.1:99999", "HOST:PORT"),
        ("--replicas 2 -tp 2 --nnodes 2", "--replicas cannot go with --nnodes"),
        ("--replicas 2 --memory-share 2", "--memory-share"),
    ],
)
def test_a_bad_flag_is_refused_by_name(no_supervisor, flags, named):
    assert named in refusal(*flags.split())


def test_a_taken_port_and_a_silent_address_are_refused(no_supervisor):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "already in use" in refusal("--replicas=2", "--port", taken.getsockname()[1])
        assert "No Ray cluster" in refusal(
            "--replicas=2", f"--ray-address=127.0.0.1:{silent.getsockname()[1]}"
        )


def test_without_ray_the_error_says_how_to_install_it(no_supervisor, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'livepath[ray]'" in refusal("--replicas=2")


def test_only_a_tested_version_of_ray_is_allowed(no_supervisor, monkeypatch):
    (tested,) = preflight.TESTED_RAY_VERSIONS
    assert f'"ray[serve]=={tested}"' in (Path(__file__).parents[3] / "pyproject.toml").read_text()
    monkeypatch.setattr(preflight, "version", lambda _: "2.99.0")
    assert f"supports Ray {tested}, but 2.99.0 is installed" in refusal("--replicas=2")


def spec(replicas, gpus=0, **engine):
    return DeploymentSpec(
        model="model",
        speech_model=None,
        engine=EngineSettings(**engine),
        speech=SpeechSettings(),
        server=ServerSettings(),
        scale=ReplicaSettings(replicas=replicas),
        gpus=gpus,
        folder=".",
        home=None,
        secret="secret",
    )


@pytest.mark.parametrize(
    ("replicas", "given", "threads"), [(2, None, 4), (3, None, 2), (9, None, 1), (2, 7, 7)]
)
def test_a_machine_is_shared_out(monkeypatch, replicas, given, threads):
    monkeypatch.setattr(resources, "usable_cores", lambda: 8)
    whole = spec(replicas, threads=given, gpu_memory_utilization=0.9)
    cpus = resources.local_cpus(whole)
    engines = [
        resources.share_of_machine(whole, rank, cpus, cpus * replicas).engine for rank in range(replicas)
    ]
    assert {engine.threads for engine in engines} == {threads}
    assert sum(engine.memory_share for engine in engines) == pytest.approx(1)
    assert sum(engine.gpu_memory_utilization for engine in engines) == pytest.approx(0.9)
    assert len({engine.seed for engine in engines}) == replicas


def test_the_memory_share_sizes_the_cache(tiny, monkeypatch):
    machine = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine._replace(available=64 << 20))

    def tokens(share):
        engine = load_engine(str(tiny), EngineSettings(memory_share=share, threads=1))
        return int(re.search(r"KV cache of up to (\d+)", engine.description)[1])

    assert tokens(1) / tokens(0.25) == pytest.approx(4, rel=0.01)


def test_replicas_take_what_a_cluster_has_free():
    nodes, free = [{"CPU": 6}, {"CPU": 6, "GPU": 2}, {}], {"CPU": 12, "GPU": 2}
    assert [resources.cluster_cpus(spec(replicas), nodes, free) for replicas in (1, 2, 3, 12)] == [6, 6, 3, 1]
    assert resources.cluster_cpus(spec(2, gpus=1), nodes, free) == 3
    assert resources.cluster_cpus(spec(2), nodes, {"CPU": 9}) == 4
    assert resources.cluster_cpus(spec(2), nodes, {"CPU": 9}, lambda cpus: cpus <= 3) == 3
    for too_much in (spec(13), spec(3, threads=4), spec(3, gpus=1)):
        with pytest.raises(SettingsError, match=r"--replicas \d+ do not fit"):
            resources.cluster_cpus(too_much, nodes, free)


def hashes(caller=0, **body):
    return prefix_hashes(json.dumps(body).encode(), 64, caller)


def test_one_conversation_has_one_prefix_in_every_dialect():
    chat = hashes(messages=[{"role": "system", "content": STORY}, *user(STORY)])
    marked = [{"type": "text", "text": STORY, "cache_control": {"type": "ephemeral"}}]
    assert len(chat) == 2 * len(STORY) // 64
    assert hashes(system=marked, messages=user(marked)) == chat
    assert hashes(instructions=STORY, input=user([{"type": "input_text", "text": STORY}])) == chat
    assert hashes(system=STORY, messages=user(STORY) * 2)[: len(chat)] == chat
    assert not set(hashes(system=STORY, messages=user(STORY), cache_salt="mine")) & set(chat)
    assert not set(hashes(caller=1, system=STORY, messages=user(STORY))) & set(chat)
    assert hashes(prompt=list(range(200)))[:7] == hashes(prompt=list(range(100)))
    assert prefix_hashes(b"[" * 100_000, 64, 0) == hashes(prompt=None, messages=1.5) == []


def status(name, rank):
    return ReplicaStatus(name=name, rank=rank, pid=1, host="127.0.0.1", port=1)


def test_a_quiet_replica_is_passed_over_and_a_replacement_has_no_prefixes():
    router, story = Router(2), hashes(prompt=STORY)
    router.update(StatusReport([status("a", 0), status("b", 1)], True))
    assert [router.route(router.candidates(), story).rank for _ in range(3)] == [0, 0, 0]
    router.update(StatusReport([status("b", 1)], False))
    assert ([upstream.rank for upstream in router.candidates()], len(router.upstreams)) == ([1], 2)
    router.route(router.candidates(), story[:2])
    router.update(StatusReport([status("c", 0), status("b", 1)], False))
    assert router.route(router.candidates(), story).rank == 1


@pytest.mark.parametrize(
    ("own_text", "requests", "loads"),
    [(20, 4, [2, 2]), (0, 4, [4, 0]), (0, 32, [16, 16])],
    ids=["documents", "a few questions", "many questions"],
)
def test_one_system_prompt_holds_requests_together_only_while_that_pays(own_text, requests, loads):
    async def burst():
        router = Router(2)
        router.update(StatusReport([status("a", 0), status("b", 1)], True))
        async with AsyncExitStack() as answering:
            for number in range(requests):
                prompt = hashes(system=STORY, messages=user(f"{number}: {STORY * own_text}"))
                await answering.enter_async_context(router.route(router.candidates(), prompt).in_flight())
            return [upstream.load for upstream in router.upstreams]

    assert asyncio.run(burst()) == loads


def test_serve_is_ours_although_ray_is_installed():
    assert "serve" in distribution("ray").entry_points.names
    assert "--replicas" in subprocess.check_output([SCRIPTS / "serve", "--help"], text=True)


def test_make_install_puts_our_serve_back(tmp_path):
    shutil.copy(SCRIPTS / "livepath", tmp_path)
    (tmp_path / "serve").write_text("from ray.serve.scripts import cli\n")
    make = ["make", "install", f"BIN={tmp_path}", "--assume-old=.venv/.installed"]
    subprocess.run(make, cwd=Path(__file__).parents[3], check=True, capture_output=True)
    assert "--replicas" in subprocess.check_output([tmp_path / "serve", "--help"], text=True)
