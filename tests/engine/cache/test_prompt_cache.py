"""The prefix cache on disk. The oracle is an engine with no prefix cache, bit for bit."""

import errno
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from livepath import LLM, SamplingParams, _native
from livepath.cache import disk
from livepath.errors import SettingsError
from livepath.ops.native import NativeOps
from livepath.runtime import fingerprint
from livepath.runtime.runner import Runner
from tests.engine.checkpoint.test_lora import ADAPTERS, beside_its_base
from tests.engine.checkpoints import copy_with_weights, edited_copy, random_prompt
from tests.engine.families import family_folder
from tests.engine.probes import (
    announced_url,
    block_bytes,
    eventually,
    every_logprob,
    logprobs,
    metric,
    open_llm,
    run,
    served_metric,
    starting,
)
from tests.engine.speculation.test_output import SETUPS

PROMPT = random_prompt(100)
PARAMS = every_logprob(3)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prompts"


def counter(llm, name):
    return metric(llm, f"livepath:prompt_cache_{name}")


def settle(llm):
    eventually(lambda: counter(llm, "pending_bytes") == 0)


def entries(folder):
    """The oldest first, so a prompt's last block comes first. Digests of weight files are left out."""
    files = [file for file in (folder / "entries").iterdir() if file.stat().st_size > 100]
    return sorted(files, key=lambda file: file.stat().st_mtime_ns)


def restarted(model, folder, prompt=PROMPT, **settings):
    """How many tokens a new engine reads from the folder. Its logits must be those of a cold one."""
    llm = open_llm(model, prompt_cache_dir=folder, **settings)
    (result,) = llm.generate([prompt], PARAMS)
    (expected,) = open_llm(model, enable_prefix_caching=False, **settings).generate([prompt], PARAMS)
    assert (logprobs(result) == logprobs(expected)).all()
    assert result.num_cached_tokens == counter(llm, "hits_total")
    settle(llm)
    return result.num_cached_tokens


@pytest.mark.parametrize("family", ["qwen3", "gemma3", "deepseek-v2", "qwen3.5"])
def test_a_restart_resumes_with_the_same_bits(family, folder):
    model = family_folder(family)
    assert restarted(model, folder) == 0
    assert restarted(model, folder, threads=1, max_num_batched_tokens=7, max_model_len=200) == 96
    assert restarted(model, folder, PROMPT[:70] + [1] * 30) == 64
    assert restarted(model, folder, PROMPT[:96]) == 80  # the last token is always computed


def test_a_prompt_is_written_while_it_is_still_running(tiny, folder, monkeypatch):
    llm, submit, written = (
        open_llm(tiny, prompt_cache_dir=folder, max_num_batched_tokens=40),
        Runner.submit,
        [],
    )

    def counted(runner, chunks):
        settle(llm)
        written.append(len(entries(folder)))
        return submit(runner, chunks)

    monkeypatch.setattr(Runner, "submit", counted)
    llm.generate([PROMPT], PARAMS)
    assert written[:4] == [0, 2, 5, 6]


def test_the_next_turn_resumes_after_the_answer_with_one_state_slot(folder):
    model = family_folder("qwen3.5")
    llm = open_llm(model, prompt_cache_dir=folder)
    (first,) = llm.generate([PROMPT[:20]], SamplingParams(temperature=0, max_tokens=70, ignore_eos=True))
    settle(llm)
    assert len(entries(folder)) == 5 + 2  # of the answer's states, only the last is written
    slot = block_bytes(model, "state_cache_memory_bytes")
    later = PROMPT[:20] + first.outputs[0].token_ids
    assert restarted(model, folder, later, state_cache_memory_bytes=slot) == 80


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_what_was_read_is_shared_in_memory(family, folder):
    restarted(model := family_folder(family), folder)
    llm = open_llm(model, prompt_cache_dir=folder)
    assert [result.num_cached_tokens for result in llm.generate([PROMPT] * 3, PARAMS)] == [96] * 3
    assert counter(llm, "hits_total") == 96
    assert metric(llm, "vllm:kv_cache_usage_perc") == metric(llm, "livepath:state_slots_in_use") == 0


@pytest.mark.parametrize("setup", ["mtp", "dspark", "draft"])
def test_a_drafter_resumes_too(setup, folder, monkeypatch):
    model, speculation = SETUPS[setup]()
    drafts, draft = [], Runner.draft

    def recorded(runner, batch):
        draft(runner, batch)
        drafts.extend(each.drafting.tokens for each in batch if each.wanted)

    restarted(model, folder)
    monkeypatch.setattr(Runner, "draft", recorded)
    runs = []
    for _ in range(2):
        llm = open_llm(model, prompt_cache_dir=folder, speculative_config=speculation)
        runs.append((llm.generate([PROMPT], every_logprob(9))[0], drafts.copy()))
        drafts.clear()
    (cold, cold_drafts), (warm, warm_drafts) = runs
    assert (cold.num_cached_tokens, warm.num_cached_tokens) == (0, 96)
    assert warm.outputs == cold.outputs and warm_drafts == cold_drafts != []


@pytest.mark.parametrize(
    "change",
    [
        {"quantization": "q8_0"},
        {"kv_cache_dtype": "q8_0"},
        {"dtype": "bfloat16"},
        {"rope_theta": 777},
        {"hf_overrides": {"rms_norm_eps": 0.01}},
        {"instruction_set": "portable"},
    ],
    ids=str,
)
def test_settings_that_change_bits_have_their_own_entries(wide, folder, change):
    if change.get("instruction_set") == _native.instruction_sets()[0]:
        pytest.skip("this processor has one instruction set")
    hits = [restarted(wide, folder, **settings) for settings in ({}, change, change, {})]
    assert hits == [0, 0, 96, 96]


def test_weights_are_known_by_their_content(tiny, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_SETTLED_SECONDS", 0)  # so that each file's digest is remembered
    model = copy_with_weights(tiny, tmp_path / "model", lambda _: None)
    restarted(shutil.copytree(model, tmp_path / "copy"), folder)
    assert restarted(model, folder, instruction_set=_native.instruction_sets()[0]) == 96

    # One value changes, in a file with the same inode, size and time.
    tuned = copy_with_weights(
        tiny, tmp_path / "tuned", lambda each: each["model.layers.0.self_attn.k_proj.weight"][-1, -1].add_(1)
    )
    before = (file := model / "model.safetensors").stat()
    file.write_bytes((tuned / file.name).read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert restarted(model, folder) == 0


def test_an_adapter_and_its_scale_are_part_of_the_model(folder, tmp_path):
    adapted = tmp_path / "adapted"
    beside_its_base(next(iter(ADAPTERS)), adapted)
    rescaled = edited_copy(adapted, tmp_path / "rescaled", "adapter_config.json", lora_alpha=3)
    base = shutil.copytree(adapted, tmp_path / "base", ignore=shutil.ignore_patterns("adapter_*"))
    assert [restarted(model, folder) for model in (base, adapted, rescaled, adapted)] == [0, 0, 0, 96]


def test_another_build_of_the_kernels_misses(tiny, folder, tmp_path, monkeypatch):
    restarted(tiny, folder)
    (rebuilt := tmp_path / "kernels.so").write_bytes(NativeOps.library.read_bytes() + b"\0")
    monkeypatch.setattr(NativeOps, "library", rebuilt)
    assert restarted(tiny, folder) == 0


def test_each_salt_has_its_own_entries(tiny, folder):
    salted = [{"prompt_token_ids": PROMPT, "cache_salt": salt} for salt in ("a", "b", None, "a")]
    assert [restarted(tiny, folder, prompt) for prompt in salted] == [0, 0, 0, 96]


def flip_a_bit(file, other):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "flipped": flip_a_bit,
    "truncated": lambda file, other: os.truncate(file, file.stat().st_size - 1),
    "empty": lambda file, other: file.write_bytes(b""),
    "longer": lambda file, other: file.write_bytes(file.read_bytes() + b"\0"),
    "another's": lambda file, other: shutil.copy(other, file),
    "a pipe": lambda file, other: (file.unlink(), os.mkfifo(file)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_block_is_a_miss_and_is_written_again(tiny, folder, damage):
    restarted(tiny, folder)
    DAMAGE[damage](entries(folder)[-3], entries(folder)[0])
    assert [restarted(tiny, folder) for _ in range(2)] == [32, 96]


def test_a_damaged_state_falls_back_to_an_earlier_one(folder):
    restarted(model := family_folder("qwen3.5"), folder)
    flip_a_bit(entries(folder)[0], None)
    assert [restarted(model, folder) for _ in range(2)] == [80, 96]


def test_the_limit_evicts_the_oldest_prompt_from_its_end(tiny, folder):
    limit = 16 * block_bytes(tiny)
    folder.mkdir(0o755)
    (notes := folder / "notes.txt").write_bytes(bytes(2 * limit))

    def hits(prompt):
        found = restarted(tiny, folder, prompt, prompt_cache_max_bytes=limit)
        assert sum(file.stat().st_size for file in (folder / "entries").iterdir()) <= limit
        return found

    first, second, third = (random_prompt(100, seed) for seed in (1, 2, 3))
    assert [hits(prompt) for prompt in (first, second, first, third, first)] == [0, 0, 96, 0, 96]
    assert 0 < hits(second) < 96
    assert hits(long := random_prompt(900)) == 0 and hits(long) >= 12 * 16
    assert notes.exists()


def test_a_full_disk_fails_no_request(tiny, folder, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    llm = open_llm(tiny, prompt_cache_dir=folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", no_space)
        llm.generate([PROMPT], PARAMS)
        settle(llm)
    assert counter(llm, "failed_writes_total") >= 6 and not entries(folder)
    assert caplog.text.count("No space left") == 1

    shutil.rmtree(folder)  # the user clears it, and the next use of the prompt writes it from memory
    llm.generate([PROMPT], PARAMS)
    assert restarted(tiny, folder) == 96


def test_a_stalled_disk_holds_up_no_request(tiny, folder, monkeypatch):
    llm, resume, replace = open_llm(tiny, prompt_cache_dir=folder), threading.Event(), os.replace
    monkeypatch.setattr(disk, "_MAX_PENDING_BYTES", limit := 3 * block_bytes(tiny))
    monkeypatch.setattr(os, "replace", lambda *paths: resume.wait(60) and replace(*paths))
    llm.generate([PROMPT], PARAMS)
    pending = counter(llm, "pending_bytes")
    resume.set()
    assert limit <= pending < limit + 100
    assert restarted(tiny, folder) == 48


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_two_cramped_engines_share_a_small_folder(family, folder):
    model = family_folder(family)
    prompts = [random_prompt(90, seed % 3)[: 30 + 5 * seed] + [seed] * 20 for seed in range(12)]
    params = every_logprob(20)
    expected = [
        each.outputs for each in open_llm(model, enable_prefix_caching=False).generate(prompts, params)
    ]
    settings = {"kv_cache_memory_bytes": 12 * block_bytes(model), "prompt_cache_max_bytes": 1_500_000}
    engines = [open_llm(model, prompt_cache_dir=folder, threads=1, **settings) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        for results in threads.map(lambda llm: llm.generate(prompts, params), engines * 2):
            assert [result.outputs for result in results] == expected
    assert sum(counter(llm, "hits_total") for llm in engines) > 0


def test_the_folder_is_private(tiny, folder):
    restarted(tiny, folder)
    modes = {stat.filemode(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
    assert modes == {"drwx------", "-rw-------"}
    for mode in (0o770, 0o1777):
        folder.chmod(mode)
        with pytest.raises(SettingsError, match="other users can write"):
            LLM(tiny, prompt_cache_dir=folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"enable_prefix_caching": False}, "--no-enable-prefix-caching"),
        ({"tensor_parallel_size": 2}, "--tensor-parallel-size"),
        ({"device": "cuda"}, "--device cuda"),
        ({"dtype": "float32"}, "--dtype float32"),
        ({"prompt_cache_max_bytes": 100}, "too small"),
        ({"prompt_cache_dir": ""}, "must name a folder"),
        ({"prompt_cache_dir": __file__}, "File exists"),
    ],
    ids=str,
)
def test_what_it_cannot_serve_is_refused(tiny, folder, settings, message):
    with pytest.raises(SettingsError, match=rf"--prompt-cache.*{message}"):
        LLM(tiny, **{"prompt_cache_dir": folder} | settings)


def complete(url, key):
    body = {"prompt": PROMPT, "max_tokens": 3, "temperature": 0, "logprobs": 5}
    reply = httpx.post(f"{url}/v1/completions", json=body, headers={"x-api-key": key}, timeout=60).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]


def test_a_killed_server_leaves_each_key_its_own_entries(tiny, folder):
    flags = [tiny, "--port=0", "--prompt-cache-dir", folder, "--prompt-cache-max-bytes", "1MiB"]
    flags += ["--enable-prompt-tokens-details", "--public-metrics", "--api-key"]
    with starting("serve", *flags, "alice") as (process, read_log):
        url = announced_url(process, read_log)
        _, expected = complete(url, "alice")
        eventually(lambda: served_metric(url, "livepath:prompt_cache_pending_bytes") == 0)
        process.kill()
    with starting("serve", *flags, "bob", "alice") as started:
        url = announced_url(*started)
        assert [complete(url, key) for key in ("bob", "alice")] == [(0, expected), (96, expected)]
    assert restarted(tiny, folder) == 0


def test_a_clean_stop_finishes_writing(tiny, folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nreplace = os.replace\n"
        "os.replace = lambda *paths: (time.sleep(0.3 * ('entries' in str(paths))), replace(*paths))"
    )
    slow_disk = os.environ | {"PYTHONPATH": str(tmp_path)}
    flags = ["--port=0", "--prompt-cache-dir", folder, "--enable-prompt-tokens-details"]
    with starting("serve", tiny, *flags, env=slow_disk) as started:
        complete(announced_url(*started), "unused")
    assert restarted(tiny, folder) == 96


def test_a_gguf_file(wide, folder, tmp_path):
    assert run("livepath", "quantize", wide, "-o", file := tmp_path / "model.gguf").returncode == 0
    assert [restarted(model, folder) for model in (wide, file, file)] == [0, 0, 96]
