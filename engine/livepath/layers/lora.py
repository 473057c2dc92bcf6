"""LoRA adapters that stay beside the model's weights, so that each sequence of a batch may use its own."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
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

    def select(self, runs: Iterable[tuple[int | None, int]]) -> None:
        """Takes each sequence's adapter, or None for the model itself, with its number of rows."""
        row = 0
        for adapter, rows in runs:
            self._of_rows.host[row : row + rows] = BASE_MODEL if adapter is None else adapter
            row += rows
        self._of_rows.send(row)

    def changes(self, modules: Iterable[str]) -> bool:
        return any(module in unused for module in modules for unused in self._unused)

    def applied_to(
        self, base: Linear, outputs: Mapping[str, int], inputs: int, order: NDArray[np.intp] | None = None
    ) -> Linear:
        """Adds the updates of the modules that `base` fuses. `order` is that of the first one's rows."""
        updates, first_output = [], 0
        for module, rows in outputs.items():
            for index, unused in enumerate(self._unused):
                if (pair := unused.pop(module, None)) is None:
                    continue
                if (len(pair.b), pair.a.shape[1]) != (rows, inputs):
                    raise ModelError(
                        f"The adapter {self._adapters[index].name} is for another model: its {module} is "
                        f"{len(pair.b)} by {pair.a.shape[1]}, and this model's is {rows} by {inputs}."
                    )
                b = pair.b if order is None or first_output else pair.b[order]
                updates.append(LowRankUpdate(index, first_output, pair.a, b))
            first_output += rows
        return _AdaptedLinear(base, self._ops.low_rank(updates), self._of_rows.device) if updates else base

    def reject_unused(self) -> None:
        for adapter, unused in zip(self._adapters, self._unused, strict=True):
            if unused:
                raise adapter.not_switchable(f"changes {min(unused)}")


class _AdaptedLinear(Linear):
    def __init__(self, base: Linear, add_updates: LowRankOp, adapters: Tensor) -> None:
        self._base, self._add_updates, self._adapters = base, add_updates, adapters

    def __call__(self, x: Tensor, scale: float = 1.0) -> Tensor:
        out = self._base(x, scale)
        self._add_updates(out, x, self._adapters[: x.shape[0]], scale)
        return out

    def add_to(self, residual: Tensor, x: Tensor, scale: float = 1.0) -> None:
        self._base.add_to(residual, x, scale)
        self._add_updates(residual, x, self._adapters[: x.shape[0]], scale)

    def embed(self, token_ids: Tensor, scale: float = 1.0) -> Tensor:
        raise ModelError("An embedding table cannot have an adapter for each request.")
