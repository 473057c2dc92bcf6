"""Prefix-aware routing: the proxy's table of replicas, and the choice of one for each request.

A request goes to the replica that was sent the longest prefix of its prompt, since that one probably has it
in its KV cache. That replica may be busier than the least loaded one only in proportion to the part of the
prompt that it saves. So a conversation stays on one replica, while a popular prefix spreads over all.
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge

from livepath.replicas.messages import ReplicaStatus, StatusReport
from livepath.replicas.prefixes import PrefixIndex

_log = logging.getLogger(__name__)
# For a whole prompt, a replica may have this many more requests than the idlest, and a quarter of its load.
_SLACK = 4


class Upstream:
    """A replica as the proxy sees it."""

    def __init__(self, status: ReplicaStatus) -> None:
        self.rank, self.host, self.port = status.rank, status.host, status.port
        self.prefixes = PrefixIndex()
        self.is_healthy = True
        self.last_turn = -1
        self._requests: set[asyncio.Timeout] = set()

    @property
    def load(self) -> int:
        return len(self._requests)

    @asynccontextmanager
    async def in_flight(self) -> AsyncIterator[None]:
        """Counts a request as load while the block runs. `interrupt` raises TimeoutError in the block."""
        async with asyncio.timeout(None) as timeout:
            self._requests.add(timeout)
            try:
                yield
            finally:
                self._requests.remove(timeout)

    def interrupt(self) -> None:
        """Fails the requests in flight, since a frozen process or a lost node closes no connection."""
        for timeout in self._requests:
            if not timeout.expired():
                timeout.reschedule(0)


class Router:
    def __init__(self, size: int) -> None:
        self._upstreams: dict[str, Upstream] = {}
        self._failed: set[str] = set()
        self._turns = itertools.count()
        self.registry = registry = CollectorRegistry()
        Gauge("livepath:replicas", "Replicas wanted", registry=registry).set(size)
        ready = Gauge("livepath:replicas_ready", "Replicas that take requests", registry=registry)
        ready.set_function(lambda: sum(upstream.is_healthy for upstream in self._upstreams.values()))
        self._lost = Counter("livepath:replicas_lost", "Replicas that died or failed", registry=registry)
        self._routed = Counter(
            "livepath:routed_requests", "Requests sent, and why there", ["engine", "by"], registry=registry
        )
        for rank, reason in itertools.product(range(size), ("prefix", "load")):
            self._routed.labels(rank, reason)

    @property
    def upstreams(self) -> list[Upstream]:
        return sorted(self._upstreams.values(), key=lambda upstream: upstream.rank)

    def update(self, report: StatusReport) -> None:
        for status in report.replicas:
            for level, line in status.log:
                _log.log(level, "Replica %d: %s", status.rank, line)
        serving = {status.name: status for status in report.replicas if status.port}
        ranks = {status.rank for status in report.replicas}
        for name, upstream in list(self._upstreams.items()):
            upstream.is_healthy = name in serving
            if name not in serving and (report.is_complete or upstream.rank in ranks):
                _log.warning("Replica %d has stopped. Ray Serve will start another.", upstream.rank)
                self._lost.inc()
                self._upstreams.pop(name).interrupt()
        for name, status in serving.items():
            if name not in self._upstreams:
                self._upstreams[name] = Upstream(status)
                _log.info("Replica %d is ready: process %d on %s", status.rank, status.pid, status.host)

    def log_failures(self, report: StatusReport) -> None:
        for status in report.replicas:
            if status.failure and status.name not in self._failed:
                _log.error("Replica %d failed: %s", status.rank, status.failure)
        self._failed = {status.name for status in report.replicas if status.failure}

    def candidates(self, tried: Collection[Upstream] = ()) -> list[Upstream]:
        """The healthy replicas that have not been tried or, if there are none, the unresponsive ones."""
        left = [upstream for upstream in self.upstreams if upstream not in tried]
        return [upstream for upstream in left if upstream.is_healthy] or left

    def route(self, candidates: Sequence[Upstream], hashes: Sequence[int]) -> Upstream:
        """Chooses a replica for a prompt, and records that the replica now has its prefixes."""
        matched = {upstream: upstream.prefixes.matched(hashes) for upstream in candidates}
        idlest = min(candidates, key=lambda upstream: (upstream.load, -matched[upstream], upstream.last_turn))

        def is_worth_its_load(upstream: Upstream) -> bool:
            saved = matched[upstream] - matched[idlest]
            # Long documents after one short system prompt would otherwise queue beside an idle replica.
            slack = (_SLACK + idlest.load // 4) * saved / max(1, len(hashes))
            return upstream.load - idlest.load <= min(saved, slack)

        chosen = min(
            filter(is_worth_its_load, candidates),
            key=lambda upstream: (-matched[upstream], upstream.load, upstream.last_turn),
        )
        chosen.prefixes.add(hashes)
        chosen.last_turn = next(self._turns)
        self._routed.labels(chosen.rank, "prefix" if matched[chosen] else "load").inc()
        return chosen
