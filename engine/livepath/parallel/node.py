"""`serve --headless`: a node that runs some of the ranks, and no server."""

import logging
import selectors
from contextlib import ExitStack

from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.parallel.channel import read
from livepath.parallel.network import join
from livepath.parallel.process import WorkerProcess

_log = logging.getLogger(__name__)


def run_node(model: str, settings: EngineSettings) -> None:
    """Returns when node 0 shuts down, and raises if any rank fails."""
    if settings.node_rank == 0:
        raise SettingsError("--headless is for the nodes after the first: give it --nnodes and --node-rank.")
    settings.group_secret()  # so that a missing secret is reported before anything is logged
    _log.info("Joining node 0 at %s, port %d", settings.master_addr, settings.master_port)
    first = settings.node_rank * settings.ranks_per_node
    with ExitStack() as cleanup, selectors.DefaultSelector() as endings:
        for rank in range(first, first + settings.ranks_per_node):
            if endings.get_map() and endings.select(0):  # node 0 has refused an earlier rank
                break
            connection = join(settings, rank)
            worker = WorkerProcess(model, settings, rank, connection.getsockname()[0], connection)
            cleanup.callback(worker.kill)
            endings.register(worker.lifeline, selectors.EVENT_READ, worker)
            _log.info("Rank %d has joined, as process %d", rank, worker.pid)
        error = _first_ending(endings, settings.distributed_timeout_seconds)
    if error is not None:
        raise RankError(error)
    _log.info("Node 0 has shut down")


def _first_ending(endings: selectors.BaseSelector, seconds: int) -> str | None:
    stopped_for: dict[WorkerProcess, int] = {key.data: 0 for key in endings.get_map().values()}
    while not (ended := endings.select(1)):
        for worker, so_far in stopped_for.items():
            stopped_for[worker] = so_far + 1 if worker.is_stopped() else 0
            if stopped_for[worker] > seconds:
                return f"Rank {worker.rank} was lost: it has been stopped for {seconds} seconds."
    worker = ended[0][0].data
    try:
        error: str | None = read(worker.lifeline, seconds)["end"]
    except OSError as lost:
        return f"Rank {worker.rank} was lost: {worker.exit_reason() or lost}."
    return error
