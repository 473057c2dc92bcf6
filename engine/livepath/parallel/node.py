"""`serve --headless`: a node that runs some of the ranks, and no server."""

import logging
import selectors
from contextlib import ExitStack

from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.parallel.link import read
from livepath.parallel.network import join
from livepath.parallel.process import WorkerProcess

_log = logging.getLogger(__name__)


def run_node(model: str, settings: EngineSettings) -> None:
    """Returns when node 0 shuts down, and raises if any rank fails."""
    if settings.node_rank == 0:
        raise SettingsError("--headless is for the nodes after the first: give it --nnodes and --node-rank.")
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
        worker = endings.select()[0][0].data
        try:
            error = read(worker.lifeline, settings.distributed_timeout_seconds)["end"]
        except OSError as lost:
            error = f"Rank {worker.rank} was lost: {worker.fate() or lost}."
    if error is not None:
        raise RankError(error)
    _log.info("Node 0 has shut down")
