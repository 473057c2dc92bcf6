"""Turning streaming on, its lines on stderr, and files that fail under it."""

import errno
import gc
import os
import re
import shutil

import httpx
import numpy as np
import pytest

from livepath import LLM, _native
from livepath.errors import GenerationError, ModelError, SettingsError
from livepath.experts import budget, files
from tests.engine.checkpoints import copy_with_weights
from tests.engine.experts.probes import answers, counters, smallest_cache, streamed
from tests.engine.families import family_folder
from tests.engine.probes import announced_url, open_llm, served_metric, starting, weight_bytes

# Of the `moe` checkpoint, which has two layers of seven and chooses three.
EXPERT_BYTES = 3 * 256 * 256 * 2


def test_a_budget_too_small_for_one_token_is_refused_with_the_minimum(moe):
    least = smallest_cache(moe)
    assert least == 6 * EXPERT_BYTES
    with pytest.raises(SettingsError, match=rf"at least {least} \(2.3MiB\)"):
        LLM(moe, expert_cache=least - 1)


@pytest.mark.parametrize(
    ("size", "slots"), [("2.3MiB", 6), (4 << 20, 10), ("4194304B", 10), ("1 gb", 14), (0, 14)]
)
def test_the_cache_stays_within_its_budget(moe, size, slots):
    resident, llm = (open_llm(moe, threads=1, expert_cache=each) for each in (None, size))
    assert weight_bytes(resident)["bfloat16"] - weight_bytes(llm)["bfloat16"] == (14 - slots) * EXPERT_BYTES
    assert (bool(counters(resident)), bool(counters(llm))) == (False, bool(size))


@pytest.mark.parametrize("size", ["lots", "", -5, 1.5, True])
def test_a_size_that_is_not_one(moe, size):
    with pytest.raises(SettingsError, match=r"--expert-cache\) must be a size such as 1GiB"):
        LLM(moe, expert_cache=size)


def test_the_readers_buffers_come_out_of_a_large_cache(capfd):
    model = family_folder("qwen3-moe", num_experts=100)  # of 12 KiB, which take 24 KiB as whole sectors
    llm = open_llm(model, threads=1, expert_cache=160 * 12288)
    assert "ON slots=150 " in capfd.readouterr().err
    assert np.array_equal(answers(llm), answers(open_llm(model, threads=1)))


def test_a_dense_model_says_that_it_has_nothing_to_stream(tiny, caplog):
    assert not counters(LLM(tiny, threads=1, expert_cache="1GiB"))
    assert "--expert-cache has no effect" in caplog.text


def test_it_turns_itself_on_when_the_weights_do_not_fit(moe, monkeypatch, caplog):
    resident = open_llm(moe, threads=1)
    assert "streaming" not in caplog.text
    whole = int(weight_bytes(resident)["bfloat16"])
    monkeypatch.setattr(budget, "available_memory", lambda *_: budget._HEADROOM + whole - 1)
    llm = open_llm(moe, threads=1)
    assert "Expert streaming is on, because" in caplog.text
    assert np.array_equal(answers(llm), answers(resident)) and counters(llm)["evictions"] > 0
    assert not counters(open_llm(moe, threads=1, expert_cache=0))


def test_a_cache_larger_than_memory_is_refused(moe, monkeypatch):
    monkeypatch.setattr(budget, "available_memory", lambda *_: 8 * EXPERT_BYTES)
    with pytest.raises(SettingsError, match=r"no room for an expert cache.*Lower --expert-cache"):
        LLM(moe, expert_cache="1GiB")


def test_an_expert_that_cannot_be_used_is_refused_at_the_start(tmp_path):
    name = "model.layers.1.mlp.experts.5.up_proj.weight"
    folder = copy_with_weights(
        family_folder("qwen3-moe"),
        tmp_path / "model",
        lambda weights: weights.update({name: weights[name].int()}),
    )
    with pytest.raises(ModelError, match=f"{name} is I32"):
        LLM(folder, expert_cache="1GiB")


def test_the_last_line_comes_once_even_with_no_steps(moe, capfd):
    gc.collect()
    capfd.readouterr()
    LLM(moe, threads=1, expert_cache="3MiB")
    gc.collect()
    first, last = capfd.readouterr().err.splitlines()
    assert first.startswith(f"[expert-stream] ON slots=8 slot_bytes={EXPERT_BYTES} resident=3MiB experts=14")
    assert last.startswith("[expert-stream] steps=0 hits=0 misses=0 evictions=0 fills=0 bytes=0")


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("kept", [0, 0.75])
def test_a_short_read_fails_the_request_and_leaves_no_half_filled_slot(moe, tmp_path, direct, kept):
    file = shutil.copytree(moe, tmp_path / "model") / "model.safetensors"
    llm, whole = streamed(file.parent, 2, expert_direct_io=direct), file.read_bytes()
    os.truncate(file, int(len(whole) * kept))
    with pytest.raises(GenerationError, match=rf"Cannot read .* of {file}: .*cut short"):
        answers(llm)
    file.write_bytes(whole)
    assert np.array_equal(answers(llm), answers(open_llm(moe, threads=1)))


def test_a_failed_read_names_its_cause(moe, tmp_path, monkeypatch):
    descriptor = os.open(moe / "model.safetensors", os.O_RDONLY)
    monkeypatch.setattr(files, "_open_direct", lambda path: descriptor)
    llm = streamed(moe)
    os.dup2(os.open(tmp_path, os.O_RDONLY), descriptor)
    with pytest.raises(GenerationError, match=os.strerror(errno.EISDIR)):
        answers(llm)


def test_a_file_system_without_direct_io(moe, monkeypatch, capfd):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "preadv", refuse)
    assert np.array_equal(answers(streamed(moe)), answers(open_llm(moe, threads=1)))
    assert "reads=page-cache" in capfd.readouterr().err


@pytest.mark.parametrize("piece", [(0, 0, 65, 1, 0), (0, 0, 8, 8, 60), (0, 0, 8, 8, -1), (0, 0, 8, 9, 0)])
def test_no_read_can_land_outside_its_buffer(piece):
    with pytest.raises(ValueError, match="does not fit its buffer"):
        _native.Reader(1, np.zeros((2, 64), np.uint8)).start(1, [piece])


def test_a_server_reports_outlives_a_failed_read_and_has_a_last_line(moe, tmp_path):
    file = shutil.copytree(moe, tmp_path / "model") / "model.safetensors"
    whole, request = file.read_bytes(), {"prompt": "Hello there", "max_tokens": 20, "ignore_eos": True}
    flags = ("--port=0", "--threads=1", "--expert-cache", "3MiB")
    with starting("serve", file.parent, *flags) as (process, read_log):
        url = announced_url(process, read_log)
        os.truncate(file, 100)
        failed = httpx.post(f"{url}/v1/completions", json=request, timeout=60)
        assert failed.status_code == 500 and "cut short" in failed.json()["error"]["message"]
        file.write_bytes(whole[:-4096] + bytes(4096))
        failed = httpx.post(f"{url}/v1/completions", json=request, timeout=60)
        assert failed.status_code == 500 and "has changed since" in failed.json()["error"]["message"]
        file.write_bytes(whole)
        assert httpx.post(f"{url}/v1/completions", json=request, timeout=60).status_code == 200
        for name in ("steps", "hits", "misses", "evictions", "read_bytes"):
            assert served_metric(url, f"livepath:expert_{name}_total") > 0
        process.terminate()
        process.wait(60)
        assert re.findall(r"\[expert-stream\] (ON|steps=\d+)", read_log()) == ["ON", "steps=16", "steps=22"]
