"""The metrics of each loaded engine and, where models load on demand, of the loading itself."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from livepath.server.registry import Registry


class ModelMetrics(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        if self._registry.budget is None:
            for loaded in self._registry.loaded():
                yield from loaded.engine.metrics.registry.collect()
            return
        families: dict[str, Metric] = {}
        for model in self._registry.models:
            own = [
                GaugeMetricFamily("livepath:model_loaded", "1 while it is loaded", int(bool(model.loaded))),
                GaugeMetricFamily(
                    "livepath:model_memory_bytes", "What it counts for when loaded", model.size
                ),
                GaugeMetricFamily("livepath:model_waiting", "Requests that wait for it", len(model.waiting)),
                CounterMetricFamily("livepath:model_loads", "Times that it was loaded", model.loads),
                CounterMetricFamily("livepath:model_unloads", "Times that it was unloaded", model.unloads),
                CounterMetricFamily("livepath:model_load_failures", "Loads that failed", model.failures),
            ]
            for family in (*own, *(model.loaded.engine.metrics.registry.collect() if model.loaded else ())):
                samples, family.samples = family.samples, []
                families.setdefault(family.name, family).samples += [
                    sample._replace(labels=sample.labels | {"model_name": model.name}) for sample in samples
                ]
        yield from families.values()
        yield GaugeMetricFamily("livepath:memory_budget_bytes", "For all the models", self._registry.budget)
