"""The replicas' metrics as one page."""

from collections.abc import Iterable, Mapping

from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector


class MergedMetrics(Collector):
    """Each sample's `engine` label is its replica's rank, as with vLLM's data parallelism."""

    def __init__(self, pages: Mapping[int, str]) -> None:
        self._pages = pages

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for rank, page in self._pages.items():
            for family in text_string_to_metric_families(page):
                samples, family.samples = family.samples, []
                families.setdefault(family.name, family).samples += [
                    sample._replace(labels=sample.labels | {"engine": str(rank)}) for sample in samples
                ]
        return families.values()
