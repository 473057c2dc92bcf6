"""The whole back end through `LLM`. `test_every_family.py` has the slower checks."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from livepath import LLM
from livepath.config import EngineSettings
from livepath.errors import CaptureError, SettingsError
from livepath.layers import RmsNorm
from livepath.ops import CacheShape, choose_ops
from livepath.ops.cuda import kernels
from livepath.runtime.gpu_check import logits_problem
from tests.engine.cuda.checks import SMALL, assert_near_the_host, assert_replays_equal_eager, prompts_of
from tests.engine.families import family_folder
from tests.engine.probes import every_logprob, logprobs, metric, open_llm, weight_bytes


def test_replays_of_a_padded_batch_equal_eager_runs(device):
    folder = family_folder("qwen3.5-wrapped")
    _, results = assert_replays_equal_eager(folder, device, prompts_of(2, 1, 3), dtype="float32")
    assert_near_the_host(folder, results)


def test_quantised_experts_are_streamed(device):
    folder, settings = family_folder("qwen3-moe"), {"quantization": "q4_0"}
    llm = open_llm(folder, device=device, dtype="float32", expert_cache=32_000, **settings, **SMALL)
    assert_near_the_host(folder, llm.generate(prompts_of(3), every_logprob(3)), **settings)
    assert {"Q4_0", "Q8_0"} < set(weight_bytes(llm))
    assert metric(llm, "livepath:expert_evictions_total") and metric(llm, "livepath:graph_replays_total")


def test_the_check_that_auto_makes_passes_until_a_kernel_is_wrong(device, monkeypatch):
    settings = EngineSettings(device=device)
    ops = choose_ops(settings)
    assert logits_problem(ops, settings) is None
    monkeypatch.setattr(type(ops.cache(CacheShape(1, 1, 16), 1)[0]), "store", lambda *_: None)
    assert "differ from the torch back end's" in logits_problem(choose_ops(settings), settings)


def test_penalties_reach_their_own_rows(device, tiny):
    controls = {"logit_bias": {7: 100}}, {}, {"repetition_penalty": 2, "logit_bias": {9: 100}}
    params, prompts = [every_logprob(1, **each) for each in controls], prompts_of(1, 2, 3)
    ours, theirs = (
        open_llm(tiny, device=place, dtype="float32", **SMALL).generate(prompts, params)
        for place in (device, "cpu")
    )
    assert [each.outputs[0].token_ids for each in ours] == [[7], theirs[1].outputs[0].token_ids, [9]]
    for one, other in zip(ours, theirs, strict=True):
        assert np.abs(logprobs(one) - logprobs(other)).max() < 1e-4


def test_short_prompts_replay_piecewise(device, tiny):
    graphed, eager = (open_llm(tiny, device=device, enforce_eager=each, **SMALL) for each in (False, True))
    for prompt in prompts_of(5, 8, 6):
        ours, theirs = (logprobs(llm.generate([prompt], every_logprob(1))[0]) for llm in (graphed, eager))
        assert np.array_equal(ours, theirs)
    assert metric(graphed, "livepath:graph_replays_total") == 2


@pytest.mark.parametrize("wait", [lambda x: x.tolist(), lambda x: x[x > 0]])
def test_a_capture_that_waits_for_the_device_fails(device, tiny, monkeypatch, wait):
    norm = RmsNorm.__call__
    monkeypatch.setattr(RmsNorm, "__call__", lambda self, x, *out: [wait(x), norm(self, x, *out)][1])
    with pytest.raises(CaptureError):
        LLM(tiny, device=device, **SMALL).generate([[1]], every_logprob(2, logprobs=None))


def test_the_interpreter_is_refused_once_triton_compiles(monkeypatch):
    importlib.import_module("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(SettingsError, match="TRITON_INTERPRET=1"):
        LLM("/no/such/model", device="triton-cpu")


def compiled(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.engine.cuda.compiling", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stderr
    found = [json.loads(line) for line in done.stdout.splitlines()]
    for each in found:
        # 99 KiB is the least shared memory that a GPU since Ampere gives a program.
        assert each["cubin"] and each["shared"] <= 99 << 10 and not each["tf32"], each
        # Beyond this the driver sets memory aside for every thread that the GPU could run: gigabytes.
        assert each["stack"] <= 1024, each
        assert each["tensor_cores"] or "'DOT': triton.language.bfloat16" not in each["constants"], each
    return found


def test_every_kernel_compiles_for_sm_90():
    launched = (file.read_text() for file in Path(kernels.__file__).parent.glob("*.py"))
    programs = [part for text in launched for part in text.split("\ndef ") if "tl.program_id" in part]
    assert {each["kernel"] for each in compiled()} == {part.partition("(")[0] for part in programs}
