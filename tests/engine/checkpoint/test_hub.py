"""Models by name, from the Hub, a mirror or the cache."""

import json

import pytest

from livepath import LLM, SamplingParams, Synthesizer
from livepath.errors import ModelError
from tests.engine.checkpoints import edited_copy, save_llama
from tests.engine.gguf_files import save_gguf
from tests.engine.music.pipelines import DESCRIPTION, LYRICS, SHORT, music_folder
from tests.engine.probes import run

STALE_INDEX = json.dumps({"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}}).encode()


def answer(model, **settings):
    params = SamplingParams(temperature=0, max_tokens=4)
    return LLM(model, **settings).chat([{"role": "user", "content": "hi"}], params)[0].outputs[0].text


def chat(name, environment):
    done = run("livepath", "chat", name, "--temperature=0", "--max-tokens=4", input="hi", env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.removesuffix("\n")


@pytest.fixture(scope="module")
def expected(tiny):
    return answer(tiny)


@pytest.fixture(scope="module")
def gguf_bytes(tiny, tmp_path_factory):
    """A whole file, and the two parts of a split one."""
    folder = tmp_path_factory.mktemp("gguf")
    save_gguf(tiny, folder / "a.gguf")
    save_gguf(tiny, folder / "b.gguf", split_max_tensors=12)
    return [file.read_bytes() for file in sorted(folder.glob("*.gguf"))]


def test_a_mirror_without_the_api_and_then_its_cache(hub, tiny, expected):
    hub.publish("org/m", tiny)
    assert chat("org/m", hub.environment) == expected
    assert chat("org/m", hub.environment | {"HF_HUB_OFFLINE": "1"}) == expected
    assert len(hub.sent) == len(set(hub.sent))


@pytest.mark.parametrize(
    ("status", "headers"), [(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": "1" * 40}), (403, {})]
)
def test_a_missing_optional_file_and_a_stale_index(hub, tiny, expected, status, headers):
    files = hub.publish("org/m", tiny)
    del files["generation_config.json"]
    files["model.safetensors.index.json"] = STALE_INDEX
    hub.absent_status, hub.absent_headers, hub.api_status = status, headers, 500
    assert answer("org/m") == answer("https://huggingface.co/org/m") == expected


def test_a_token_opens_a_private_model_and_is_not_kept(hub, tiny, expected):
    for name in ("org/m", "org/draft", "org/other"):
        hub.publish(name, tiny)
    hub.token = "hf_letmein"
    draft = {"model": "org/draft", "num_speculative_tokens": 2}
    assert answer("org/m", hf_token=hub.token, speculative_config=draft) == expected
    with pytest.raises(ModelError, match="For a private one"):
        LLM("org/other")


def test_the_tokenizer_may_come_from_another_revision(hub, tiny):
    files = hub.publish("org/m", tiny)
    hub.branches["v2"] = files | {"tokenizer.json": files["tokenizer.json"].replace(b"<|pad|>", b"<new>")}

    def tokens(**settings):
        return LLM("org/m", **settings).generate("<new>", SamplingParams(max_tokens=1))[0].prompt_token_ids

    assert tokens(tokenizer_revision="v2") == tokens(tokenizer="org/m", tokenizer_revision="v2") == [256]
    assert tokens(tokenizer_revision="main") == tokens() != [256]


def test_a_stale_index_in_a_folder(tiny, tmp_path, expected):
    (edited_copy(tiny, tmp_path) / "model.safetensors.index.json").write_bytes(STALE_INDEX)
    assert answer(tmp_path) == expected


@pytest.mark.parametrize("outage", [401, 404, 429, 503, "no network"])
def test_the_cache_serves_when_the_hub_does_not(hub, tmp_path, expected, outage):
    hub.publish("org/m", save_llama(tmp_path, max_shard_size="40KB"))
    assert answer("org/m") == expected
    hub.outage = outage
    if outage == "no network":
        hub.stop()
    assert answer("org/m") == expected


def test_a_new_commit_is_noticed(hub, tiny, tmp_path, expected):
    hub.publish("org/m", tiny)
    assert answer("org/m") == expected
    hub.publish("org/m", edited_copy(tiny, tmp_path, model_type="mamba", architectures=["Mamba"]))
    hub.commit, hub.sent = "2" * 40, []
    with pytest.raises(ModelError, match="unsupported architecture"):
        answer("org/m")
    assert "model.safetensors" not in hub.sent


def test_what_is_missing_is_named(hub, tiny, monkeypatch):
    del hub.publish("org/m", tiny)["model.safetensors"]
    with pytest.raises(ModelError, match=r"has no model\.safetensors\. Weights must be"):
        LLM("org/m")
    with pytest.raises(ModelError, match="no such folder or Hub repository"):
        LLM("org/other")
    hub.stop()
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's pauses between its retries
    with pytest.raises(ModelError, match=r"model\.safetensors could not be downloaded.*refused"):
        LLM("org/m")


def test_a_draft_a_tokenizer_and_music_need_no_listing(hub, tiny, expected):
    hub.publish("org/m", tiny)
    draft = {"model": "org/m", "num_speculative_tokens": 2}
    assert answer(tiny, tokenizer="org/m", speculative_config=draft) == expected
    hub.publish("org/music", music_folder())
    songs = [
        Synthesizer(model, threads=1).synthesize(lyrics=LYRICS, description=DESCRIPTION, **SHORT).wav()
        for model in ("org/music", music_folder())
    ]
    assert songs[0] == songs[1]


def test_only_the_named_type_is_downloaded_and_then_works_offline(hub, gguf_bytes, expected):
    parts = [f"Q4_K_M/m.Q4_K_M-0000{part}-of-00002.gguf" for part in (1, 2)]
    others = dict.fromkeys(["m.UD-Q4_K_M.gguf", "m.IQ4_K_M.gguf", "mmproj-Q4_K_M.gguf"], b"other")
    hub.repositories["org/m-GGUF"] = dict(zip(parts, gguf_bytes[1:], strict=True)) | others
    hub.api_routes = ["tree"]
    assert chat("org/m-GGUF:q4_k_m", hub.environment) == expected
    with pytest.raises(ModelError, match=r"no GGUF file for Q8_0\. Its GGUF files are: Q4_K_M/m\.Q4_K_M"):
        LLM("org/m-GGUF:Q8_0")
    hub.stop()
    assert answer("org/m-GGUF:Q4_K_M") == answer("org/m-GGUF") == expected
    assert hub.sent == parts


@pytest.mark.parametrize(
    ("name", "wanted", "others"),
    [
        ("org/m:Q8_0", "m-q8_0-00001-of-00002", ["m-q8_0"]),
        ("org/m:m-q8_0.gguf", "m-q8_0", ["m-q8_0-00001-of-00002", "m-q8_0-00002-of-00002"]),
        ("org/m:b/m-Q8_0.gguf", "b/m-Q8_0", ["a/m-Q8_0"]),
        ("org/m:Q8_0", "model-Q8_0", ["mtp-Q8_0", "m-mtp-Q8_0", "imatrix-Q8_0", "eagle3-Q8_0"]),
        ("org/m:Q4_0", "m-Q4_0-it", ["m-Q4_0_4_4", "m-Q8_0"]),
        ("org/m:Q4_0", "m-mtp-Q4_0", ["mmproj-Q4_0"]),
        ("org/m:F16", "m-F16", ["m-BF16"]),
        ("org/m", "m-Q4_K_M", ["m-BF16", "m-Q8_0"]),
        ("org/m:latest", "m-Q8_0", ["m-BF16", "mtp-Q4_K_M"]),
        ("hf.co/org/m", "m-BF16", ["imatrix", "m-Q2_K"]),
        ("hf.co/org/m:q2_k", "m-Q2_K", ["m-BF16", "m-Q2_K_S"]),
    ],
)
def test_a_file_is_picked_as_llama_cpp_picks_it(hub, tiny, gguf_bytes, expected, name, wanted, others):
    whole, first, second = gguf_bytes
    own = {wanted: first, wanted.replace("1-of", "2-of"): second} if "-of-" in wanted else {wanted: whole}
    files = {f"{stem}.gguf": data for stem, data in (dict.fromkeys(others, b"other") | own).items()}
    hub.repositories["org/m"] = files | {"config.json": (tiny / "config.json").read_bytes()}
    hub.api_routes = ["info"]
    assert answer(name) == expected


@pytest.mark.parametrize(
    ("tag", "file"), [(":q8_0", "Model-Q8_0.gguf"), ("", "model.Q4_K_M.gguf"), (":x/odd.gguf", "x/odd.gguf")]
)
def test_a_gguf_file_without_any_listing(hub, gguf_bytes, expected, tag, file):
    hub.repositories["org/Model-GGUF"] = {file: gguf_bytes[0]}
    assert answer(f"org/Model-GGUF{tag}") == expected
    with pytest.raises(ModelError, match=r"could not be listed.*whole name"):
        LLM("org/Model-GGUF:Q5_0")
