"""The engine's Prometheus metrics, under vLLM's names wherever vLLM has the same one."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from livepath.graph import GraphCounters, GraphMode
from livepath.runtime.scheduler import Scheduler
from livepath.runtime.sequence import FinishReason, Sequence

_LABELS = ("model_name", "engine")
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)
_TOKENS = tuple(digit * 10**power for power in range(6) for digit in (1, 2, 5))


@dataclass
class SequenceStats:
    """The progress of one sequence as its caller has seen it. Times are those of `time.monotonic`."""

    arrived_at: float = field(default_factory=time.monotonic)
    first_token_at: float | None = None
    last_token_at: float | None = None
    tokens: int = 0


class Metrics:
    def __init__(
        self, model_name: str, scheduler: Scheduler, graph: GraphCounters, weight_bytes: Mapping[str, int]
    ) -> None:
        self.registry = registry = CollectorRegistry()
        labels = (model_name, "0")
        registry.register(_Snapshot(labels, scheduler, graph))
        weights = Gauge("livepath:weight_bytes", "Memory that matrices take", ["format"], registry=registry)
        for name, size in weight_bytes.items():
            weights.labels(name).set(size)

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"vllm:{name}", meaning, _LABELS, registry=registry).labels(*labels)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"vllm:{name}", meaning, _LABELS, registry=registry, buckets=buckets).labels(
                *labels
            )

        def seconds(name: str, meaning: str) -> Histogram:
            return histogram(f"{name}_seconds", meaning, _SECONDS)

        self._prompt_tokens = counter("prompt_tokens", "Prompt tokens processed, cached ones included")
        self._generation_tokens = counter("generation_tokens", "Tokens generated")
        self._first_token = seconds("time_to_first_token", "From arrival to the first token")
        self._between_tokens = seconds("inter_token_latency", "From one token to the next")
        self._whole_request = seconds("e2e_request_latency", "From arrival to the end")
        self._queued = seconds("request_queue_time", "From arrival to the first step")
        self._prefilling = seconds("request_prefill_time", "From the first step to the first token")
        self._decoding = seconds("request_decode_time", "From the first token to the last")
        self._per_token = seconds(
            "request_time_per_output_token", "Decode time for each token after the first"
        )
        self._prompt_length = histogram("request_prompt_tokens", "Tokens in a prompt", _TOKENS)
        self._output_length = histogram("request_generation_tokens", "Tokens in an answer", _TOKENS)
        ended = Counter(
            "vllm:request_success", "Sequences ended", (*_LABELS, "finished_reason"), registry=registry
        )
        self._ended = {
            reason: ended.labels(*labels, reason) for reason in ("stop", "length", "abort", "error")
        }

    def observe(
        self, sequence: Sequence, stats: SequenceStats, tokens: int, reason: FinishReason | None, now: float
    ) -> None:
        """Counts new tokens and the sequence's end, in the metrics and in `stats`."""
        if not stats.tokens and (tokens or reason in ("stop", "length")):
            self._prompt_tokens.inc(len(sequence.prompt_ids))
        if tokens:
            self._generation_tokens.inc(tokens)
            latency = self._between_tokens if stats.tokens else self._first_token
            latency.observe(now - (stats.last_token_at or stats.arrived_at))
            stats.first_token_at, stats.last_token_at = stats.first_token_at or now, now
            stats.tokens += tokens
        if reason is not None:
            self._ended[reason].inc()
            self._observe_end(sequence, stats, now)

    def _observe_end(self, sequence: Sequence, stats: SequenceStats, finished: float) -> None:
        """A sequence that was aborted counts only in the phases that it got through."""
        scheduled, first_token = sequence.scheduled_at, stats.first_token_at
        self._whole_request.observe(finished - stats.arrived_at)
        self._prompt_length.observe(len(sequence.prompt_ids))
        self._output_length.observe(stats.tokens)
        if scheduled is None:
            return
        self._queued.observe(scheduled - stats.arrived_at)
        if first_token is None:
            return
        self._prefilling.observe(first_token - scheduled)
        self._decoding.observe(finished - first_token)
        if stats.tokens > 1:
            self._per_token.observe((finished - first_token) / (stats.tokens - 1))


class _Snapshot(Collector):
    """Reads the plain counters of the scheduler and the capturer whenever metrics are asked for."""

    def __init__(self, labels: tuple[str, str], scheduler: Scheduler, graph: GraphCounters) -> None:
        self._labels = labels
        self._scheduler = scheduler
        self._graph = graph

    def collect(self) -> Iterator[Metric]:
        scheduler, graph = self._scheduler, self._graph
        for kind, name, meaning, value in (
            (GaugeMetricFamily, "num_requests_running", "Sequences in the batch", len(scheduler.running)),
            (GaugeMetricFamily, "num_requests_waiting", "Sequences in the queue", len(scheduler.waiting)),
            (
                GaugeMetricFamily,
                "kv_cache_usage_perc",
                "Share of blocks in use, 0 to 1",
                scheduler.memory.usage,
            ),
            (
                CounterMetricFamily,
                "num_preemptions",
                "Sequences sent back to the queue",
                scheduler.counters.preemptions,
            ),
            (
                CounterMetricFamily,
                "prefix_cache_queries",
                "Prompt tokens looked up",
                scheduler.counters.prefix_queries,
            ),
            (
                CounterMetricFamily,
                "prefix_cache_hits",
                "Prompt tokens found cached",
                scheduler.counters.prefix_hits,
            ),
        ):
            family = kind(f"vllm:{name}", meaning, labels=_LABELS)
            family.add_metric(self._labels, value)
            yield family
        for name, meaning, count in (
            ("replays", "Steps run from a captured graph", graph.replays),
            ("host_refreshes", "Steps whose inputs the host wrote", graph.host_refreshes),
            ("device_refreshes", "Steps that took token ids from the device", graph.device_refreshes),
            ("segments_captured", "Launch lists recorded", graph.segments_captured),
            ("breaks_registered", "Break points recorded between segments", graph.breaks_registered),
            (
                "break_points_reached",
                "Break points met by model code, captured or not",
                graph.break_points_reached,
            ),
        ):
            yield CounterMetricFamily(f"livepath:graph_{name}", meaning, count)
        slots = scheduler.memory.states.pool.in_use if scheduler.memory.states else 0
        yield GaugeMetricFamily("livepath:state_slots_in_use", "Slots of recurrent state in use", slots)
        encoded = scheduler.encoder_cache.misses
        yield CounterMetricFamily("livepath:encoder_runs", "Multimodal items that were encoded", encoded)
        scopes = CounterMetricFamily("livepath:graph_scopes", "Captures begun", labels=["mode"])
        for mode in GraphMode:
            scopes.add_metric([mode.value], graph.scopes[mode])
        yield scopes
