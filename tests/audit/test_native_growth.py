"""Linking C++ and Rust takes linear work. Work is counted in executed lines, so load cannot affect it."""

import shutil
import threading
from itertools import count

import pytest

from benchmarks.audit_native.growth import SHAPES


def work(repo, files):
    shutil.rmtree(repo.root / "src", ignore_errors=True)
    repo.write(files)
    lines = count()

    def trace(frame, event, argument):
        next(lines)
        return trace

    threading.settrace(trace)
    try:
        verdicts = repo.verdicts("--no-cache")
    finally:
        threading.settrace(None)
    return next(lines), verdicts


@pytest.mark.parametrize("shape", SHAPES)
def test_each_further_function_costs_the_same(repo, shape):
    repo.write(SHAPES[shape](2)).report("--no-cache")  # Imports are not the work.
    (small, _), (medium, _), (large, verdicts) = (work(repo, SHAPES[shape](n)) for n in (20, 40, 120))
    assert 1000 < (large - medium) / 80 < 1.05 * (medium - small) / 20
    reached = {name.rpartition("::")[2] for name, verdict in verdicts.items() if verdict == "production"}
    assert reached >= {f"f{i}" for i in range(120)}
