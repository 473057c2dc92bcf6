import json
import os
import re
import resource
import subprocess
from functools import partial

import psutil
import pytest

from livepath import LLM, SamplingParams, machine
from livepath.errors import RequestError, SettingsError
from tests.engine.checkpoints import edited_copy, random_prompt
from tests.engine.probes import run
from tests.engine.runtime.test_batch_invariance import BLOCK_BYTES

ONE_TOKEN = SamplingParams(max_tokens=1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_pages_are_committed_on_first_use(tiny, dtype):
    before = psutil.Process().memory_info()
    llm = LLM(tiny, kv_cache_memory_bytes=2 << 30, dtype=dtype)
    llm.generate([random_prompt(500)], ONE_TOKEN)
    after = psutil.Process().memory_info()
    assert after.vms - before.vms > 1 << 30
    assert after.rss - before.rss < 200 << 20


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(membership, files):
        for name, text in {"self": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
        monkeypatch.setattr(machine, "_MOUNT", tmp_path)

    return enter


LIMIT = str(16 * 4 * 5 * BLOCK_BYTES + 1000)
V2 = {"pod/memory.max": LIMIT, "pod/memory.stat": "anon 1000\nfile 99999\n", "pod/app/memory.max": "max\n"}
V1 = {"memory/memory.limit_in_bytes": LIMIT, "memory/memory.stat": "total_rss 1000\n"}


@pytest.mark.parametrize(("membership", "files"), [("0::/pod/app\n", V2), ("4:memory:/pod\n3:cpu:/\n", V1)])
def test_an_unset_context_shrinks_to_a_quarter_of_memory_and_says_so(
    tiny, container, caplog, membership, files
):
    container(membership, files)
    llm = LLM(tiny, memory_share=1 / 16)  # the whole limit leaves room for the weights
    assert "max-model-len shrinks from 1024 to 80" in caplog.text
    (result,) = llm.generate([random_prompt(70)], SamplingParams(max_tokens=None, ignore_eos=True))
    assert (len(result.outputs[0].token_ids), result.outputs[0].finish_reason) == (10, "length")
    with pytest.raises(RequestError, match="maximum context length is 80 tokens"):
        llm.generate([random_prompt(80)])


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}),
        (
            "1:cpu,cpuacct:/\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "5000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_threads_follow_a_cpu_quota(container, membership, files):
    container(membership, files)
    assert machine.usable_cores() == 1


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"max_model_len": 1025}, "model's own limit of 1024"),
        ({"max_model_len": 100, "kv_cache_memory_bytes": 5 * BLOCK_BYTES}, "holds 80 tokens, fewer than"),
        ({"kv_cache_memory_bytes": 10}, f"at least {BLOCK_BYTES}"),
    ],
)
def test_a_context_that_cannot_be_had_is_refused(tiny, settings, complaint):
    with pytest.raises(SettingsError, match=complaint):
        LLM(tiny, **settings)


def test_weights_over_a_containers_limit_are_refused_before_they_are_read(wide, container, monkeypatch):
    container("0::/\n", {"memory.max": str(2 << 20), "memory.stat": f"anon {1 << 20}\n"})
    with monkeypatch.context() as patch:
        patch.delattr("livepath.checkpoint.weights.Weights.matrix")
        with pytest.raises(SettingsError, match=r"takes 2MiB, and the container's limit of 2MiB leaves 1MiB"):
            LLM(wide)
    LLM(wide, quantization="q4_0")


def test_experts_count_only_if_they_cannot_be_streamed(moe, container):
    container("0::/\n", {"memory.max": str(5 << 20)})
    LLM(moe)
    with pytest.raises(SettingsError, match=r"does not fit.*--expert-cache"):
        LLM(moe, expert_cache=0)


@pytest.fixture
def huge(tiny, tmp_path):
    """A model whose embedding of 13 GiB is a hole in its file."""
    rows, folder = 100_000_000, edited_copy(tiny, tmp_path, vocab_size=100_000_000)
    size = rows * 72 * 2
    entry = {"dtype": "BF16", "shape": [rows, 72], "data_offsets": [0, size]}
    header = json.dumps({"model.embed_tokens.weight": entry}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(folder / "model.safetensors", 8 + len(header) + size)
    return folder


def test_the_server_refuses_weights_over_a_ulimit(huge):
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    done = run("serve", huge, "--port=0", "--threads=1", preexec_fn=limit)
    assert done.returncode == 1
    assert re.search(
        r"does not fit: loading it takes [\d.]+GiB, and the ulimit -d of 4GiB leaves", done.stderr
    )


def test_the_server_refuses_more_replicas_than_fit(tiny):
    done = run("serve", tiny, "--port=0", "--replicas=1024")
    assert done.returncode == 1
    assert re.search(r"--replicas \d+ do not fit: each takes [\d.]+MiB.* At most \d+ fit", done.stderr)


def test_the_least_recently_used_prefix_is_evicted_first(tiny):
    llm = LLM(tiny, kv_cache_memory_bytes=5 * BLOCK_BYTES)
    hits = [
        llm.generate([random_prompt(33, seed)], ONE_TOKEN)[0].num_cached_tokens for seed in (1, 2, 1, 3, 1, 2)
    ]
    assert hits == [0, 0, 32, 0, 32, 0]


def test_a_block_is_reused_only_after_the_same_prefix(tiny):
    llm, shared = LLM(tiny), random_prompt(17, 9)
    llm.generate([random_prompt(16, 1) + shared, random_prompt(17, 2)], ONE_TOKEN)
    assert llm.generate([random_prompt(16, 2) + shared], ONE_TOKEN)[0].num_cached_tokens == 16


def test_a_process_with_several_large_caches_can_still_fork(tiny):
    half = psutil.virtual_memory().total // 2
    engines = [LLM(tiny, kv_cache_memory_bytes=half, threads=1) for _ in range(4)]
    assert subprocess.run(["true"], preexec_fn=os.getpid).returncode == 0  # That argument forces a fork.
    assert all(each.generate("a", ONE_TOKEN) for each in engines)
