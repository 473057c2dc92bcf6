"""The kernels in builds other than the installed one. The Makefile has the rule for each build."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]


def output_of(*command, env=None):
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.neon
@pytest.mark.parametrize("name", ["neon", "neon_i8mm"])
def test_neon_kernels_agree_with_the_portable_ones(name):
    program = "build/arm/compare_with_portable"
    output_of("make", "--jobs", "2", program)
    output_of("qemu-aarch64", "-cpu", "max", program, name)


@pytest.mark.sanitizers
def test_kernels_and_damaged_gguf_files_are_clean_under_sanitizers():
    output_of("make", "build/sanitized/.built")
    libraries = (
        output_of("c++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")
    )
    env = os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    tests = ["tests/engine/ops", "tests/engine/checkpoint/test_gguf_damage.py"]
    output_of(
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "tests.engine.native.sanitized",
        "--capture=sys",
        *tests,
        env=env,
    )
