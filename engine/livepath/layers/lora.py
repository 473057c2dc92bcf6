"""LoRA adapters that stay beside the model's weights, so that each sequence of a batch may use its own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.checkpoint import DRAFT_PREFIX, SwitchableAdapter
from livepath.errors import ModelError
from livepath.ops import Linear, LowRankOp, LowRankUpdate, Ops

BASE_MODEL = -1


class Adapters:
    """Hands the adapters' matrices to the layers as they load, and says which one each row uses."""

    def __init__(self, ops: Ops, adapters: Sequence[SwitchableAdapter], max_tokens: int) -> None:
        self._ops = ops
        self._adapters = adapters
        # A draft's layers cannot change the output, and so need no adapter.
        self._unused = [
            {name: pair for name, pair in each.pairs.items() if not name.startswith(DRAFT_PREFIX)}
            for each in adapters
        ]
        self._of_rows = ops.inputs(max_tokens)  # at a fixed address, so one graph serves every mixture
        self._of_logits: Tensor | None = None
        self._changes_head = False

    def select(self, runs: Iterable[tuple[int | None, int]]) -> None:
        """Takes each sequence's adapter, or None for the model itself, with its number of rows."""
        row = 0
        for adapter, rows in runs:
            self._of_rows.host[row : row + rows] = BASE_MODEL if adapter is None else adapter
            row += rows
        self._of_rows.send(row)

    def changes(self, modules: Iterable[str]) -> bool:
        return any(module in unused for module in modules for unused in self._unused)

    @contextmanager
    def selecting_for_logits(self, adapters: Iterable[int | None]) -> Iterator[None]:
        """Takes the adapter of each row that the head gets in this block. A draft's rows have none."""
        if self._changes_head:
            self._of_logits = self._ops.indices([BASE_MODEL if each is None else each for each in adapters])
        try:
            yield
        finally:
            self._of_logits = None

    def applied_to(
        self, base: Linear, outputs: Mapping[str, int], inputs: int, order: NDArray[np.intp] | None = None
    ) -> Linear:
        """Adds the updates of the modules that `base` fuses. `order` is that of the first one's rows."""
        updates, first_output = [], 0
        for module, rows in outputs.items():
            for index, a, b in self._take(module, rows, inputs):
                ordered = b if order is None or first_output else b[order]
                updates.append(LowRankUpdate(index, first_output, a, ordered))
            first_output += rows
        of_rows = self._of_rows.device
        return _AdaptedLinear(base, self._ops.low_rank(updates), lambda: of_rows) if updates else base

    def applied_to_head(self, base: Linear, tokens: int, width: int) -> Linear:
        updates = [LowRankUpdate(index, 0, a, b) for index, a, b in self._take("lm_head", tokens, width)]
        self._changes_head = bool(updates)
        return _AdaptedLinear(base, self._ops.low_rank(updates), lambda: self._of_logits) if updates else base

    def embedding_updates(self, tokens: int, width: int) -> list["EmbeddingUpdate"]:
        """A's product with a one-hot token is a lookup, so the kernel gets the identity in A's place."""
        return [
            EmbeddingUpdate(
                self._ops.linear([a.T.contiguous()]),
                self._ops.low_rank([LowRankUpdate(index, 0, torch.eye(len(a)), b)]),
                self._of_rows.device,
            )
            for index, a, b in self._take("model.embed_tokens", width, tokens)
        ]

    def reject_unused(self, unread: Callable[[str], bool]) -> None:
        """`unread` says whether the model did without a tensor, as BERT does its pooler when it embeds."""
        for adapter, unused in zip(self._adapters, self._unused, strict=True):
            if needed := [module for module in unused if not unread(f"{module}.weight")]:
                raise adapter.not_switchable(f"changes {min(needed)}")

    def _take(self, module: str, outputs: int, inputs: int) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each adapter that changes the module, as its index, A and B."""
        for index, unused in enumerate(self._unused):
            if (pair := unused.pop(module, None)) is None:
                continue
            if (len(pair.b), pair.a.shape[1]) != (outputs, inputs):
                raise ModelError(
                    f"The adapter {self._adapters[index].name} is for another model: its {module} is "
                    f"{len(pair.b)} by {pair.a.shape[1]}, and this model's is {outputs} by {inputs}."
                )
            yield index, pair.a, pair.b


@dataclass(frozen=True)
class EmbeddingUpdate:
    """One adapter's change to the embeddings of the rows that use it."""

    table: Linear
    expand: LowRankOp
    adapters: Tensor

    def add_to(self, embedded: Tensor, token_ids: Tensor, scale: float) -> None:
        self.expand(embedded, self.table.embed(token_ids), self.adapters[: token_ids.shape[0]], scale)


class _AdaptedLinear(Linear):
    def __init__(
        self, base: Linear, low_rank: LowRankOp, adapters_of_rows: Callable[[], Tensor | None]
    ) -> None:
        self._base, self._low_rank, self._adapters_of_rows = base, low_rank, adapters_of_rows

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        out = self._base(x, scale)
        self._add_updates(out, x, scale)
        return out

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        self._base.add_to(residual, x, scale)
        self._add_updates(residual, x, scale)

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        raise ModelError("The rows of a matrix that has adapters cannot be looked up.")

    def _add_updates(self, out: Tensor, x: Tensor, scale: float) -> None:
        if (adapters := self._adapters_of_rows()) is not None:
            self._low_rank(out, x, adapters[: x.shape[0]], scale)
