"""Each family's GGUF file in Livepath and in llama.cpp."""

import subprocess

import numpy as np
import pytest

from tests.engine.checkpoint.family_files import (
    GGUF_FAMILIES,
    OTHER_LAYOUTS,
    as_logprobs,
    float32_file,
    prompt_logprobs,
    with_draft,
)
from tests.engine.families import FAMILIES, PROMPT, family_folder
from tests.engine.gguf_files import written
from tests.engine.peers.install import llama_cpp_folder
from tests.engine.probes import median_kl

pytestmark = [pytest.mark.slow, pytest.mark.llama_cpp]

# llama.cpp's GELU is a table of float16.
BOUNDS = dict.fromkeys(("gemma3", "gemma4", "gemma4-moe-wrapped"), 0.005)


def comparable(name):
    """llama.cpp rounds the ends of YaRN's ramp whatever a file says, so gpt-oss is told to as well."""
    rope = FAMILIES[name][1].get("rope_parameters", {})
    return family_folder(name, **{"rope_parameters": rope | {"truncate": True}} if "truncate" in rope else {})


def llama_cpp(file):
    """A prompt of 60 tokens, and then 40 steps."""
    command = [llama_cpp_folder() / "bin/llama-logits", file, "60", *map(str, PROMPT)]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return as_logprobs(np.frombuffer(done.stdout, np.float32).reshape(len(PROMPT), -1))


def assert_agree(file, bound=1e-4):
    assert np.abs(prompt_logprobs(file) - llama_cpp(file)).max() < bound


@pytest.mark.parametrize("name", GGUF_FAMILIES)
def test_float32(name, tmp_path):
    assert_agree(float32_file(comparable(name), tmp_path), BOUNDS.get(name, 1e-4))


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
@pytest.mark.parametrize("name", GGUF_FAMILIES)
def test_quantised_on_the_native_kernels(name, kind, tmp_path):
    """Each engine rounds activations in its own way. Another model's weights give about 1."""
    file = written(comparable(name), tmp_path / "a.gguf", kind)
    assert median_kl(llama_cpp(file), prompt_logprobs(file, dtype="auto")) < 0.005


@pytest.mark.parametrize(("name", "edit"), OTHER_LAYOUTS)
def test_other_layouts(name, edit, tmp_path):
    assert_agree(float32_file(family_folder(name), tmp_path, edit), BOUNDS.get(name, 1e-4))


def test_yarn(tmp_path):
    assert_agree(float32_file(family_folder("qwen3-yarn", attention_bias=False), tmp_path))


def test_a_file_with_a_draft(tmp_path):
    assert_agree(float32_file(with_draft("qwen3.5-moe", tmp_path / "model"), tmp_path))
