"""vLLM's counters of speculation."""

from prometheus_client import CollectorRegistry, Counter

_LABELS = ("model_name", "engine")


class SpeculationMetrics:
    def __init__(self, registry: CollectorRegistry, model_name: str, max_drafts: int) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"vllm:spec_decode_num_{name}", meaning, (*_LABELS, *labels), registry=registry)

        self._drafts = counter("drafts", "Drafts verified").labels(model_name, "0")
        self._drafted = counter("draft_tokens", "Tokens in those drafts").labels(model_name, "0")
        self._accepted = counter("accepted_tokens", "Those that were right").labels(model_name, "0")
        by_position = counter("accepted_tokens_per_pos", "The same, by place in the draft", "position")
        self._by_position = [by_position.labels(model_name, "0", str(index)) for index in range(max_drafts)]

    def observe(self, drafted: int, accepted: int) -> None:
        if drafted:
            self._drafts.inc()
            self._drafted.inc(drafted)
            self._accepted.inc(accepted)
            for position in self._by_position[:accepted]:
                position.inc()
