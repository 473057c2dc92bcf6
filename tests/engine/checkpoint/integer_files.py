"""Writes AWQ, GPTQ and compressed-tensors checkpoints, each with a twin that has its values as floats."""

import zlib
from typing import NamedTuple

import torch

from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.families import family_folder


class Scheme(NamedTuple):
    packing: str  # awq, gptq, gptq_v2, or one of compressed-tensors' formats
    bits: int = 4
    group: int = 32  # -1 is a scale for each row
    symmetric: bool = True
    act_order: bool = False
    scale_type: torch.dtype = torch.float16

    @property
    def config(self):
        if self.packing == "awq":
            return {"quant_method": "awq", "bits": 4, "group_size": self.group, "version": "GEMM"}
        if self.packing.startswith("gptq"):
            stated = {"bits": self.bits, "group_size": self.group, "sym": self.symmetric}
            return {"quant_method": "gptq", "checkpoint_format": self.packing, **stated}
        weights = {"type": "int", "num_bits": self.bits, "symmetric": self.symmetric}
        weights |= (
            {"strategy": "group", "group_size": self.group} if self.group > 0 else {"strategy": "channel"}
        )
        groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
        return {"quant_method": "compressed-tensors", "format": self.packing, "config_groups": groups}


def words(codes, bits):
    """Each row as one long number, with its first code lowest, cut into signed words."""
    digits = (codes[..., None] >> torch.arange(bits) & 1).flatten(1)
    digits = torch.nn.functional.pad(digits, (0, -digits.shape[1] % 32))
    return (digits.unflatten(1, (-1, 32)) << torch.arange(32)).sum(2).to(torch.int32)


def quantized(matrix, scheme):
    """One module's tensors, and the floats that they stand for."""
    (outputs, inputs), bits, middle = matrix.shape, scheme.bits, 1 << scheme.bits - 1
    random = torch.Generator().manual_seed(inputs)  # so that modules with one input have one order
    groups = torch.arange(inputs) // (scheme.group if scheme.group > 0 else inputs)
    groups = groups[torch.randperm(inputs, generator=random)] if scheme.act_order else groups
    shape = outputs, int(groups.max()) + 1
    random.manual_seed(zlib.crc32(matrix.numpy().tobytes()))
    scales = (matrix.abs().max() / middle * (0.5 + torch.rand(shape, generator=random))).to(scheme.scale_type)
    zeros = (
        torch.full(shape, middle) if scheme.symmetric else torch.randint(2 * middle, shape, generator=random)
    )
    steps = scales.float()[:, groups]
    codes = (matrix / steps + zeros[:, groups]).round().clamp(0, 2 * middle - 1).long()
    if scheme.packing == "awq":
        order = torch.arange(outputs).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
        parts = {"qweight": words(codes[order].T, 4), "qzeros": words(zeros[order].T, 4), "scales": scales.T}
    elif scheme.packing.startswith("gptq"):
        stored_zeros = words(zeros.T - int(scheme.packing == "gptq"), bits)
        parts = {
            "qweight": words(codes, bits).T,
            "qzeros": stored_zeros,
            "scales": scales.T,
            "g_idx": groups.int(),
        }
    elif scheme.packing == "int-quantized":
        parts = {
            "weight": (codes - middle).to(torch.int8),
            "weight_scale": scales,
            "input_scale": torch.ones(1),
        }
        parts |= {} if scheme.symmetric else {"weight_zero_point": (zeros - middle).to(torch.int8)}
    else:
        parts = {"weight_packed": words(codes, bits), "weight_scale": scales}
        parts |= {"weight_shape": torch.tensor(matrix.shape)}
        parts |= {} if scheme.symmetric else {"weight_zero_point": words(zeros.T, bits).T}
        parts |= {"weight_g_idx": groups.int()} if scheme.act_order else {}
    return {name: part.contiguous() for name, part in parts.items()}, (codes - zeros[:, groups]) * steps


def is_projection(label, matrix):
    is_text = not any(tower in label for tower in ("visual", "vision", "audio", "multi_modal"))
    return is_text and label.endswith(".weight") and ".layers." in label and is_wide(matrix)


def is_wide(matrix):
    return matrix.ndim == 2 and all(length % 32 == 0 for length in matrix.shape)


def save_quantized(
    family, place, scheme, quantize=quantized, wanted=is_projection, edit=lambda weights: None
):
    """Returns the checkpoint and its twin."""
    floats, source = {}, family_folder(family)

    def compress(weights):
        for label in [label for label, matrix in weights.items() if wanted(label, matrix)]:
            parts, floats[label] = quantize(weights.pop(label).float(), scheme)
            weights |= {label.removesuffix("weight") + name: part for name, part in parts.items()}
        edit(weights)

    packed = copy_with_weights(source, place / "packed", compress)
    twin = copy_with_weights(source, place / "twin", lambda weights: weights.update(floats))
    return edited_copy(packed, place / "model", quantization_config=scheme.config), twin
