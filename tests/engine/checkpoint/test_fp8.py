"""FP8 checkpoints through `LLM`. The oracle is the same weights, expanded here one block at a time."""

from itertools import product

import numpy as np
import pytest
import torch

from livepath import LLM
from livepath.errors import ModelError
from tests.engine.checkpoint.family_files import prompt_logprobs
from tests.engine.checkpoint.test_layouts import stack_experts
from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.families import family_folder
from tests.engine.gguf_files import written

# No width is a multiple of these, so every matrix has smaller blocks at its edges.
BLOCK = [20, 28]
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": BLOCK}
DOWN = "model.layers.1.mlp.down_proj.weight"


def saved(name, place, block=BLOCK, config=FP8, suffix="_scale_inv", edit=lambda weights: None):
    """An FP8 checkpoint, and a float32 one that holds the same values."""
    exact = {}

    def compress(weights):
        for label in [
            each for each in weights if "proj" in each and weights[each].ndim == 2 and "visual" not in each
        ]:
            matrix = exact[label] = weights[label].float()
            starts = [range(0, size, step) for size, step in zip(matrix.shape, block, strict=True)]
            codes, scales = torch.empty_like(matrix), torch.empty(*map(len, starts))
            for (i, top), (j, left) in product(*map(enumerate, starts)):
                part = slice(top, top + block[0]), slice(left, left + block[1])
                scales[i, j] = matrix[part].abs().max() / 448 * (1 + (i + 2 * j) % 3)
                codes[part] = (matrix[part] / scales[i, j]).to(torch.float8_e4m3fn).float()
                matrix[part] = codes[part] * scales[i, j]
            weights.update(
                {
                    label: codes.to(torch.float8_e4m3fn),
                    label + suffix: scales.squeeze((0, 1)) if scales.numel() == 1 else scales,
                }
            )
        edit(weights)

    folder = copy_with_weights(family_folder(name), place / "plain", compress)
    twin = copy_with_weights(family_folder(name), place / "twin", lambda weights: weights.update(exact))
    return edited_copy(folder, place / "fp8", quantization_config=config), twin


@pytest.mark.parametrize("name", ["qwen3.5-moe-wrapped", "deepseek-v2"])
@pytest.mark.parametrize(
    "settings", [{}, {"dtype": "bfloat16"}, {"dtype": "bfloat16", "quantization": "q8_0"}], ids=str
)
def test_blocks_expand_exactly(name, settings, tmp_path):
    folder, twin = saved(name, tmp_path)
    assert np.array_equal(prompt_logprobs(folder, **settings), prompt_logprobs(twin, **settings))


def test_stacked_experts_have_stacked_scales(tmp_path):
    def stack(weights):
        scales = {
            label: weights.pop(label) for label in list(weights) if ".experts." in label and "scale" in label
        }
        stack_experts(weights)
        stack_experts(scales, "_scale_inv")
        weights.update(scales)

    folder, twin = saved("qwen3-moe", tmp_path, [16, 28], FP8 | {"weight_block_size": [16, 28]}, edit=stack)
    assert np.array_equal(prompt_logprobs(folder), prompt_logprobs(twin))


def _compressed(**weights):
    groups = {"group_0": {"weights": {"type": "float", "num_bits": 8} | weights}}
    return {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": groups}


@pytest.mark.parametrize(
    ("block", "config"),
    [
        (BLOCK, _compressed(strategy="block", block_structure=BLOCK)),
        ([1, 999], _compressed(strategy="channel")),
        ([999, 999], {"quant_method": "fp8", "activation_scheme": "static"}),
    ],
)
def test_scales_of_other_tools(block, config, tmp_path):
    unused = {"model.layers.1.mlp.down_proj.input_scale": torch.tensor(0.5)}
    folder, twin = saved("qwen3", tmp_path, block, config, "_scale", lambda weights: weights.update(unused))
    assert np.array_equal(prompt_logprobs(folder), prompt_logprobs(twin))


def test_it_converts_to_gguf(tmp_path):
    files = [written(each, each / "a.gguf", "q8_0") for each in saved("qwen3.5-moe", tmp_path)]
    assert np.array_equal(*map(prompt_logprobs, files))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"edit": lambda weights: weights.pop(f"{DOWN}_scale_inv")}, f"needs the tensor {DOWN}_scale_inv"),
        ({"edit": lambda weights: weights.pop(DOWN)}, f"no tensor {DOWN},"),
        ({"edit": lambda weights: weights.update({DOWN: weights[DOWN].float()})}, "is not 8-bit floats"),
        ({"config": None}, "quantization_config whose quant_method is fp8"),
        (
            {"config": FP8 | {"weight_block_size": [32, 32]}},
            r"_scale_inv has shape .* blocks of 32 by 32 imply",
        ),
        ({"config": FP8 | {"weight_block_size": [0, 1]}}, "two positive integers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scales_that_do_not_fit_are_named(options, complaint, tmp_path):
    with pytest.raises(ModelError, match=complaint):
        LLM(saved("qwen3", tmp_path, **options)[0])
