"""`pytest` on this file: every family and format. Each case starts processes, so the suite has only a few."""

import numpy as np
import pytest

from tests.engine.checkpoint.family_files import GGUF_FAMILIES, OTHER_LAYOUTS, assert_is_family, float32_file
from tests.engine.families import FAMILIES, family_folder
from tests.engine.gguf_files import written
from tests.engine.parallel.probes import prompt_and_answer
from tests.engine.probes import median_kl, open_llm


def attending(names):
    return [name for name in names if not name.startswith("qwen3.5")]


@pytest.mark.parametrize("name", attending(FAMILIES))
def test_safetensors_equal_transformers(name):
    assert_is_family(family_folder(name), name, tensor_parallel_size=2)


@pytest.mark.parametrize("name", attending(GGUF_FAMILIES))
def test_quantised_gguf_agrees_with_one_rank(name, tmp_path):
    file = written(family_folder(name), tmp_path / "model.gguf", "q8_0")
    one, two = (prompt_and_answer(open_llm(file, tensor_parallel_size=size)) for size in (1, 2))
    assert median_kl(one, two) < 1e-4


@pytest.mark.parametrize(("name", "edit"), [each for each in OTHER_LAYOUTS if attending(each[:1])])
def test_fused_gguf_tensors_equal_transformers(name, edit, tmp_path):
    assert_is_family(float32_file(family_folder(name), tmp_path, edit), name, tensor_parallel_size=2)


def test_three_ranks_share_four_latent_heads():
    assert_is_family(family_folder("deepseek-v2"), "deepseek-v2", tensor_parallel_size=3)


def test_gated_attention_without_recurrent_layers():
    model = family_folder("qwen3.5-moe", num_hidden_layers=2, layer_types=["full_attention"] * 2)
    one, two = (
        prompt_and_answer(open_llm(model, dtype="float32", tensor_parallel_size=size)) for size in (1, 2)
    )
    assert np.abs(one - two).max() < 2e-4
