"""The shortcuts that a launch takes. How much they save is a row of the benchmark."""

import os
import platform
import sys
from pathlib import Path

import numpy as np
import pytest

from livepath import LLM
from livepath.ops.native import memory
from tests.engine.probes import announced_url, eventually, starting, weight_bytes

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's calls")


def test_serve_leaves_out_the_libraries_of_ggufs_converter(tiny, tmp_path):
    (tmp_path / "mistral_common.py").write_text("raise SystemExit('mistral_common was imported')")
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(tmp_path))))
    with starting("serve", tiny, "--port=0", env=os.environ | {"PYTHONPATH": path}) as started:
        assert announced_url(*started)


@linux_only
def test_the_memory_of_the_weights_is_committed_early(wide, monkeypatch):
    if Path("/sys/devices/system/node/node1").exists():
        pytest.skip("it is not done with several NUMA nodes")
    committed = []
    monkeypatch.setattr(memory, "_commit", committed.append)
    loaded = sum(weight_bytes(LLM(wide, quantization="q8_0")).values())
    (region,) = eventually(lambda: committed, seconds=5)
    assert 0.9 * loaded < np.count_nonzero(region) and len(region) < 1.2 * loaded


@linux_only
def test_committing_keeps_what_was_written():
    if tuple(map(int, platform.release().split(".")[:2])) < (5, 14):
        pytest.skip("this kernel cannot commit memory ahead")
    region = memory.reserve(size := 64 << 20)
    region[: 1 << 20] = 7

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident()
    memory._commit(region)
    assert resident() - before > size // 2
    assert (region[: 1 << 20] == 7).all() and not region[1 << 20 :].any()
