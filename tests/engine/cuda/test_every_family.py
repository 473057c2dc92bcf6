"""Every family, drafter and audio model on the CUDA back end, which is slow under the interpreter."""

import httpx
import numpy as np
import pytest

from livepath import LLM, SamplingParams
from livepath.ops import CacheShape
from livepath.speculation import DraftState
from tests.engine.audio.clips import SENTENCE, spoken
from tests.engine.audio.transcripts import WHISPER
from tests.engine.audio.voxtrals import CHATS, reference, voxtral_folder
from tests.engine.checkpoint.test_lora import adapter_folder
from tests.engine.checkpoints import GRANITE, MOE, save_llama
from tests.engine.cuda import test_kernels
from tests.engine.cuda.checks import SMALL, assert_near_the_host, assert_replays_equal_eager, prompts_of
from tests.engine.cuda.test_kernels import open_ops  # noqa: F401
from tests.engine.cuda.test_running import compiled
from tests.engine.families import FAMILIES, PROMPT, family_folder, prompt_logits
from tests.engine.pooling.models import TEXTS, embedder, embeddings
from tests.engine.pooling.models import expected as expected_embeddings
from tests.engine.probes import (
    every_logprob,
    logprobs,
    metric,
    open_llm,
    run,
    served_metric,
    serving,
    weight_bytes,
)
from tests.engine.runtime.test_adapters import TABLES, adapter
from tests.engine.speculation.conftest import insistent  # noqa: F401
from tests.engine.speculation.test_output import SETUPS

pytestmark = pytest.mark.slow

LLAMAS = {"llama": {}, "granite": GRANITE, "granite-moe": MOE}


@pytest.mark.parametrize("family", [*LLAMAS, *FAMILIES])
def test_replays_equal_eager_runs(device, family, tmp_path):
    folder = save_llama(tmp_path, **LLAMAS[family]) if family in LLAMAS else family_folder(family)
    assert_replays_equal_eager(folder, device, prompts_of(14, 3, 1))


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_those_of_transformers(device, family):
    folder = family_folder(family)
    llm = open_llm(folder, device=device, dtype="float32", max_num_batched_tokens=24, **SMALL)
    (result,) = llm.generate([PROMPT[:40]], every_logprob(1))
    expected = prompt_logits(folder)[39]
    assert np.abs(logprobs(result)[0] - expected + np.logaddexp.reduce(expected)).max() < 1e-4


# Heads and caches of SmolLM2, Granite MoE, Whisper, Qwen2.5, Gemma 3 and DeepSeek.
PUBLISHED = [(15, 5, 64), (16, 8, 64), (6, 6, 64), (28, 4, 128), (8, 4, 256), (16, 1, 576, 512)]


@pytest.mark.parametrize("spans", [[(300, 1), (17, 1)], [(130, 1), (9, 70)]], ids=["decode", "prefill"])
@pytest.mark.parametrize("sizes", PUBLISHED, ids=str)
def test_attention_of_published_sizes(open_ops, device, sizes, spans):  # noqa: F811
    ops = open_ops("bfloat16", 1056 if device == "cuda" else 1, tile_growth=16)
    case = sizes[0], CacheShape(1, *sizes[1:]), None, spans
    actual, expected = (test_kernels.attended(each, case, False) for each in (ops, test_kernels.REFERENCE))
    test_kernels.assert_close(actual, expected, "bfloat16")


@pytest.mark.parametrize("kind", [None, "Q4_0"])
def test_products_of_many_tokens_in_bfloat16(open_ops, kind):  # noqa: F811
    """On Hopper, only tiles of this size take the asynchronous matrix instructions."""
    test_kernels.test_grouped_experts(open_ops, 70, kind, "bfloat16")
    test_kernels.test_a_product_of_mixed_parts_with_ragged_tiles(open_ops, 70, "bfloat16")


def test_replays_of_streamed_quantised_experts_equal_resident_runs(device, moe):
    settings, prompts = {"quantization": "q4_0"}, prompts_of(5, 3, 1)
    _, streamed = assert_replays_equal_eager(moe, device, prompts, expert_cache="900KiB", **settings)
    resident = open_llm(moe, device=device, **SMALL | settings).generate(prompts, every_logprob(6))
    assert [each.outputs for each in streamed] == [each.outputs for each in resident]


@pytest.mark.usefixtures("insistent")
@pytest.mark.parametrize("setup", ["mtp", "dspark", "draft"])
def test_drafts_equal_those_of_the_cpu(device, setup, monkeypatch):

    (target, speculation), record, drafts = SETUPS[setup](), DraftState.record, []
    monkeypatch.setattr(
        DraftState, "record", lambda self, *n: (drafts[-1].append(self.tokens), record(self, *n))
    )
    settings = {"speculative_config": speculation | {"num_speculative_tokens": 2}, "dtype": "float32"}
    for place in ("cpu", device):
        drafts.append([])
        results = open_llm(target, device=place, **SMALL | settings).generate(prompts_of(5), every_logprob(6))
    assert drafts[0] == drafts[1] and any(drafts[0])
    assert_near_the_host(target, results)


def test_a_gguf_file_stays_quantised(device, wide, tmp_path):
    file = tmp_path / "wide.gguf"
    run("livepath", "quantize", wide, "-o", file, "--type", "q4_0", check=True)
    llm = open_llm(file, device=device, dtype="float32", **SMALL)
    assert_near_the_host(file, llm.generate(prompts_of(20), every_logprob(3)))
    assert set(weight_bytes(llm)) == {"Q4_0", "Q8_0"}


def test_voxtral(device):
    name = next(iter(CHATS))
    graphed, eager = (
        open_llm(voxtral_folder(), device=device, dtype="float32", enforce_eager=each, **SMALL)
        for each in (False, True)
    )
    ours, theirs = (logprobs(llm.chat(CHATS[name], every_logprob(6))[0]) for llm in (graphed, eager))
    assert np.array_equal(ours, theirs) and np.abs(ours[0] - np.asarray(reference(name)[1])).max() < 1e-4
    assert metric(graphed, "livepath:graph_replays_total") == 4


def test_whisper(device):
    clip = spoken(SENTENCE)
    graphed, eager, host = (
        LLM(WHISPER, device=place, dtype="float32", enforce_eager=is_eager, **SMALL)
        for place, is_eager in ((device, False), (device, True), ("cpu", True))
    )
    ours, theirs, expected = (llm.transcribe(clip, max_tokens=4) for llm in (graphed, eager, host))
    assert ours == theirs and ours.text == expected.text != ""
    assert metric(graphed, "livepath:graph_replays_total") >= 4


def test_serving_with_ids_that_stay_on_the_device(device, tiny, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    params = SamplingParams(max_tokens=6, seed=1, top_p=0.9, ignore_eos=True)
    (expected,) = LLM(tiny, device="cpu", dtype="float32").generate(["Hello"], params)
    with serving("serve", tiny, "--device", device, "--dtype", "float32") as url:
        body = {
            "model": str(tiny),
            "prompt": "Hello",
            "max_tokens": 6,
            "seed": 1,
            "top_p": 0.9,
            "ignore_eos": True,
        }
        answer = httpx.post(f"{url}/v1/completions", json=body, timeout=600).json()
        assert answer["choices"][0]["text"] == expected.outputs[0].text
        assert served_metric(url, "livepath:graph_replays_total") >= 4
        assert served_metric(url, "livepath:graph_device_refreshes_total") >= 4


def test_every_variant_compiles():
    assert len(compiled("all")) > 100


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_encoders(device, name):
    llm = LLM(embedder(name), device=device, dtype="float32")
    np.testing.assert_allclose(embeddings(llm, TEXTS[:3]), expected_embeddings(embedder(name))[:3], atol=1e-4)


def test_adapters_in_one_batch(device):
    tables = adapter(family_folder("qwen3"), target_modules=["v_proj", *TABLES])
    settings = {"lora_modules": {"a": adapter_folder("plain"), "b": tables}, "dtype": "float32", **SMALL}
    ours, hosts = (
        open_llm(family_folder("qwen3"), device=each, **settings).generate(
            prompts_of(14, 3, 5), every_logprob(4), lora_request=["a", None, "b"]
        )
        for each in (device, "cpu")
    )
    for one, other in zip(ours, hosts, strict=True):
        assert np.abs(logprobs(one) - logprobs(other)).max() < 1e-4
