"""gpt-oss as it is published, with its experts in MXFP4."""

import numpy as np
import pytest
import torch

from livepath.errors import ModelError
from tests.engine.checkpoint.family_files import as_logprobs, prompt_logprobs
from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.experts.test_logits import assert_streams
from tests.engine.families import PROMPT, family_folder, reference_logits
from tests.engine.gguf_files import written
from tests.engine.probes import median_kl, open_llm, weight_bytes


def save_mxfp4(source, place, edit=lambda weights: None):
    """A copy with random MXFP4 experts, and its twin with the floats that transformers decodes them to."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    floats = {}

    def pack(weights):
        torch.manual_seed(0)
        for label in [each for each in weights if each.endswith("_proj")]:
            experts, inputs, outputs = weights.pop(label).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(119, 124, blocks.shape[:-1], dtype=torch.uint8)
            weights |= {f"{label}_blocks": blocks, f"{label}_scales": scales}
            floats[label] = convert_moe_packed_tensors(blocks, scales).contiguous()
        edit(weights)

    packed = copy_with_weights(source, place / "packed", pack)
    twin = copy_with_weights(source, place / "twin", lambda weights: weights.update(floats))
    return edited_copy(packed, place / "model", quantization_config={"quant_method": "mxfp4"}), twin


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, twin = save_mxfp4(family_folder("gpt-oss"), tmp_path_factory.mktemp("mxfp4"))
    return model, as_logprobs(reference_logits(twin, PROMPT))


def test_it_equals_transformers_and_stays_in_four_bits(saved, tmp_path):
    model, expected = saved
    for each in (model, written(model, tmp_path / "a.gguf", "bf16")):
        assert np.abs(prompt_logprobs(each) - expected).max() < 2e-4
        assert median_kl(expected, prompt_logprobs(each, "auto")) < 1e-3
        assert "MXFP4" in weight_bytes(open_llm(each))


def test_its_experts_stream(saved):
    assert_streams(saved[0])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda scales: scales[..., :1].contiguous(), "16 bytes for each scale"),
        (torch.Tensor.float, "unsigned bytes"),
    ],
)
def test_scales_that_do_not_fit(change, complaint, tmp_path):
    label = "model.layers.1.mlp.experts.down_proj_scales"
    model, _ = save_mxfp4(
        family_folder("gpt-oss"), tmp_path, lambda weights: weights.update({label: change(weights[label])})
    )
    with pytest.raises(ModelError, match=complaint):
        open_llm(model)
