"""`--device cuda` and `auto` through `LLM`, on a GPU that checks where every tensor is."""

import gc
import re
from dataclasses import replace

import pytest
import torch

from livepath import LLM, SamplingParams
from livepath.errors import CaptureError, GenerationError, SettingsError
from livepath.layers import RmsNorm
from livepath.ops.cuda import opening
from tests.engine.audio.clips import encoded, sweep
from tests.engine.audio.transcripts import WHISPER
from tests.engine.audio.voxtrals import CHATS, voxtral_folder
from tests.engine.checkpoints import edited_copy, random_prompt
from tests.engine.cuda.fake_gpu import FakeGpu
from tests.engine.families import family_folder
from tests.engine.probes import metric, weight_bytes
from tests.engine.speculation.conftest import insistent  # noqa: F401
from tests.engine.speculation.test_output import SETUPS

SAMPLED = SamplingParams(max_tokens=4, ignore_eos=True, top_k=5, top_p=0.9)
PROMPTS = [random_prompt(5, seed) for seed in range(3)]
SMALL = {"kv_cache_memory_bytes": 16 << 20, "state_cache_memory_bytes": 16 << 20}
KINDS = ["qwen2", "gemma3-wrapped", "qwen3.5-moe", "glm4-moe-lite"]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(gc, "collect", int)


@pytest.fixture
def gpu():
    return FakeGpu()


@pytest.mark.parametrize("family", KINDS)
def test_a_step_never_waits_for_the_gpu(gpu, family):
    folder = family_folder(family)
    with gpu:
        llm = LLM(folder, quantization="q8_0" if "qwen3" in family else None, **SMALL)
        gpu.waits.clear()
        for seed in (0, 10):
            llm.generate([random_prompt(5, seed + index) for index in range(3)], SAMPLED)
    assert gpu.waits == []
    assert len(set(gpu.graphs)) == 1  # they all have one pool
    assert metric(llm, "livepath:graph_scopes_total", mode="piecewise") == 1
    assert metric(llm, "livepath:graph_replays_total") == 6


def test_what_is_done_on_the_host_gets_its_logits(gpu, tiny):
    params = SamplingParams(max_tokens=3, logprobs=2, prompt_logprobs=1, repetition_penalty=1.2)
    with gpu:
        results = LLM(tiny, device="cuda", **SMALL).generate(PROMPTS, [params, SAMPLED, params])
    assert len(results[0].outputs[0].logprobs) == 3 and gpu.waits


def test_only_the_rows_with_penalties_are_copied_to_the_host(gpu, tiny):
    sent, penalised = [], SamplingParams(max_tokens=4, ignore_eos=True, presence_penalty=1)
    with gpu:
        llm = LLM(tiny, **SMALL)
        for count in (1, 2, 3):
            gpu.pinned_bytes = 0
            llm.generate(
                PROMPTS, [penalised] * count + [replace(penalised, presence_penalty=0)] * (3 - count)
            )
            sent.append(gpu.pinned_bytes)
    assert sent[2] - sent[1] == sent[1] - sent[0] > 0


@pytest.mark.usefixtures("insistent")
@pytest.mark.parametrize("setup", ["mtp", "dspark", "draft"])
def test_drafters_are_on_the_gpu(gpu, setup):
    target, speculation = SETUPS[setup]()
    with gpu:
        llm = LLM(target, speculative_config=speculation | {"num_speculative_tokens": 2}, **SMALL)
        llm.generate(PROMPTS[:1], SamplingParams(max_tokens=10, ignore_eos=True))
    assert metric(llm, "vllm:spec_decode_num_drafts_total") and metric(llm, "livepath:graph_replays_total")


def test_audio_models_are_on_the_gpu(gpu):
    folder, clip = voxtral_folder(), encoded(sweep(1))
    with gpu:
        voxtral, whisper = LLM(folder, **SMALL), LLM(WHISPER, dtype="float32", kv_cache_memory_bytes=32 << 20)
        voxtral.chat(next(iter(CHATS.values())), SAMPLED)
        whisper.transcribe(clip, language="en", max_tokens=1)
    assert metric(voxtral, "livepath:graph_replays_total") and metric(whisper, "livepath:graph_replays_total")


def test_streamed_experts_go_through_pinned_memory(gpu, moe):
    with gpu:
        llm = LLM(moe, expert_cache="3MiB", **SMALL)
        gpu.pinned_bytes, gpu.waits = 0, []
        llm.generate(PROMPTS, SAMPLED)
    assert gpu.pinned_bytes >= metric(llm, "livepath:expert_read_bytes_total") > 0
    assert set(gpu.waits) == {"cpu"}  # for each routing


def test_a_failed_capture_leaves_the_stream_and_the_engine_usable(gpu, tiny, monkeypatch):
    norm = RmsNorm.__call__
    with gpu:
        llm = LLM(tiny, **SMALL)
        with monkeypatch.context() as patch, pytest.raises(CaptureError, match="item waits"):
            patch.setattr(RmsNorm, "__call__", lambda self, x, *out: [x.sum().item(), norm(self, x, *out)][1])
            llm.generate(PROMPTS, SAMPLED)
        llm.generate(PROMPTS, SAMPLED)
    assert metric(llm, "livepath:graph_replays_total") and gc.isenabled()
    assert llm._engine.failure() is None


@pytest.mark.parametrize(
    ("share", "others", "limit"),
    [(None, 0, 0.9), (0.7, 0, 0.7), (0.7, 0.2, 0.7), (None, 0.3, 0.7 - 1 / 64), (1, 0, 1 - 1 / 64)],
)
def test_the_caches_take_a_share_of_the_gpu_less_room_for_a_step(share, others, limit):
    total, folder = 512 << 20, family_folder("qwen3.5")
    with FakeGpu(total, int(others * total)) as gpu:
        llm = LLM(folder, gpu_memory_utilization=share)
    assert 256 << 20 < limit * total - gpu.held < 280 << 20
    assert int(re.search(r"(\d+) recurrent states", llm._engine.description)[1]) > 100


def test_a_recurrent_drafter_stays_within_the_share():
    total, folder = 512 << 20, family_folder("qwen3.5")
    with FakeGpu(total) as gpu:
        LLM(folder, speculative_config={"method": "draft_model", "model": folder})
    assert 0.9 * total - gpu.held > (256 + 6) << 20  # the fixed part of a step's room, and some of the rest


def test_a_gpu_that_cannot_run_a_kernel_is_refused_and_auto_does_without(gpu, tiny, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(gpu, "_launch", fail)
    with gpu, pytest.raises(SettingsError, match=r"(?s)Failed to find C compiler.*--device cpu"):
        LLM("/no/such/model", device="cuda")
    with gpu:
        llm = LLM(tiny)
    assert len(llm.generate(PROMPTS, SAMPLED)[0].outputs[0].token_ids) == 4
    assert "Failed to find C compiler" in caplog.text


def test_auto_leaves_a_gpu_whose_logits_are_wrong_and_cuda_takes_it(tiny, caplog):
    with FakeGpu(is_checked=True):
        assert "native" in LLM(tiny)._engine.description
        assert "Fake GPU" in LLM(tiny, device="cuda", **SMALL)._engine.description
    assert re.search(r"left unused, because its logits .* differ from the torch back end's by", caplog.text)


def test_a_float16_model_stays_float16_on_the_gpu(gpu, tiny, tmp_path):
    folder = edited_copy(tiny, tmp_path, dtype="float16")
    with gpu:
        assert list(weight_bytes(LLM(folder, **SMALL))) == ["float16"]
        assert list(weight_bytes(LLM(folder, dtype="bfloat16", **SMALL))) == ["bfloat16"]


def test_a_gpu_fault_fails_the_engine_permanently(gpu, tiny):
    with gpu:
        llm = LLM(tiny, **SMALL)
        llm.generate(PROMPTS, SAMPLED)
        assert llm._engine.failure() is None
        gpu.fault = "CUDA error: an illegal memory access was encountered\nFor debugging, ..."
        with pytest.raises(GenerationError):
            llm.generate(PROMPTS, SAMPLED)
    assert re.fullmatch("Fake GPU has failed.*memory access was encountered", llm._engine.failure())


def test_a_full_gpu_is_named(tiny):
    with FakeGpu(256 << 20), pytest.raises(SettingsError, match=r"utilization 0\.9 leaves"):
        LLM(tiny)


@pytest.mark.parametrize(
    "setting", [{"device": "cpu"}, {"kv_cache_dtype": "q8_0"}, {"instruction_set": "portable"}]
)
def test_a_setting_of_the_native_kernels_keeps_auto_on_the_cpu(gpu, wide, setting):
    with gpu:
        LLM(wide, **setting)
    assert gpu.held == 0


@pytest.mark.parametrize("lacking", ["Triton", "bfloat16"])
def test_what_is_missing_is_named_and_auto_does_without(gpu, tiny, monkeypatch, caplog, lacking):
    with gpu, monkeypatch.context() as patch:
        if lacking == "Triton":
            patch.setattr(opening, "find_spec", lambda _: None)
        else:
            patch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
            patch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
        with pytest.raises(SettingsError, match=f"--device cuda .*{lacking}"):
            LLM("/no/such/model", device="cuda")
        LLM(tiny)
    assert lacking in caplog.text
