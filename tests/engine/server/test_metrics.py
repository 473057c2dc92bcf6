"""What one request adds to `/metrics`, under vLLM's names."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.engine.probes import eventually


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


def test_a_stop_string_frees_the_engine(http):
    def total(name):
        return sum(sample.value for sample in samples(http) if sample.name == f"vllm:{name}")

    def steps():
        return float(
            re.search(r"^livepath:graph_host_refreshes_total (.+)", http.get("/metrics").text, re.M)[1]
        )

    before, longest = steps(), 22_000  # over 1,800 steps, if each accepts 11 drafts
    body = {"prompt": "@endless", "max_tokens": longest, "stop": "again again", "logprobs": 0}
    answer = http.post("/v1/completions", json=body).json()
    assert answer["usage"]["completion_tokens"] == len(answer["choices"][0]["logprobs"]["tokens"]) == 2
    eventually(lambda: total("num_requests_running") == total("kv_cache_usage_perc") == 0, 10)
    assert steps() - before < 1500
