"""Converts the tensor names and arrangements of safetensors files to the ones that models load."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.ranges import FileRange
from livepath.checkpoint.sharding import joined
from livepath.checkpoint.weights import StoredTensor
from livepath.checkpoint.wrappers import text_name
from livepath.errors import ModelError

_GATE_AND_UP = ("mlp.experts.gate_proj.weight", "mlp.experts.up_proj.weight")
# Other names for a layer's tensors. Two names mean that each expert's rows are two halves.
_RENAMED = {
    "block_sparse_moe.router.layer.weight": ("mlp.router.weight",),
    "block_sparse_moe.router.weight": ("mlp.router.weight",),
    "block_sparse_moe.input_linear.weight": _GATE_AND_UP,
    "block_sparse_moe.experts.gate_up_proj": _GATE_AND_UP,
    "block_sparse_moe.output_linear.weight": ("mlp.experts.down_proj.weight",),
    "block_sparse_moe.experts.down_proj": ("mlp.experts.down_proj.weight",),
    "mlp.gate.weight": ("mlp.router.weight",),
    "mlp.gate.e_score_correction_bias": ("mlp.router.e_score_correction_bias",),
    "mlp.experts.gate_up_proj": _GATE_AND_UP,
    "mlp.experts.gate_up_proj.weight": _GATE_AND_UP,
    "mlp.experts.down_proj": ("mlp.experts.down_proj.weight",),
    "self_attn.rotary_emb.inv_freq": (),
}
_IN_LAYER = re.compile(r"((?:model|mtp)\.layers\.\d+\.)(.+)")
_ONE_EXPERT = re.compile(r"(.+\.experts\.)(\d{1,9})\.(\w+\.weight)")


def canonical_tensors(
    tensors: Mapping[str, StoredTensor], ignored_prefixes: tuple[str, ...]
) -> dict[str, StoredTensor]:
    """Renames the tensors, splits fused gate and up matrices, and stacks each layer's experts."""
    neutral: dict[str, StoredTensor] = {}
    for label, stored in tensors.items():
        if not label.startswith(ignored_prefixes):
            add_once(neutral, _renamed(text_name(label), stored))
    return _with_experts_stacked(neutral)


def canonical_name(name: str) -> str:
    """The name that a model loads a tensor by, unless it is split in two."""
    layer, inner = found.groups() if (found := _IN_LAYER.fullmatch(name)) else ("", name)
    return layer + names[0] if len(names := _RENAMED.get(inner, ())) == 1 else name


def add_once(tensors: dict[str, StoredTensor], more: Iterator[tuple[str, StoredTensor]]) -> None:
    for name, stored in more:
        if (first := tensors.setdefault(name, stored)) is not stored:
            raise ModelError(f"The checkpoint's tensors {first.label} and {stored.label} are duplicates.")


def cut_rows(stored: StoredTensor, sizes: Mapping[str, int]) -> Iterator[tuple[str, StoredTensor]]:
    """Splits a vector, a matrix, or each matrix of a stack into named ranges of rows."""
    stack, (length, *columns) = stored.shape[:-2], stored.shape[-2:] or (0,)
    if sum(sizes.values()) != length:
        raise ModelError(
            f"Tensor {stored.label} has shape {list(stored.shape)}, which is not {' and '.join(sizes)}."
        )
    whole, start = cache(stored.read), 0

    def read(run: slice) -> Weight:
        if not columns:
            return as_floats(whole(), torch.float32)[:, run]
        return whole()[np.arange(len(whole())).reshape(-1, length)[:, run].flatten()]

    def locate(run: slice, first: int, rows: int) -> FileRange:
        matrix, row = divmod(first, run.stop - run.start)
        return stored.file_range(matrix * length + run.start + row, rows)

    for name, size in sizes.items():
        run = slice(start, start := start + size)
        shape = (*stack, size, *columns)
        yield name, replace(stored, shape=shape, read=partial(read, run), locate=partial(locate, run))


def joined_rows(parts: Sequence[StoredTensor]) -> StoredTensor:
    """Reverses `cut_rows`, for matrices."""
    shape = (sum(part.shape[0] for part in parts), parts[0].shape[1])
    return StoredTensor(parts[0].label, shape, lambda: joined([part.read() for part in parts]), parts[0].type)


def _renamed(name: str, stored: StoredTensor) -> Iterator[tuple[str, StoredTensor]]:
    layer, inner = found.groups() if (found := _IN_LAYER.fullmatch(name)) else ("", name)
    names = [layer + each for each in _RENAMED.get(inner, (inner,))]
    if len(names) > 1:
        return cut_rows(stored, dict.fromkeys(names, sum(stored.shape[-2:-1]) // 2))
    if inner.endswith(".conv1d.weight") and stored.shape[1:-1] == (1,):
        stored = replace(stored, shape=stored.shape[::2])
    return ((each, stored) for each in names)


def _with_experts_stacked(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    result: dict[str, StoredTensor] = {}
    layers: dict[str, dict[str, dict[int, StoredTensor]]] = defaultdict(lambda: defaultdict(dict))
    for name, stored in tensors.items():
        if found := _ONE_EXPERT.fullmatch(name):
            layers[found[1]][found[3]][int(found[2])] = stored
        else:
            result[name] = stored
    for layer, projections in layers.items():
        count = max(map(len, projections.values()))
        add_once(result, ((layer + name, _stack(each, count)) for name, each in projections.items()))
    return result


def _stack(experts: Mapping[int, StoredTensor], count: int) -> StoredTensor:
    first = experts[min(experts)]
    label = _ONE_EXPERT.sub(r"\1*.\3", first.label)
    for index in range(count):
        if index not in experts:
            raise ModelError(f"The checkpoint has no tensor {label.replace('*', str(index))}.")
        if experts[index].shape != first.shape:
            raise ModelError(
                f"Tensor {experts[index].label} has shape {list(experts[index].shape)}, "
                f"but {first.label} has {list(first.shape)}."
            )

    # A layer's experts run as one matrix, so they stay in blocks only if they all have the same type.
    kind = first.type if all(each.type == first.type for each in experts.values()) else None

    def alike(index: int, rows: Weight) -> Weight:
        return rows if experts[index].type == kind else as_floats(rows, torch.float32)

    def locate(row: int, rows: int) -> FileRange:
        index, own_row = divmod(row, first.shape[0])
        return experts[index].file_range(own_row, rows).then(partial(alike, index))

    def read() -> Weight:
        return joined([alike(index, experts[index].read()) for index in range(count)])

    return StoredTensor(label, (count, *first.shape), read, kind, locate)
