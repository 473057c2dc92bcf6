"""Times each stage of a synthesizer by back end, since the audio cannot show which one ran."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector


class Bucket(NamedTuple):
    calls: int
    seconds: float


class Profile(Collector):
    def __init__(self) -> None:
        self._buckets: dict[str, Bucket] = {}

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        calls, seconds = self._buckets.get(name, (0, 0.0))
        self._buckets[name] = Bucket(calls + 1, seconds + time.perf_counter() - began)

    def buckets(self) -> dict[str, Bucket]:
        """The buckets that have been used, in the order of their first use."""
        return self._buckets.copy()

    def report(self) -> str:
        buckets = self.buckets()
        total = sum(seconds for _, seconds in buckets.values())
        rows = (
            f"{name:<22}{calls:>8}{seconds:>12.3f}{seconds / total:>8.1%}"
            for name, (calls, seconds) in buckets.items()
        )
        return "\n".join([f"{'bucket':<22}{'calls':>8}{'seconds':>12}{'share':>8}", *rows])

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "livepath:speech_calls", "Calls of each stage, by back end", labels=["bucket"]
        )
        seconds = CounterMetricFamily(
            "livepath:speech_seconds", "Time in each stage, by back end", labels=["bucket"]
        )
        for name, bucket in self.buckets().items():
            calls.add_metric([name], bucket.calls)
            seconds.add_metric([name], bucket.seconds)
        yield from (calls, seconds)
