"""What one request adds to `/metrics`, under vLLM's names."""

import pytest
from prometheus_client.parser import text_string_to_metric_families


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name.startswith("vllm:")]


def test_a_request_is_counted_and_its_phases_add_up(http):
    before = samples(http)
    http.post("/v1/completions", json={"prompt": "ab@endless", "max_tokens": 11})
    after = samples(http)
    gained = {
        new.name.removeprefix("vllm:"): new.value - old.value
        for old, new in zip(before, after, strict=True)
        if new.labels.get("finished_reason", "length") == "length"
    }
    assert {(sample.labels["model_name"], sample.labels["engine"]) for sample in after} == {("reciter", "0")}
    assert gained["prompt_tokens_total"] == gained["request_prompt_tokens_sum"] == 4
    assert gained["generation_tokens_total"] == gained["request_generation_tokens_sum"] == 11
    assert gained["request_success_total"] == gained["time_to_first_token_seconds_count"] == 1
    assert gained["inter_token_latency_seconds_count"] == 10
    phases = [gained[f"request_{phase}_time_seconds_sum"] for phase in ("queue", "prefill", "decode")]
    assert min(phases) > 0
    assert sum(phases) == pytest.approx(gained["e2e_request_latency_seconds_sum"])
    assert gained["request_time_per_output_token_seconds_sum"] == pytest.approx(phases[2] / 10)
