"""How the ranks of other nodes find rank 0."""

import socket
import time
from contextlib import suppress

from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.parallel.link import read, write

LOOPBACK = "127.0.0.1"
_SECONDS_TO_GREET = 2
_LONGEST_GREETING = 1024


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server((str(address[0]), port), family=family)
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"Cannot listen on --master-addr {host} --master-port {port}: {error}") from error


def admit(
    listener: socket.socket, settings: EngineSettings, missing: set[int]
) -> tuple[int, socket.socket] | None:
    """One of the missing ranks, if it connects soon. Whatever is not a rank is turned away."""
    listener.settimeout(0.2)
    try:
        connection, (host, *_) = listener.accept()
    except OSError:
        return None
    with suppress(OSError):
        match read(connection, _SECONDS_TO_GREET, _LONGEST_GREETING):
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
    """Node 0 may not have started yet."""
    host, port, seconds = settings.master_addr, settings.master_port, settings.distributed_join_seconds
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection = socket.create_connection((host, port), min(seconds, 5))
            connection.settimeout(None)
            write(connection, {"rank": rank, "node": settings.node_rank, "layout": _layout(settings)})
            return connection
        except (OSError, UnicodeError) as error:
            if time.monotonic() > deadline:
                raise RankError(
                    f"Node 0 did not answer at --master-addr {host} --master-port {port} "
                    f"within {seconds} seconds (--distributed-join-seconds): {error}"
                ) from error
            time.sleep(0.25)


def _layout(settings: EngineSettings) -> str:
    return f"--tensor-parallel-size {settings.tensor_parallel_size} --nnodes {settings.nnodes}"
