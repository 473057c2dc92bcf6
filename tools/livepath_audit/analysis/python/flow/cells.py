"""Sets of values that only grow, and the propagation between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import ClassVar, TypeAlias, TypeVar

from livepath_audit.analysis.facts import Stage


class Value:
    """Something that a Python expression can evaluate to. Values are compared by identity."""

    __slots__ = ()
    # Whether a program makes so many of this kind that they are the first to be turned away.
    floods: ClassVar[bool] = False


V = TypeVar("V", bound=Value)


class Marker(Value):
    __slots__ = ("meaning",)

    def __init__(self, meaning: str) -> None:
        self.meaning = meaning


UNKNOWN = Marker("anything from outside, or that escaped and came back")
FOREIGN = Marker("an object of a class from outside the tree, whose attributes are unknown")
DATA = Marker("a number, string, path or tensor")
TEXT = Marker("a string that is a literal somewhere in the program")

# The cost of the analysis is linear in this. What a full cell turns away escapes, and is matched by name.
NARROW, WIDE = 40, 400
# Ordinary code takes a few steps for each operation. Where values flood the program instead, cells first take
# few containers, and if that is not enough, few values of any kind.
STEPS_PER_OPERATION, _SPARE_STEPS, _DEEP_DEBT = 6, 100_000, -1_000_000
_FEW = 6


class Cell:
    __slots__ = ("declared", "leaks", "limit", "listeners", "values")

    def __init__(self, limit: int = NARROW) -> None:
        # Each value, with the stage in which it arrived.
        self.values: dict[Value, Stage] = {}
        self.listeners: list[Cell | Callable[[Value], object]] = []
        self.limit = limit
        self.leaks = False
        # What a type annotation says that UNKNOWN is here.
        self.declared: Callable[[], tuple[Value, ...]] | None = None


# What a register holds: one certain value, a set of them, or nothing of interest.
Held: TypeAlias = Value | Cell | None


class Flow:
    def __init__(self, on_escape: Callable[[Value], None], on_overflow: Callable[[Value], None]) -> None:
        self.stage = Stage.PRODUCTION
        self.queue: deque[tuple[Cell, Value]] = deque()
        self._on_escape = on_escape
        self._on_overflow = on_overflow
        self.credit = _SPARE_STEPS
        # Set once bodies are only outlined.
        self.is_coarse = False

    def into(self, source: Held, cell: Cell) -> None:
        """Whatever `source` holds, now or later, `cell` holds too."""
        if type(source) is Cell:
            if source is not cell:
                source.listeners.append(cell)
                for value in source.values:
                    self.queue.append((cell, value))
        elif source is not None and source not in cell.values:
            self.queue.append((cell, source))  # type: ignore[arg-type]

    def each(self, source: Held, listener: Callable[[Value], object]) -> None:
        if type(source) is Cell:
            source.listeners.append(listener)
            for value in source.values:
                listener(value)
        elif source is not None:
            listener(source)  # type: ignore[arg-type]

    def each_of(self, source: Held, kind: type[V], listener: Callable[[V], object]) -> None:
        self.each(source, lambda value: listener(value) if isinstance(value, kind) else None)

    def map(self, source: Held, step: Callable[[Value], Held], limit: int = NARROW) -> Held:
        """The union of `step` over the values of `source`."""
        if type(source) is not Cell:
            return None if source is None else step(source)  # type: ignore[arg-type]
        result = Cell(limit)
        self.each(source, lambda value: self.into(step(value), result))
        return result

    def union(self, *sources: Held) -> Held:
        present = list(dict.fromkeys(source for source in sources if source is not None))
        if len(present) < 2:
            return present[0] if present else None
        result = Cell(max(NARROW, len(present)))
        for source in present:
            self.into(source, result)
        return result

    def leak(self, source: Held) -> None:
        """Code that the analysis cannot see gets hold of these values."""
        if type(source) is Cell:
            if not source.leaks:
                source.leaks = True
                for value in source.values:
                    self._on_escape(value)
        elif source is not None and type(source) is not Marker:
            self._on_escape(source)  # type: ignore[arg-type]

    def drain(self) -> None:
        """Values enter cells only here, so iterating over a cell anywhere else is safe."""
        queue, stage = self.queue, self.stage
        while queue:
            self.credit -= 1
            cell, value = queue.popleft()
            values = cell.values
            if value in values:
                continue
            if value is UNKNOWN:
                if cell.declared is not None and UNKNOWN not in (instead := cell.declared()):
                    queue.extend((cell, each) for each in instead if each not in values)
                    continue
            elif len(values) >= _FEW and type(value) is not Marker and self._is_full(cell, value):
                self._on_overflow(value)
                if UNKNOWN not in values:
                    self._overflow(cell)
                continue
            values[value] = stage
            if cell.leaks:
                self._on_escape(value)
            for listener in cell.listeners[:]:
                if type(listener) is Cell:
                    if value not in listener.values:
                        queue.append((listener, value))
                else:
                    listener(value)  # type: ignore[operator]

    def _is_full(self, cell: Cell, value: Value) -> bool:
        if self.is_coarse or self.credit < (0 if value.floods else _DEEP_DEBT):
            return True
        return len(cell.values) >= cell.limit

    def _overflow(self, cell: Cell) -> None:
        cell.declared = None  # What overflowed need not be what the annotation promised.
        self.queue.append((cell, UNKNOWN))


def values_of(source: Held) -> dict[Value, Stage]:
    if isinstance(source, Cell):
        return source.values
    return {} if source is None else {source: Stage.PRODUCTION}
