"""The replicas as the front knows them, and which of them gets a request."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge

from livepath.replicas.messages import Report, Roll
from livepath.replicas.prefixes import Prefixes

_log = logging.getLogger(__name__)
# For a whole prompt, a replica may have this many more requests than the idlest, and a quarter of its load.
_SLACK = 4


class Member:
    def __init__(self, report: Report) -> None:
        self.rank, self.host, self.port = report.rank, report.host, report.port
        self.prefixes = Prefixes()
        self.is_answering = True
        self.last_turn = -1
        self._exchanges: set[asyncio.Timeout] = set()

    @property
    def load(self) -> int:
        return len(self._exchanges)

    @asynccontextmanager
    async def exchange(self) -> AsyncIterator[None]:
        """Counts as load. `interrupt` raises TimeoutError in it: a lost machine closes no connection."""
        async with asyncio.timeout(None) as timeout:
            self._exchanges.add(timeout)
            try:
                yield
            finally:
                self._exchanges.remove(timeout)

    def interrupt(self) -> None:
        for timeout in self._exchanges:
            if not timeout.expired():
                timeout.reschedule(0)


class Fleet:
    def __init__(self, size: int) -> None:
        self._members: dict[str, Member] = {}
        self._failed: set[str] = set()
        self._turns = itertools.count()
        self.registry = registry = CollectorRegistry()
        Gauge("livepath:replicas", "Replicas wanted", registry=registry).set(size)
        ready = Gauge("livepath:replicas_ready", "Replicas that take requests", registry=registry)
        ready.set_function(lambda: sum(member.is_answering for member in self._members.values()))
        self._lost = Counter("livepath:replicas_lost", "Replicas that died or failed", registry=registry)
        self._routed = Counter(
            "livepath:routed_requests", "Requests sent, and why there", ["engine", "by"], registry=registry
        )
        for rank, reason in itertools.product(range(size), ("prefix", "load")):
            self._routed.labels(rank, reason)

    @property
    def members(self) -> list[Member]:
        return sorted(self._members.values(), key=lambda member: member.rank)

    def update(self, roll: Roll) -> None:
        for report in roll.reports:
            for level, line in report.log:
                _log.log(level, "Replica %d: %s", report.rank, line)
        serving = {report.name: report for report in roll.reports if report.port}
        ranks = {report.rank for report in roll.reports}
        for name, member in list(self._members.items()):
            member.is_answering = name in serving
            if name not in serving and (roll.is_complete or member.rank in ranks):
                _log.warning("Replica %d has stopped. Ray Serve will start another.", member.rank)
                self._lost.inc()
                self._members.pop(name).interrupt()
        for name, report in serving.items():
            if name not in self._members:
                self._members[name] = Member(report)
                _log.info("Replica %d is ready: process %d on %s", report.rank, report.pid, report.host)

    def log_failures(self, roll: Roll) -> None:
        for report in roll.reports:
            if report.failure and report.name not in self._failed:
                _log.error("Replica %d failed: %s", report.rank, report.failure)
        self._failed = {report.name for report in roll.reports if report.failure}

    def candidates(self, tried: Collection[Member] = ()) -> list[Member]:
        """Those that have gone quiet are asked only when there is no other."""
        left = [member for member in self.members if member not in tried]
        return [member for member in left if member.is_answering] or left

    def route(self, candidates: Sequence[Member], hashes: Sequence[int]) -> Member:
        """The one that has most of the prompt, unless it is too far ahead of the idlest in load."""
        matched = {member: member.prefixes.matched(hashes) for member in candidates}
        idlest = min(candidates, key=lambda member: (member.load, -matched[member], member.last_turn))

        def is_worth_its_load(member: Member) -> bool:
            saved = matched[member] - matched[idlest]
            # Long documents after one short system prompt would otherwise queue beside an idle replica.
            slack = (_SLACK + idlest.load // 4) * saved / max(1, len(hashes))
            return member.load - idlest.load <= min(saved, slack)

        chosen = min(
            filter(is_worth_its_load, candidates),
            key=lambda member: (-matched[member], member.load, member.last_turn),
        )
        chosen.prefixes.add(hashes)
        chosen.last_turn = next(self._turns)
        self._routed.labels(chosen.rank, "prefix" if matched[chosen] else "load").inc()
        return chosen
