"""Several models on one port, with memory for two of them."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import ollama
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from livepath import LLM, SamplingParams
from livepath.config import EngineSettings, ListedModel, ServerSettings, SpeechSettings
from livepath.runtime.engine import Engine
from livepath.server.load_app import load_app
from tests.engine.checkpoints import edited_copy
from tests.engine.probes import eventually, run, served_metric, serving
from tests.engine.server.soak_models import (
    GREEDY,
    MIB,
    NAMES,
    WEIGHT_BYTES,
    answer,
    save_three,
    serving_with_room_for_two,
    soak,
)
from tests.engine.server.talking import ROUTES, left_waiting, saying

CHAT, COMPLETIONS, *_ = ROUTES
THREADS = 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("several")


@pytest.fixture(scope="module")
def server(folder, tiny):
    entries = save_three(folder)
    entries[1] |= {"served-model-name": ["b", "bee"], "max_model_len": 100}
    entries += [
        {"model": str(edited_copy(tiny, folder / name, **damage)), "served-model-name": name}
        for name, damage in {"unknown": {"model_type": "x"}, "misshapen": {"intermediate_size": 7}}.items()
    ]
    with serving_with_room_for_two(folder, entries, f"--threads={THREADS}", "--max-model-len=30k") as server:
        server.at_start = server.http.get("/v1/models").json()["data"]
        yield server


def loaded(server):
    cards = server.http.get("/v1/models").json()["data"]
    return {card["id"] for card in cards if card["status"]["value"] == "loaded"} - {"bee"}


def use(server, *names):
    for name in names:
        answer(server, name)


def endless(server, name):
    body = saying(COMPLETIONS, "Hi", 29_000, model=name, stream=True, **GREEDY)
    return server.http.stream("POST", COMPLETIONS, json=body)


def waiting(server, name):
    return served_metric(server.url, "livepath:model_waiting", model_name=name)


def test_all_are_listed_with_their_own_settings_before_any_loads(server):
    assert [(card["id"], card["max_model_len"], card["status"]["value"]) for card in server.at_start] == [
        ("a", 30_000, "unloaded"),
        ("b", 100, "unloaded"),
        ("bee", 100, "unloaded"),
        ("c", 30_000, "unloaded"),
        ("unknown", None, "failed"),
        ("misshapen", 1024, "unloaded"),
    ]
    assert server.at_start[0]["capabilities"] == ["completion", "chat", "tools"]


def test_each_name_gets_its_own_model_s_answer(server, folder):
    params = SamplingParams(max_tokens=6, **GREEDY)
    alone = {
        name: LLM(folder / name, threads=1).generate("Hello", params)[0].outputs[0].text for name in NAMES
    }
    assert {name: answer(server, name) for name in NAMES} == alone
    assert (answer(server, "bee"), answer(server, None)) == (alone["b"], alone["a"])


def test_the_least_recently_used_goes_and_its_memory_comes_back(server):
    use(server, "a", "b", "a")
    before = server.process.memory_info().rss
    use(server, "c")
    assert loaded(server) == {"a", "c"}
    use(server, "b", "a")
    assert loaded(server) == {"a", "b"}
    assert server.process.memory_info().rss - before < WEIGHT_BYTES / 2


def test_the_models_share_one_thread_pool(server):
    def threads():
        return {thread.id for thread in server.process.threads()}

    use(server, "a", "b")
    before = threads()
    use(server, "c")
    assert len(threads() - before) < THREADS  # an engine's thread, and no new pool beside it


def test_only_a_listed_model_loads_and_only_for_a_valid_request(server, tiny):
    use(server, "a", "b")
    refused = server.http.post(CHAT, json=saying(CHAT, "Hi", model=str(tiny)))
    assert (refused.status_code, refused.json()["error"]["code"]) == (404, "model_not_found")
    assert server.http.post(CHAT, json={"model": "c", "messages": 1}).status_code == 400
    audio = server.http.post("/v1/audio/transcriptions", data={"model": "c"}, files={"file": b"x"})
    assert (audio.status_code, "does not take audio" in audio.text) == (400, True)
    assert loaded(server) == {"a", "b"}


@pytest.mark.parametrize(("name", "cause"), [("unknown", "unsupported architecture"), ("misshapen", "shape")])
def test_a_model_that_fails_leaves_the_others_serving(server, folder, name, cause):
    for route in ROUTES:
        failed = server.http.post(route, json=saying(route, "Hi", model=name))
        assert (failed.status_code, cause in failed.text, str(folder) in failed.text) == (500, True, False)
    assert f"Cannot load {folder / name}" in server.read_log()
    assert server.http.get(f"/v1/models/{name}").json()["status"] == {"value": "failed"}
    assert server.http.get("/health").status_code == 200
    assert answer(server, "a")


@pytest.mark.slow
def test_a_mended_model_loads_without_a_restart(server, folder, tiny):
    edited_copy(tiny, folder / "unknown")
    eventually(lambda: server.http.post(CHAT, json=saying(CHAT, "Hi", 1, model="unknown")).is_success, 30)


def test_a_busy_model_is_never_unloaded_and_nobody_starves(server):
    use(server, "c", "a")
    with ThreadPoolExecutor() as pool, ExitStack() as oldest:
        oldest.enter_context(endless(server, "a"))
        with endless(server, "c") as newest:
            with left_waiting(server.url, saying(COMPLETIONS, "Hi", model="b")):
                eventually(lambda: waiting(server, "b"), 10)
            eventually(lambda: not waiting(server, "b"), 10)
            use(server, "a", "c")  # the client that hung up holds up nobody
            wants_b = pool.submit(answer, server, "b")
            eventually(lambda: waiting(server, "b"), 10)
            wants_a = pool.submit(answer, server, "a")  # it would keep `a` busy, so it has to wait too
            eventually(lambda: waiting(server, "a"), 10)
            assert loaded(server) == {"a", "c"}
            oldest.close()
            assert wants_b.result(60) != wants_a.result(60)
            assert json.loads(next(newest.iter_lines()).removeprefix("data: "))["model"] == "c"
            assert "c" in loaded(server)


def test_ollama_s_clients_load_and_unload(server):
    client = ollama.Client(server.url)

    def running():
        return {model.name for model in client.ps().models}

    use(server, "a", "b")
    before = server.process.memory_info().rss
    for name in NAMES:  # `c` is not loaded just to be unloaded
        assert client.generate(name, keep_alive=0).done_reason == "unload"
    eventually(lambda: not running(), 10)
    eventually(lambda: before - server.process.memory_info().rss > 1.8 * WEIGHT_BYTES, 10)
    assert client.show("c").modelinfo["general.parameter_count"] > WEIGHT_BYTES / 2.1
    assert (client.chat("c", keep_alive=-1).done_reason, running()) == ("load", {"c"})
    reply = client.generate("a", "Hi", keep_alive="1h30m", options={"num_predict": 1})
    assert 10**6 < reply.load_duration < reply.total_duration
    (expiry,) = (model.expires_at.timestamp() for model in client.ps().models if model.name == "a")
    assert expiry == pytest.approx(time.time() + 5400, abs=60)
    client.generate("a", keep_alive="50ms")
    eventually(lambda: running() == {"c"}, 10)


def test_metrics_are_one_page_labelled_by_model(server):
    use(server, "a", "b")
    families = list(text_string_to_metric_families(server.http.get("/metrics").text))
    samples = {family.name: family.samples for family in families}
    assert len(samples) == len(families)
    for name in ("vllm:generation_tokens", "livepath:weight_bytes", "livepath:graph_replays"):
        assert {sample.labels["model_name"] for sample in samples[name]} >= {"a", "b"}
    sizes = [served_metric(server.url, "livepath:model_memory_bytes", model_name=name) for name in "ab"]
    assert 2 * WEIGHT_BYTES < sum(sizes) <= served_metric(server.url, "livepath:memory_budget_bytes")


def test_a_small_soak(server):
    outcomes, resident = soak(server, rounds=3, requests=16, clients=6)
    assert outcomes.keys() == {200, "hung up"}
    assert resident[-1] - resident[0] < 20 * MIB


def in_process(budget, **folders):
    models = [ListedModel(str(path), (name,), EngineSettings(threads=1)) for name, path in folders.items()]
    app = load_app(models, None, SpeechSettings(), ServerSettings(memory_budget=budget))
    return TestClient(app, "http://localhost")


def test_an_engine_that_stops_is_loaded_again(tiny, monkeypatch):
    def status(name):
        return http.post(COMPLETIONS, json=saying(COMPLETIONS, "Hi", 1, model=name)).status_code

    with in_process(None, a=tiny, b=tiny) as http:
        with monkeypatch.context() as broken:
            broken.setattr(Engine, "step", lambda _: 1 / 0)
            assert status("a") == 503
        assert (http.get("/health").status_code, status("b"), status("a")) == (200, 200, 200)


def test_experts_that_do_not_fit_the_budget_are_streamed(moe):
    alone = LLM(moe, threads=1).generate("Hello", SamplingParams(max_tokens=6, **GREEDY))[0].outputs[0].text
    with in_process(38 * MIB, moe=moe) as http:
        assert answer(SimpleNamespace(http=http), "moe") == alone
        assert "livepath:expert_steps_total" in http.get("/metrics").text


def test_models_on_the_command_line(tiny, scripted):
    with serving("serve", tiny, scripted, "--threads=1", "--reasoning-budget=1") as url:
        for fields, reasoning in (({}, "Six by"), ({"thinking_token_budget": -1}, "Six by seven.")):
            body = saying(CHAT, "@think", model=str(scripted), **fields)
            assert httpx.post(url + CHAT, json=body).json()["choices"][0]["message"]["reasoning"] == reasoning
        gap = {"input_prefix": "", "input_suffix": ""}  # it goes to the first model that can fill one
        assert httpx.post(f"{url}/infill", json=gap).json()["model"] == str(scripted)
        reply = httpx.post(url + CHAT, json=saying(CHAT, "@fox", model=str(scripted)), timeout=60).json()
        assert reply["choices"][0]["message"]["content"] == "The quick brown fox jumps"
        info = httpx.get(f"{url}/tokenizer_info", params={"model": str(tiny)}, timeout=60).json()
        assert info["eos_token"] == "<|im_end|>"


def test_it_does_not_start_if_no_model_fits(tiny):
    result = run("serve", tiny, "--memory-budget=1M", "--port=0")
    assert result.returncode == 1
    assert "and the memory budget is 1MiB. Raise --memory-budget" in result.stderr
