"""The expert cache's metrics. The model's output is the same whether or not the cache works well."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector


def _counter(meaning: str) -> Any:
    return field(default=0, metadata={"meaning": meaning})


@dataclass(eq=False)
class ExpertCounters(Collector):
    steps: int = _counter("Forward passes that ended, drafts included")
    hits: int = _counter("Experts that a layer needed and found in their slots")
    misses: int = _counter("Experts that a layer needed and had to read")
    evictions: int = _counter("Experts evicted from their slots")
    fills: int = _counter("Experts that were read whole and packed")
    read_bytes: int = _counter("Bytes of experts read from disk")
    exhausted: int = _counter("Times that every slot was pinned")
    advised: int = _counter("Experts prefetched for the next layer")
    advised_used: int = _counter("Prefetched experts that were then used")

    def collect(self) -> Iterator[Metric]:
        for each in fields(self):
            yield CounterMetricFamily(
                f"livepath:expert_{each.name}", each.metadata["meaning"], getattr(self, each.name)
            )

    def report(self) -> None:
        write_status(
            " ".join(f"{name.removeprefix('read_')}={value}" for name, value in asdict(self).items())
        )


def write_status(line: str) -> None:
    """Writes straight to stderr, because logging's handlers are gone by the time of the last line."""
    with contextlib.suppress(OSError, ValueError):  # nobody is listening any more
        sys.stderr.write(f"[expert-stream] {line}\n")
