"""float16 weights keep every bit on the native kernels."""

import numpy as np
import pytest
import torch

from livepath.ops.native import NativeOps
from tests.engine.checkpoints import MOE, WIDE, copy_with_weights, save_llama
from tests.engine.gguf_files import save_gguf
from tests.engine.probes import open_llm, scored, weight_bytes


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("half"), dtype=torch.float16)


@pytest.mark.parametrize("rows", [1, 2, 7, 13])
def test_products_and_embeddings_are_exact(instruction_set, rows):
    ops, generator = NativeOps(2, instruction_set), torch.Generator().manual_seed(rows)
    weight = torch.randn(45, 77, generator=generator).half()
    weight[0, :3] = torch.tensor([6e-8, -65504, 1 + 2**-10])
    matrix, picked = ops.linear([weight]), [0, *range(76, 77 - rows, -1)]
    assert torch.equal(matrix(ops.activations(torch.eye(77)[picked])), weight.float().T[picked])
    assert torch.equal(matrix.embed(ops.indices(range(45))), weight.float())
    x = torch.randn(rows, 77, generator=generator)
    assert torch.allclose(matrix(ops.activations(x))[:, 1:], x @ weight.float().T[:, 1:], atol=1e-4)


def test_a_folder_and_a_gguf_file_stay_float16_unless_asked(half, tmp_path):
    exact, kept, rounded = scored(half, dtype="float32"), open_llm(half), open_llm(half, dtype="bfloat16")
    assert (list(weight_bytes(kept)), list(weight_bytes(rounded))) == (["float16"], ["bfloat16"])
    # The rounding of the KV cache is left.
    assert np.abs(scored(kept) - exact).mean() < 0.7 * np.abs(scored(rounded) - exact).mean()
    save_gguf(half, tmp_path / "a.gguf", lambda name: "F16")
    assert np.array_equal(scored(tmp_path / "a.gguf"), scored(kept))


def test_the_values_decide_the_format(tiny, half, tmp_path):
    for source, dtype in ((tiny, torch.float16), (half, torch.float32)):
        widened = copy_with_weights(
            source,
            tmp_path / source.name,
            lambda weights, dtype=dtype: weights.update(
                {name: each.to(dtype) for name, each in weights.items()}
            ),
        )
        assert weight_bytes(open_llm(widened)) == weight_bytes(open_llm(source))


@pytest.mark.parametrize(("scale", "kept_as"), [(1, "float16"), (1e5, "bfloat16"), (1e-7, "bfloat16")])
def test_float32_is_rounded_to_the_closer_format(scale, kept_as):
    ops = NativeOps(1, "auto")
    ops.linear([torch.linspace(-scale, scale, 999).view(27, 37)])
    assert list(ops.weight_bytes) == [kept_as]


def test_streamed_experts_equal_resident_ones(tmp_path):
    folder = save_llama(tmp_path, dtype=torch.float16, **WIDE, **MOE)
    streamed = open_llm(folder, expert_cache="3MiB")
    assert np.array_equal(scored(streamed), scored(folder))
    assert list(weight_bytes(streamed)) == ["float16"]
