"""Tensor parallelism on a tiny model of every family."""

import gc

import numpy as np
import pytest
import torch

from tests.engine.checkpoint.family_files import GGUF_FAMILIES, OTHER_LAYOUTS, assert_is_family, float32_file
from tests.engine.checkpoint.integer_files import save_quantized
from tests.engine.checkpoint.test_fp8 import saved
from tests.engine.checkpoint.test_integers import ACT_ORDER, AWQ, PACKED
from tests.engine.families import FAMILIES, family_folder
from tests.engine.gguf_files import written
from tests.engine.parallel.probes import FLOAT32_BOUND, prompt_and_answer
from tests.engine.probes import every_logprob, logprobs, median_kl, metric, open_llm

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def end_workers():
    yield
    gc.collect()


def attending(names):
    return [name for name in names if not name.startswith(("qwen3.5", "qwen3-next", "lfm2"))]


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


def test_ranks_that_share_a_kv_head_read_fp8_across_its_blocks(tmp_path):
    model, twin = saved("qwen3-moe-mixed", tmp_path)
    actual = prompt_and_answer(open_llm(model, dtype="float32", tensor_parallel_size=4))
    assert np.abs(actual - prompt_and_answer(open_llm(twin, dtype="float32"))).max() < FLOAT32_BOUND


@pytest.mark.parametrize("scheme", [AWQ, ACT_ORDER, PACKED._replace(group=-1, scale_type=torch.float32)])
def test_ranks_read_their_parts_of_integer_checkpoints(scheme, tmp_path):
    model, twin = save_quantized("qwen3-moe-mixed", tmp_path, scheme)
    expected = prompt_and_answer(open_llm(twin, dtype="float32"))
    actual = prompt_and_answer(open_llm(model, dtype="float32", tensor_parallel_size=2))
    assert np.abs(actual - expected).max() < FLOAT32_BOUND
    one, two = (prompt_and_answer(open_llm(model, tensor_parallel_size=size)) for size in (1, 2))
    assert median_kl(one, two) < 1e-3


def test_the_cuda_back_end_replays_between_collectives():
    """Under Triton's interpreter, and so with gloo."""
    model, small = family_folder("qwen3-moe"), {"dtype": "float32", "max_model_len": 64, "max_num_seqs": 4}
    one, two = open_llm(model, **small), open_llm(model, device="triton-cpu", tensor_parallel_size=2, **small)
    expected, actual = (logprobs(llm.generate([[5, 200]], every_logprob(4))[0]) for llm in (one, two))
    assert np.abs(actual - expected).max() < FLOAT32_BOUND
    assert metric(two, "livepath:graph_replays_total") > 0


def test_three_ranks_share_four_latent_heads():
    assert_is_family(family_folder("deepseek-v2"), "deepseek-v2", tensor_parallel_size=3)


def test_gated_attention_without_recurrent_layers():
    model = family_folder("qwen3.5-moe", num_hidden_layers=2, layer_types=["full_attention"] * 2)
    one, two = (
        prompt_and_answer(open_llm(model, dtype="float32", tensor_parallel_size=size)) for size in (1, 2)
    )
    assert np.abs(one - two).max() < FLOAT32_BOUND
