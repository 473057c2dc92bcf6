"""The cache on disk gives back what was put in it here, or nothing."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from livepath_audit.analysis import store
from livepath_audit.analysis.store import Cache


@pytest.fixture
def cache(tmp_path):
    filled = Cache(tmp_path / "cache")
    filled.put("a", b"first")
    filled.put("b", b"second")
    return filled


def test_a_later_run_reads_an_entry(cache, tmp_path):
    assert Cache(tmp_path / "cache").get("a") == b"first"


def test_any_damage_to_an_entry_is_a_miss(cache):
    file = cache.folder / "a"
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    cut = [whole[:at] for at in range(len(whole))]
    for damaged in (*flipped, *cut, whole + b"!", (cache.folder / "b").read_bytes()):
        file.write_bytes(damaged)
        assert cache.get("a") is None


def test_a_cache_that_came_from_elsewhere_is_not_believed(cache, tmp_path):
    shutil.copytree(tmp_path / "cache", tmp_path / "cloned")
    cloned = Cache(tmp_path / "cloned")
    assert cloned.get("a") is None
    cloned.put("a", b"ours")
    assert Cache(tmp_path / "cloned").get("a") == b"ours"


def test_another_version_reads_nothing(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_version", lambda: "0" * 16)
    assert Cache(tmp_path / "cache").get("a") is None


def test_a_killed_run_leaves_the_old_entry_and_is_cleaned_up(cache, tmp_path):
    killed = (
        "import os, pathlib, sys; from livepath_audit.analysis.store import Cache;"
        "os.replace = lambda *_: os._exit(9); Cache(pathlib.Path(sys.argv[1])).put('a', b'later')"
    )
    assert subprocess.run([sys.executable, "-c", killed, tmp_path / "cache"]).returncode == 9
    (left,) = (cache.folder / "tmp").glob("unfinished-*")
    os.utime(left, (0, 0))
    assert Cache(tmp_path / "cache").get("a") == b"first"
    assert not left.exists()


def test_entries_that_were_unused_for_a_month_are_removed(cache, tmp_path):
    for name in ("a", "tmp/swept"):
        os.utime(cache.folder / name, (0, 0))
    later = Cache(tmp_path / "cache")
    assert (later.get("a"), later.get("b")) == (None, b"second")


def test_concurrent_runs_never_read_a_mixture(cache, tmp_path):
    versions = [bytes([number]) * 100_000 for number in range(4)]

    def run(data):
        own, seen = Cache(tmp_path / "cache"), set()
        for _ in range(20):
            own.put("shared", data)
            seen.add(own.get("shared"))
        return seen

    with ThreadPoolExecutor(len(versions)) as pool:
        assert set().union(*pool.map(run, versions)) <= set(versions)
