"""How the ranks of other nodes find rank 0."""

import socket
import time
from contextlib import suppress

from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.parallel.channel import read, write
from livepath.parallel.handshake import Authenticator, connect

LOOPBACK = "127.0.0.1"
_NODE_0 = "node 0"
_SECONDS_TO_GREET = 10


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server((str(address[0]), port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"Cannot listen on --master-addr {host} --master-port {port}: {error}") from error


def authenticator(listener: socket.socket, settings: EngineSettings) -> Authenticator:
    return Authenticator(listener, settings.group_secret(), _NODE_0)


def admit(
    clients: Authenticator, settings: EngineSettings, missing: set[int]
) -> tuple[int, socket.socket] | None:
    """Returns one of the missing ranks, if it connects soon.

    Only an authenticated client's message is read.
    """
    if (accepted := clients.accept(0.2)) is None:
        return None
    connection, host = accepted
    with suppress(OSError):
        match read(connection, _SECONDS_TO_GREET):
            case {"rank": int(rank), "node": int(node), "layout": str(layout)}:
                if layout == _layout(settings) and rank in missing:
                    return rank, connection
                problem = f"Two nodes have --node-rank {node}; the second is at {host}."
                if layout != _layout(settings):
                    problem = f"Node {node} has {layout}, but node 0 has {_layout(settings)}."
                with connection:
                    write(connection, {"end": problem})
                raise SettingsError(problem)
    connection.close()
    return None


def join(settings: EngineSettings, rank: int) -> socket.socket:
    host, port, seconds = settings.master_addr, settings.master_port, settings.distributed_join_seconds
    try:
        connection = connect_with_retries((host, port), settings.group_secret(), _NODE_0, seconds)
        write(connection, {"rank": rank, "node": settings.node_rank, "layout": _layout(settings)})
    except (OSError, UnicodeError) as error:
        raise RankError(
            f"Node 0 did not answer at --master-addr {host} --master-port {port} "
            f"within {seconds} seconds (--distributed-join-seconds): {error}"
        ) from error
    return connection


def connect_with_retries(address: tuple[str, int], secret: str, target: str, seconds: int) -> socket.socket:
    """Keeps trying to connect for that long, since `target` may not have started yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return connect(address, secret, target)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def _layout(settings: EngineSettings) -> str:
    return f"--tensor-parallel-size {settings.tensor_parallel_size} --nnodes {settings.nnodes}"
