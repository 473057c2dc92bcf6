"""Reads a LoRA adapter that peft saved, and merges it into a model's tensors as they are read.

For each module that it adapts, peft saves two thin matrices, and the merged weight is `W + scale * B @ A`.
DoRA then rescales each output to a length that it saves too. Any other tensor in the file replaces the
model's own. Each row of the result needs only the same row of `W`, so merged experts can be streamed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.layouts import add_once, canonical_name
from livepath.checkpoint.lora_config import LoraConfig
from livepath.checkpoint.safetensors import tensors_in
from livepath.checkpoint.source import Source
from livepath.checkpoint.weights import EMBEDDING_TENSORS, StoredTensor
from livepath.checkpoint.wrappers import HEADLESS_PREFIXES, is_in_tower, text_name
from livepath.errors import ModelError

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = "adapter_model.safetensors"
_PREFIX = "base_model.model."
_ROWS_AT_ONCE = 1024
_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight|(\.bias))?")


class LowRankPair(NamedTuple):
    """`b @ a` is added to a matrix. The scale is in `b`."""

    a: Tensor
    b: Tensor


@dataclass(frozen=True)
class _Update:
    """`left @ right` is added to a matrix. The scale is in `left`."""

    left: Tensor
    right: Tensor
    lengths: Tensor | None  # DoRA's
    lengths_axis: int  # an embedding's outputs are its columns

    def merged(self, first_row: int, weight: Weight) -> Tensor:
        rows = slice(first_row, first_row + len(weight))
        merged = torch.addmm(as_floats(weight, torch.float32), self.left[rows], self.right)
        if self.lengths is None:
            return merged
        wanted = self.lengths[rows, None] if self.lengths_axis else self.lengths
        return merged.mul_(wanted / merged.norm(dim=self.lengths_axis, keepdim=True))


class Adapter:
    def __init__(self, name: str, source: Source) -> None:
        self.name, self.source = name, source
        self.config = LoraConfig.of(name, source.read_object(ADAPTER_CONFIG))
        if not source.has(_WEIGHTS) and source.has("adapter_model.bin"):
            raise ModelError(
                f"The adapter of {name} is in adapter_model.bin, which is a pickle and is not read. "
                f"Save it again with peft, which writes {_WEIGHTS}."
            )

    def files(self) -> list[Path]:
        return [self.source.fetch(name) for name in (ADAPTER_CONFIG, _WEIGHTS)]

    def pairs(
        self, family: FamilyFormat, base: Callable[[], Mapping[str, StoredTensor]]
    ) -> dict[str, LowRankPair]:
        """Each module's matrices. It refuses an adapter that does anything but add their product.

        An embedding counts as a matrix that multiplies a one-hot token. `base` opens the model's tensors.
        """
        modules, replacements = self._read(family)
        if self.config.use_dora:
            raise not_switchable(self.name, "uses DoRA")
        for name, stored in sorted(replacements.items()):
            if not (name in EMBEDDING_TENSORS and _is_frozen_copy(name, stored, base())):
                raise not_switchable(self.name, f"replaces {name}")
        pairs = {}
        for module, parts in modules.items():
            if parts.keys() not in ({"A", "B"}, {"embedding_A", "embedding_B"}):
                raise not_switchable(self.name, f"has lora_{', lora_'.join(sorted(parts))} for {module}")
            rank, (down, up) = self.config.rank(module), (parts[part] for part in sorted(parts))
            a, b = self._floats(down, (rank, *down.shape[-1:])), self._floats(up, (*up.shape[:1], rank))
            name = canonical_name(_name(family, f"{module}.weight")).removesuffix(".weight")
            pairs[name] = LowRankPair(a, b * self.config.scale(module))
        return pairs

    def merged_into(
        self,
        base: Mapping[str, StoredTensor],
        family: FamilyFormat,
        is_tied: bool,
        is_wanted: Callable[[str], bool] | None = None,
        ignored: tuple[str, ...] = (),
    ) -> dict[str, StoredTensor]:
        """Returns the base model's tensors with the adapter applied. Each is merged when it is read.

        `is_wanted` picks the adapter's tensors for a tower, in place of those for the text model.
        `ignored` are the prefixes of modules that never run, which the base may therefore lack.
        """
        tensors: dict[str, StoredTensor] = {}
        add_once(tensors, ((text_name(label), stored) for label, stored in base.items()))
        modules, replacements = self._read(family, is_wanted)
        modules = {
            each: parts for each, parts in modules.items() if not _name(family, each).startswith(ignored)
        }
        changed = {*replacements, *(_name(family, f"{module}.weight") for module in modules)}
        table = next((tensors[name] for name in EMBEDDING_TENSORS if name in tensors), None)
        if is_tied and table and changed.intersection(EMBEDDING_TENSORS):
            # An adapter changes the embedding and the head separately, even if they began as one matrix.
            tensors = dict.fromkeys(EMBEDDING_TENSORS, table) | tensors
            if self.config.ensure_weight_tying and (saved := replacements.get(EMBEDDING_TENSORS[0])):
                replacements.setdefault(EMBEDDING_TENSORS[1], saved)
        for name, stored in replacements.items():
            self._require(name, tensors, stored)
            tensors[name] = stored
        for module, parts in modules.items():
            name = _name(family, f"{module}.weight")
            self._require(name, tensors, next(iter(parts.values())))
            tensors[name] = _updated(tensors[name], self._update(module, parts, tensors[name]))
            if bias := parts.get("B.bias"):
                name = _name(family, f"{module}.bias")
                self._require(name, tensors, bias)
                offsets = self._floats(bias, tensors[name].shape) * self.config.scale(module)
                tensors[name] = _shifted(tensors[name], offsets)
        return tensors

    def _read(
        self, family: FamilyFormat, is_wanted: Callable[[str], bool] | None = None
    ) -> tuple[dict[str, dict[str, StoredTensor]], dict[str, StoredTensor]]:
        """Returns each adapted module's LoRA matrices, and the tensors that replace the model's."""
        modules: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
        replacements = {}
        wanted = is_wanted or (lambda name: not is_in_tower(name, family.wrappers))
        tensors = tensors_in(self.source.fetch(_WEIGHTS), lambda label: wanted(label.removeprefix(_PREFIX)))
        for label, stored in tensors.items():
            name = label.removeprefix(_PREFIX)
            if found := _PART.fullmatch(name):
                modules[found[1]][found[2] + (found[3] or "")] = stored
            else:
                replacements[_name(family, name.replace(".base_layer.", "."))] = stored
        return modules, replacements

    def _update(self, module: str, parts: Mapping[str, StoredTensor], matrix: StoredTensor) -> _Update:
        is_embedding = "embedding_A" in parts
        needed = ["embedding_A", "embedding_B"] if is_embedding else ["A", "B"]
        needed += ["magnitude_vector"] * self.config.use_dora
        if len(matrix.shape) != 2 or parts.keys() - {"B.bias"} != set(needed):
            raise ModelError(
                f"The adapter of {self.name} has lora_{', lora_'.join(sorted(parts))} for {module}, "
                f"but its config implies lora_{', lora_'.join(needed)} on a matrix."
            )
        outputs, inputs = reversed(matrix.shape) if is_embedding else matrix.shape
        rank = self.config.rank(module)
        a = self._floats(parts[needed[0]], (rank, inputs))
        b = self._floats(parts[needed[1]], (outputs, rank)) * self.config.scale(module)
        lengths = self._floats(parts[needed[2]], (outputs,)) if self.config.use_dora else None
        return _Update(a.T, b.T, lengths, 0) if is_embedding else _Update(b, a, lengths, 1)

    def _floats(self, stored: StoredTensor, shape: tuple[int, ...]) -> Tensor:
        if stored.shape != shape:
            raise ModelError(
                f"The adapter's tensor {stored.label} has shape {list(stored.shape)}, "
                f"but its config and the model imply {list(shape)}."
            )
        return as_floats(stored.read(), torch.float32).reshape(shape)

    def _require(self, name: str, tensors: Mapping[str, StoredTensor], part: StoredTensor) -> None:
        if name not in tensors:
            raise ModelError(
                f"The adapter of {self.name} has the tensor {part.label}, but the model has no {name}."
            )


def not_switchable(adapter: str, reason: str) -> ModelError:
    return ModelError(
        f"The adapter {adapter} {reason}, so requests cannot switch it on and off. "
        "Serve it as a model of its own, which merges it into its base."
    )


def _name(family: FamilyFormat, label: str) -> str:
    return family.tensor_name(f"model.{label}" if label.startswith(HEADLESS_PREFIXES) else label)


def _is_frozen_copy(name: str, saved: StoredTensor, base: Mapping[str, StoredTensor]) -> bool:
    """peft saves an adapted embedding or head whole, in case tokens were added. Usually it is unchanged."""
    own = next((base[each] for each in (name, *EMBEDDING_TENSORS) if each in base), None)
    if own is None or own.shape != saved.shape or ".base_layer." not in saved.label:
        return False
    # Each row may differ by its rounding, which is coarse in a quantised file.
    tolerance, matrices = 0.5 if own.type else 0.05, (own.read(), saved.read())
    for first in range(0, own.shape[0], _ROWS_AT_ONCE):
        ours, theirs = (as_floats(each[first : first + _ROWS_AT_ONCE], torch.float32) for each in matrices)
        if not ((ours - theirs).norm(dim=1) <= tolerance * theirs.norm(dim=1) + 1e-3).all():
            return False
    return True


def _updated(matrix: StoredTensor, update: _Update) -> StoredTensor:
    needs_every_row = update.lengths is not None and update.lengths_axis == 0
    return replace(
        matrix,
        type=None,
        reordered_type=None,
        read=lambda: update.merged(0, matrix.read()),
        locate=None
        if needs_every_row
        else lambda first, rows: matrix.file_range(first, rows).then(partial(update.merged, first)),
    )


def _shifted(bias: StoredTensor, offsets: Tensor) -> StoredTensor:
    return replace(bias, read=lambda: as_floats(bias.read(), torch.float32) + offsets, locate=None)


def with_pairs_merged(
    adapter: str, tensors: Mapping[str, StoredTensor], pairs: Mapping[str, LowRankPair]
) -> dict[str, StoredTensor]:
    merged = dict(tensors)
    for module, (a, b) in pairs.items():
        matrix = merged.get(name := f"{module}.weight")
        if matrix is None or matrix.shape != (len(b), a.shape[1]) or name in EMBEDDING_TENSORS:
            raise ModelError(
                f"The adapter {adapter} changes {module}, which its base model lacks in that shape."
            )
        merged[name] = _updated(matrix, _Update(b, a, None, 1))
    return merged
