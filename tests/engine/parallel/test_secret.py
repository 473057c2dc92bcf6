"""Only the nodes that know a group's secret take part in it. All of them run on loopback."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
import torch

from livepath import LLM
from livepath.config import EngineSettings
from livepath.parallel.mesh import SocketMesh
from livepath.parallel.rendezvous import RendezvousStore
from tests.engine.gguf_files import livepath
from tests.engine.parallel.probes import SECRET, free_port, workers
from tests.engine.parallel.test_failures import BRIEF
from tests.engine.probes import announced_url, eventually, run, starting
from tests.engine.server.talking import allow_many_files, connected, until_closed

VARIABLE = "LIVEPATH_DISTRIBUTED_SECRET"


def headless(port):
    return ["-tp", 2, "--nnodes", 2, "--master-port", port, "--node-rank", 1, "--headless"]


def crowd_at(port, stack):
    """Silent callers, more than are heard at once, and some that say other things."""
    greeting = json.dumps({"rank": 1, "node": 1, "layout": "--tensor-parallel-size 9 --nnodes 9"}).encode()
    for sent in [b""] * 200 + [b"GET / HTTP/1.1\r\n\r\n", bytes(64), len(greeting).to_bytes(4) + greeting]:
        stack.enter_context(connected(f"http://127.0.0.1:{port}", sent))


@pytest.mark.parametrize("node", [[], ["--node-rank", 1, "--headless"]], ids=["node 0", "node 1"])
@pytest.mark.parametrize(
    ("secret", "complaint"),
    [
        (None, "needs a secret"),
        (" ", "is blank"),
        ("${A_VARIABLE_NOT_SET}", "never expanded"),
        ("hunter2", "16"),
    ],
)
def test_a_node_does_not_start_without_a_good_secret(monkeypatch, node, secret, complaint):
    monkeypatch.delenv(VARIABLE) if secret is None else monkeypatch.setenv(VARIABLE, secret)
    done = livepath("serve", "no/such-model", "--port", 0, "-tp", 2, "--nnodes", 2, *node)
    assert done.exit_code == 1
    assert complaint in done.output and VARIABLE in done.output and "hunter2" not in done.output


def test_strangers_neither_join_nor_disturb_a_group(tiny, tmp_path):
    port = free_port()
    (tmp_path / "node.yaml").write_text(f"distributed-secret: {SECRET}")
    mistaken = os.environ | {VARIABLE: "another group's secret"}
    with ExitStack() as stack:
        first = ["-tp", 2, "--nnodes", 2, "--master-port", port, "--port", 0]
        server, read_log = stack.enter_context(starting("serve", tiny, *first))
        eventually(lambda: "Waiting for the other nodes" in read_log())
        crowd_at(port, stack)
        refused = run("serve", tiny, *headless(port), env=mistaken)
        assert refused.returncode == 1 and "secret differs from that of node 0" in refused.stderr
        assert "Refused a connection from 127.0.0.1: it does not know the group's secret" in read_log()

        flags = [*headless(port), "--config", tmp_path / "node.yaml"]
        node, read_node_log = stack.enter_context(starting("serve", tiny, *flags, env=mistaken))
        url = announced_url(server, read_log)
        reply = httpx.post(f"{url}/v1/completions", json={"prompt": "a", "temperature": 0, "max_tokens": 5})
        assert reply.json()["choices"][0]["text"] == LLM(tiny).generate("a", BRIEF)[0].outputs[0].text

        processes = [psutil.Process(server.pid), psutil.Process(node.pid), *workers(node.pid)]
        sockets = [each for process in processes for each in process.net_connections("inet")]
        assert [each.laddr.port for each in sockets if each.status == "LISTEN"] == [httpx.URL(url).port]
        assert SECRET not in repr([read_log(), read_node_log(), *(each.cmdline() for each in processes)])


def test_a_node_tells_an_impostor_nothing(tiny):
    with (
        socket.create_server(("127.0.0.1", 0)) as impostor,
        starting("serve", tiny, *headless(impostor.getsockname()[1])) as (node, read_log),
    ):
        impostor.settimeout(60)
        connection, _ = impostor.accept()
        connection.sendall(b"livepath group 1" + bytes(32))
        answer = connection.recv(64, socket.MSG_WAITALL)
        connection.sendall(answer[32:])  # the node's own proof is no proof of node 0
        assert SECRET.encode() not in answer and until_closed(connection) == b""
        assert node.wait(30) == 1
        assert "secret differs" in read_log()


def test_three_ranks_exchange_more_than_a_socket_holds_while_strangers_call_each():
    settings, board = EngineSettings(tensor_parallel_size=3, nnodes=3), RendezvousStore()
    parts = [torch.randn(1500, 1000, dtype=torch.bfloat16) for _ in range(3)]

    def post(entries):
        (address,) = entries.values()
        crowd_at(address.split()[1], strangers)
        board.add(entries)

    def take_part(rank):
        mesh = SocketMesh(rank, settings, lambda: None)
        mesh.connect("127.0.0.1", board, post)
        received = {other: torch.empty_like(parts[0]) for other in range(3) if other != rank}
        mesh.exchange(dict.fromkeys(received, parts[rank]), received)
        return [torch.equal(part, parts[other]) for other, part in received.items()]

    allow_many_files()
    with ExitStack() as strangers, ThreadPoolExecutor(3) as threads:
        assert list(threads.map(take_part, range(3))) == [[True, True]] * 3
