"""AWQ, GPTQ and compressed-tensors checkpoints through `LLM`. The oracle is a twin with the same floats."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from livepath import LLM
from livepath.errors import ModelError, SettingsError
from livepath.models.registry import open_checkpoint
from livepath.ops.capacity import weight_sizes
from livepath.ops.native import NativeOps
from tests.engine.checkpoint.family_files import prompt_logprobs
from tests.engine.checkpoint.integer_files import Scheme, is_projection, quantized, save_quantized, words
from tests.engine.checkpoints import edited_copy
from tests.engine.experts.test_logits import answers, assert_streams
from tests.engine.families import family_folder
from tests.engine.probes import median_kl, metric, open_llm, weight_bytes

AWQ, GPTQ, PACKED = Scheme("awq", symmetric=False), Scheme("gptq"), Scheme("pack-quantized")
ACT_ORDER = GPTQ._replace(act_order=True)
DOWN = "model.layers.1.mlp.down_proj"
# Each scheme, and the type that it runs in.
SCHEMES = [
    (AWQ, "Q5_0"),
    (GPTQ, "Q4_0"),
    (ACT_ORDER, "Q4_0"),
    (Scheme("gptq", group=64, symmetric=False), "Q5_0"),
    (Scheme("gptq_v2", bits=3, symmetric=False), "Q4_0"),
    (Scheme("gptq_v2", bits=8, group=-1), "Q8_0"),
    (Scheme("gptq", bits=8, symmetric=False), "float16"),
    (Scheme("gptq", group=16), "float16"),
    (PACKED._replace(scale_type=torch.bfloat16), "Q4_0"),
    (PACKED._replace(symmetric=False, act_order=True, scale_type=torch.float32), "Q5_0"),
    (Scheme("int-quantized", bits=8, group=-1, scale_type=torch.float32), "Q8_0"),
]


def assert_equals_twin(model, twin, kind):
    expected = prompt_logprobs(twin)
    assert np.abs(prompt_logprobs(model) - expected).max() < 1e-4
    assert median_kl(expected, prompt_logprobs(model, "auto")) < 2e-3
    assert kind in weight_bytes(open_llm(model))


@pytest.mark.parametrize(("scheme", "kind"), SCHEMES, ids=range(len(SCHEMES)))
def test_each_scheme_loses_nothing_and_stays_compressed(scheme, kind, tmp_path):
    assert_equals_twin(*save_quantized("qwen3", tmp_path, scheme), kind)


@pytest.mark.parametrize(
    ("family", "scheme"),
    [("phi3", ACT_ORDER), ("qwen3.5-moe-wrapped", AWQ), ("deepseek-v2", ACT_ORDER), ("mixtral", PACKED)],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_fused_projections_experts_and_wrappers(family, scheme, tmp_path):
    assert_equals_twin(*save_quantized(family, tmp_path, scheme), "Q4_0" if scheme.symmetric else "Q5_0")


@pytest.mark.parametrize("scheme", [AWQ, PACKED, ACT_ORDER], ids=["awq", "packed", "act-order"])
def test_its_experts_stream(scheme, tmp_path):
    assert_streams(save_quantized("qwen3-moe", tmp_path, scheme)[0])


def test_a_layer_may_have_an_expert_that_is_not_quantised(tmp_path):
    def wanted(label, matrix):
        return is_projection(label, matrix) and "1.mlp.experts.3." not in label and "k_proj" not in label

    model, twin = save_quantized("qwen3-moe", tmp_path, GPTQ, wanted=wanted)
    assert_equals_twin(model, twin, "Q4_0")
    assert_streams(model)


def test_a_router_of_eight_experts_has_the_stated_width(tmp_path):
    """Its zeros fill one word at two, three or four bits."""
    model, twin = save_quantized("qwen3-moe", tmp_path, GPTQ, wanted=lambda label, _: ".mlp.gate." in label)
    assert np.abs(prompt_logprobs(model) - prompt_logprobs(twin)).max() < 1e-4


def test_act_order_is_replayed_and_counted_as_four_bits(tmp_path):
    model, _ = save_quantized("qwen3", tmp_path, ACT_ORDER)
    llm = open_llm(model)
    assert np.array_equal(answers(llm), answers(open_llm(model, enforce_eager=True)))
    assert metric(llm, "livepath:graph_replays_total") > 0
    sizes = weight_sizes(NativeOps(1, "auto"), open_checkpoint(str(model), None).open_weights(None))
    assert sum(size for name, size in sizes.items() if "_proj" in name) == weight_bytes(llm).get("Q4_0")


def nvfp4(matrix, scheme):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    torch.manual_seed(0)
    codes = torch.randint(16, matrix.shape)
    scales = torch.randint(8, 400, (len(matrix), matrix.shape[1] // 16)).to(torch.float8_e4m3fn)
    divisor = 400 * 6 / matrix.abs().max().reshape(1)
    floats = torch.cat([values, -values])[codes] * scales.float().repeat_interleave(16, 1) / divisor
    parts = {"weight_packed": words(codes, 4).view(torch.uint8), "weight_scale": scales}
    return parts | {"weight_global_scale": divisor, "input_global_scale": torch.ones(1)}, floats


NVFP4 = SimpleNamespace(config={"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"})


def fits_nvfp4(label, matrix):
    return is_projection(label, matrix) and matrix.shape[1] % 64 == 0


def test_nvfp4(tmp_path):
    model, twin = save_quantized("qwen3-moe", tmp_path, NVFP4, nvfp4, fits_nvfp4)
    assert_equals_twin(model, twin, "NVFP4")
    assert_streams(model)


def test_an_early_autogptq_folder_has_its_own_config_and_biases_of_zero(tmp_path):
    def with_bias(matrix, scheme):
        parts, floats = quantized(matrix, scheme)
        del parts["g_idx"]
        return parts | {"bias": torch.zeros(len(matrix))}, floats

    _, twin = save_quantized("phi3", tmp_path, GPTQ, with_bias)
    (tmp_path / "packed/quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32}))
    assert np.array_equal(
        prompt_logprobs(tmp_path / "packed", quantization="gptq_marlin"), prompt_logprobs(twin)
    )
    with pytest.raises(SettingsError, match="--quantization awq needs a checkpoint that is stored that way"):
        LLM(tmp_path / "packed", quantization="awq")


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (AWQ.config | {"version": "gemv"}, "version is 'gemv'"),
        (GPTQ.config | {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        (GPTQ.config | {"bits": "four"}, "bits is 'four'"),
        (PACKED.config | {"format": "marlin-24"}, "format is 'marlin-24'"),
        (PACKED.config | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config"),
        (PACKED.config | {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        ({"quant_method": "bitsandbytes"}, "quant_method is 'bitsandbytes'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_supported_is_named(config, complaint, tmp_path):
    with pytest.raises(ModelError, match=complaint):
        LLM(edited_copy(family_folder("qwen3"), tmp_path / "model", quantization_config=config))


@pytest.mark.parametrize(
    ("scheme", "part", "change", "complaint"),
    [
        (GPTQ, "qzeros", None, "no tensor .*down_proj.qzeros"),
        (GPTQ, "qweight", None, "no tensor .*down_proj.weight"),
        (GPTQ, "qweight", torch.Tensor.float, "qweight is torch.float32, but must be torch.int32"),
        (GPTQ, "g_idx", lambda groups: groups + 1, "g_idx names a group outside the 3"),
        (GPTQ, "bias", lambda _: torch.ones(64), "down_proj.bias has no place"),
        (
            AWQ,
            "scales",
            lambda scales: scales[:2].clone(),
            r"qzeros has shape \[3, 8\], but must have \[2, 8\]",
        ),
        (AWQ, "scales", lambda scales: scales * torch.nan, "scales has a scale that is not finite"),
        (PACKED, "weight_shape", lambda shape: shape * 2, "which is not 192 codes"),
        (PACKED._replace(symmetric=False), "weight_zero_point", None, "no tensor .*weight_zero_point"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_damaged_module_is_named(scheme, part, change, complaint, tmp_path):
    def edit(weights):
        old = weights.pop(f"{DOWN}.{part}", None)
        weights |= {f"{DOWN}.{part}": change(old)} if change else {}

    with pytest.raises(ModelError, match=complaint):
        LLM(save_quantized("qwen3", tmp_path, scheme, edit=edit)[0], threads=1)
