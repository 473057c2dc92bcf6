"""Our reading of quantised safetensors, against the libraries that write them."""

import runpy
import subprocess
import sys
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from livepath.checkpoint import as_floats
from livepath.models.registry import open_checkpoint
from tests.engine.checkpoint.family_files import as_logprobs, prompt_logprobs
from tests.engine.checkpoint.integer_files import Scheme, save_quantized
from tests.engine.checkpoint.test_integers import AWQ, DOWN, NVFP4, fits_nvfp4, nvfp4
from tests.engine.checkpoints import edited_copy
from tests.engine.families import PROMPT
from tests.engine.peers.install import CACHE

pytestmark = pytest.mark.slow

PACKAGES = ("compressed-tensors==0.21.0", "auto-round==0.16.1", "autoawq==0.2.9", "loguru==0.7.3")


@pytest.fixture
def libraries(monkeypatch):
    """They go in the user's cache, without the gigabytes that they depend on."""
    folder = CACHE / "quantizers-1"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as scratch:
            install = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps", "--no-compile"]
            subprocess.run([*install, "--target", f"{scratch}/new", *PACKAGES], check=True)
            (CACHE / scratch / "new").rename(folder)
    monkeypatch.syspath_prepend(folder)
    return folder


def one_module(model):
    """Its tensors as they are stored, and its weight as we read it."""
    tensors = load_file(model / "model.safetensors")
    parts = {label.removeprefix(f"{DOWN}."): each for label, each in tensors.items() if DOWN in label}
    ours = open_checkpoint(str(model), None).stored_tensors()[f"{DOWN}.weight"]
    return parts, as_floats(ours.read(), torch.float32)


def test_awq_equals_autoawq(libraries, tmp_path):
    parts, ours = one_module(save_quantized("qwen3", tmp_path, AWQ)[0])
    dequantize = runpy.run_path(str(libraries / "awq/utils/packing_utils.py"))["dequantize_gemm"]
    assert torch.equal(ours, dequantize(parts["qweight"], parts["qzeros"], parts["scales"].float(), 4, 32).T)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("scheme", [Scheme("gptq"), Scheme("gptq_v2", symmetric=False)], ids=["v1", "v2"])
def test_gptq_equals_auto_round(libraries, scheme, bits, tmp_path, monkeypatch):
    # Its layers need only these, and importing the whole package would need its calibration data sets.
    packing = SimpleNamespace(**runpy.run_path(str(libraries / "auto_round/utils/bit_packing.py")))
    monkeypatch.setitem(sys.modules, "auto_round.utils", SimpleNamespace(get_packing_device=None))
    monkeypatch.setitem(sys.modules, "auto_round.utils.bit_packing", packing)
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    parts, ours = one_module(save_quantized("qwen3", tmp_path, scheme._replace(bits=bits))[0])
    kind = (qlinear_torch_zp if scheme.packing == "gptq" else qlinear_torch).QuantLinear
    module = kind(bits, 32, ours.shape[1], len(ours), False).float()
    module.load_state_dict(parts, strict=False)
    assert torch.allclose(ours, module(torch.eye(ours.shape[1])).T, rtol=0, atol=1e-7)


def loaded_by_transformers(model):
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        return as_logprobs(loaded(torch.tensor([PROMPT])).logits[0])


@pytest.mark.parametrize(
    "scheme",
    [
        Scheme("pack-quantized"),
        Scheme("pack-quantized", symmetric=False),
        Scheme("pack-quantized", bits=8, group=-1),
        Scheme("pack-quantized", bits=3, symmetric=False),
        Scheme("int-quantized", bits=8, group=-1),
    ],
)
def test_compressed_tensors_equal_transformers(libraries, scheme, tmp_path):
    model, _ = save_quantized("qwen3", tmp_path, scheme._replace(scale_type=torch.float32))
    config = scheme.config | {"ignore": ["lm_head"], "quantization_status": "compressed"}
    config["config_groups"]["group_0"]["format"] = scheme.packing
    model = edited_copy(model, tmp_path / "whole", quantization_config=config)
    assert np.abs(prompt_logprobs(model) - loaded_by_transformers(model)).max() < 1e-4


def test_nvfp4_equals_compressed_tensors(libraries, tmp_path):
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

    model, _ = save_quantized("qwen2", tmp_path, NVFP4, nvfp4, fits_nvfp4)
    name, tensors = "model.layers.0.mlp.up_proj.weight", load_file(model / "model.safetensors")
    ours = as_floats(open_checkpoint(str(model), None).stored_tensors()[name].read(), torch.float32)
    values = unpack_fp4_from_uint8(tensors[f"{name}_packed"], *ours.shape).float()
    scales = tensors[f"{name}_scale"].float() / tensors[f"{name}_global_scale"]
    assert torch.allclose(ours, values * scales.repeat_interleave(16, 1), rtol=1e-6, atol=0)
