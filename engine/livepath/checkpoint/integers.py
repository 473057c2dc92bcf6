"""AWQ, GPTQ and compressed-tensors safetensors: joins each module's codes, scales and zeros into a matrix.

| Packing            | Codes                                | Zeros                                |
|--------------------|--------------------------------------|--------------------------------------|
| GPTQ               | `qweight`, words of inputs by output | `qzeros`, less one unless in gptq_v2 |
| AWQ                | `qweight`, input by words of outputs | `qzeros`                             |
| compressed-tensors | `weight_packed`, or an int8 `weight` | `weight_zero_point`, if asymmetric   |

The first two are stored transposed, with their zeros and scales by group and then by output.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from livepath.checkpoint.integer_config import IntegerConfig
from livepath.checkpoint.integer_matrix import WORD_BITS, IntegerMatrix, as_array, words_for
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_WORDS, _INDICES = (torch.int32,), (torch.int32, torch.int64)


def with_integers_joined(
    tensors: Mapping[str, StoredTensor], config: IntegerConfig
) -> dict[str, StoredTensor]:
    """Replaces each quantised module's tensors with its `weight`. Other modules are left as they are."""
    joined = dict(tensors)
    for label, codes in tensors.items():
        module, _, part = label.rpartition(".")
        if part == "qweight":
            matrix = _transposed_matrix(ModuleParts(joined, module), config)
            # AutoGPTQ saved a bias of zeros for every module that had none.
            if (bias := joined.get(f"{module}.bias")) and not as_array(bias.read()).any():
                joined[bias.label] = replace(bias, is_optional=True)
        elif (part, codes.dtype) in (("weight_packed", torch.int32), ("weight", torch.int8)):
            matrix = _compressed_matrix(ModuleParts(joined, module), part, config)
        else:
            continue
        if joined.setdefault(f"{module}.weight", stored := matrix.stored()) is not stored:
            raise ModelError(f"The checkpoint's tensors {label} and {module}.weight are duplicates.")
    return joined


@dataclass(frozen=True)
class ModuleParts:
    """Takes one module's tensors out of a checkpoint's."""

    tensors: dict[str, StoredTensor]
    module: str

    def has(self, part: str) -> bool:
        return f"{self.module}.{part}" in self.tensors

    def take(
        self, part: str, dtypes: tuple[torch.dtype, ...], *shapes: tuple[int | None, ...]
    ) -> StoredTensor:
        """The tensor must have one of the types and one of the shapes, in which None is any length."""
        if not self.has(part):
            raise ModelError(f"The checkpoint has no tensor {self.module}.{part}, which its codes need.")
        stored = self.tensors.pop(f"{self.module}.{part}")
        if stored.dtype not in dtypes:
            raise ModelError(f"Tensor {stored.label} is {stored.dtype}, but must be {dtypes[0]}.")
        for shape in shapes:
            if len(shape) == len(stored.shape) and all(
                length > 0 and wanted in (None, length)
                for wanted, length in zip(shape, stored.shape, strict=True)
            ):
                return stored
        wanted = ", ".join(str(length or "any") for length in shapes[0])
        raise ModelError(f"Tensor {stored.label} has shape {list(stored.shape)}, but must have [{wanted}].")


def _transposed_matrix(parts: ModuleParts, config: IntegerConfig) -> IntegerMatrix:
    if config.packing == "compressed-tensors":
        raise ModelError(f"Tensor {parts.module}.qweight needs the quant_method awq or gptq.")
    scales = parts.take("scales", FLOATS, (None, None))
    count, outputs = scales.shape
    zeros = parts.take("qzeros", _WORDS, *((count, words_for(outputs, bits)) for bits in config.bits))
    bits = next(bits for bits in config.bits if words_for(outputs, bits) == zeros.shape[1])
    is_awq = config.packing == "awq"
    codes = parts.take("qweight", _WORDS, (None, zeros.shape[1] if is_awq else outputs))
    inputs = codes.shape[0] if is_awq else codes.shape[0] * WORD_BITS // bits
    groups = _groups(parts, "g_idx", inputs, count, config)
    matrix = IntegerMatrix(config.packing, outputs, bits, False, groups, codes, scales, zeros)
    # GPTQModel may exempt any module from `sym`, so the zeros have the last word.
    return matrix.symmetric_if_so() if config.is_symmetric else matrix


def _compressed_matrix(parts: ModuleParts, name: str, config: IntegerConfig) -> IntegerMatrix:
    codes = parts.take(name, (torch.int32, torch.int8), (None, None))
    (outputs, inputs), bits = codes.shape, 8
    if name == "weight_packed":
        inputs = int(as_array(parts.take("weight_shape", _INDICES, (2,)).read())[0, 1])
        if not (fitting := [bits for bits in config.bits if words_for(inputs, bits) == codes.shape[1]]):
            raise ModelError(
                f"Tensor {codes.label} has {codes.shape[1]} words in a row, which is not {inputs} codes of "
                "the quantization_config's num_bits."
            )
        bits = fitting[0]
    scales = parts.take("weight_scale", FLOATS, (outputs, None), (1,), (1, 1), ())
    count, zeros = math.prod(scales.shape[1:]), None
    if (given := parts.tensors.get(f"{parts.module}.weight_zero_point")) or not config.is_symmetric:
        is_packed = given is not None and given.dtype == torch.int32
        shape = (words_for(outputs, bits), count) if is_packed else scales.shape
        zeros = parts.take("weight_zero_point", (torch.int32, torch.int8), shape)
    groups = _groups(parts, "weight_g_idx", inputs, count, config)
    matrix = IntegerMatrix(config.packing, outputs, bits, zeros is None, groups, codes, scales, zeros)
    return matrix.symmetric_if_so() if config.is_symmetric else matrix  # early versions saved zeros anyway


def _groups(
    parts: ModuleParts, name: str, inputs: int, count: int, config: IntegerConfig
) -> NDArray[np.intp]:
    """Returns the group of each column."""
    stated = [size for size in config.group_sizes if -(-inputs // size) == count]
    in_order = _groups_in_order(inputs, stated[0] if stated else -(-inputs // count))
    if parts.has(name):
        stored = parts.take(name, _INDICES, (inputs,))
        groups = as_array(stored.read())[0].astype(np.intp)
        if groups.max() != -1:  # which is compressed-tensors' mark for none
            if groups.min() < 0 or groups.max() >= count:
                raise ModelError(f"Tensor {stored.label} names a group outside the {count} that have scales.")
            return in_order if np.array_equal(groups, in_order) else groups
    if not stated and inputs % count:
        raise ModelError(f"The {inputs} inputs of {parts.module} do not divide among its {count} scales.")
    return in_order


@cache
def _groups_in_order(inputs: int, size: int) -> NDArray[np.intp]:
    return np.arange(inputs) // size
