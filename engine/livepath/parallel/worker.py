"""The program of a worker's process: `python -m livepath.parallel.worker RANK LIFELINE CONNECTION`."""

import logging
import os
import socket
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from typing import NoReturn

from livepath.config import EngineSettings
from livepath.errors import LivepathError
from livepath.parallel.channel import SECONDS_TO_START, Channel, Message, read, write
from livepath.parallel.rendezvous import RendezvousStore


def main() -> None:
    rank, *descriptors = map(int, sys.argv[1:])
    lifeline, connection = (socket.socket(fileno=descriptor) for descriptor in descriptors)
    try:
        job = read(lifeline, SECONDS_TO_START)
    except OSError:
        return
    threading.Thread(target=_end_with_parent, args=[lifeline], daemon=True).start()
    settings = EngineSettings(**job["settings"])
    rendezvous = RendezvousStore()
    channel = Channel(
        connection, settings.distributed_timeout_seconds, rendezvous.add, partial(_exit, lifeline)
    )
    logging.disable(logging.WARNING)  # rank 0 gives the same warnings
    try:
        from livepath.parallel.follower import run_follower

        run_follower(job["model"], settings, rank, job["address"], channel, rendezvous)
    except Exception as error:
        is_explained = isinstance(error, LivepathError)
        if not is_explained:
            traceback.print_exc()
        reason = str(error) if is_explained else repr(error)
        channel.send({"end": reason})
        _exit(lifeline, {"end": f"Rank {rank} failed: {reason}"})


def _exit(lifeline: socket.socket, last: Message) -> NoReturn:
    """Exits without cleaning up, because the main thread may be inside a kernel or a collective."""
    error = f"Rank 0 was lost: {last['lost']}." if "lost" in last else last["end"]
    with suppress(OSError):
        write(lifeline, {"end": error})
    os._exit(0 if error is None else 1)


def _end_with_parent(lifeline: socket.socket) -> None:
    with suppress(OSError):
        lifeline.recv(1)
    os._exit(1)


if __name__ == "__main__":
    main()
