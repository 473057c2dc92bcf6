"""What the cache did. Its output is right whether or not it works, so only these can tell."""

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
    evictions: int = _counter("Experts that gave their slots up")
    fills: int = _counter("Experts that were read whole and packed")
    read_bytes: int = _counter("Their size on disk")
    exhausted: int = _counter("Times that every slot was pinned")
    advised: int = _counter("Reads begun on a guess at the next layer's experts")
    advised_used: int = _counter("Guesses that were right")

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
    """Not through logging, whose handlers are gone by the time of the last line."""
    with contextlib.suppress(OSError, ValueError):  # nobody is listening any more
        sys.stderr.write(f"[expert-stream] {line}\n")
