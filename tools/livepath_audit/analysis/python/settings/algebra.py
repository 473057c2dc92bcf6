"""The terms of `analysis/facts.py` as data that partitions can exchange, simplified as they are built."""

from __future__ import annotations

import marshal
from collections.abc import Iterable
from typing import Any, TypeAlias

from livepath_audit.analysis import facts
from livepath_audit.analysis.python.engine.entities import Entity, Home, constant

# A term that would be larger, with its shared parts written out, is taken for unknown.
_LARGEST = 2_000


class Const(Entity, frozen=True):
    # Packed, because 1, 1.0 and True would otherwise be equal.
    packed: bytes

    @property
    def value(self) -> Any:
        return marshal.loads(self.packed)


def const(value: Any) -> Const:
    return Const(marshal.dumps(value, 2))  # Later versions of the format depend on reference counts.


class Opaque(Entity, frozen=True):
    description: str


class Setting(Entity, frozen=True):
    name: str
    default: Term


class Apply(Entity, frozen=True):
    operator: str
    operands: tuple[Term, ...]
    size: int


class Slot(Entity, frozen=True):
    home: Home
    key: Any
    # For a global or a class attribute that is bound to a literal, that literal.
    constant: Const | None = None
    is_global: bool = False


Term: TypeAlias = Const | Opaque | Setting | Apply | Slot

UNKNOWN, PRESENT, OBJECT = (
    constant(each.description, Opaque(each.description))
    for each in (facts.UNKNOWN, facts.PRESENT, facts.OBJECT)
)
NONE, TRUE, FALSE = const(None), const(True), const(False)
# The value of an arm that is not taken, and the default of a setting that otherwise leaves things alone.
NO_VALUE = Apply("either", (), 1)


def _applied(operator: str, operands: tuple[Term, ...]) -> Term:
    size = 1 + sum(each.size if type(each) is Apply else 1 for each in operands)
    return Apply(operator, operands, size) if size <= _LARGEST else UNKNOWN


def apply(operator: str, *operands: Term) -> Term:
    lazy = operator in ("and", "or", "if")
    is_unknown = (all if lazy else any)(operand is UNKNOWN for operand in operands)
    return UNKNOWN if is_unknown else _applied(operator, operands)


def either(options: Iterable[Term]) -> Term:
    """Any of the options. With none, the analysis has lost the value, so it is unknown."""
    distinct = dict.fromkeys(options)
    if UNKNOWN in distinct or not distinct:
        return UNKNOWN
    return _applied("either", tuple(distinct)) if len(distinct) > 1 else next(iter(distinct))


def literal(term: Term) -> Term:
    """A name written as a constant, a named constant, or a sum of those."""
    if isinstance(term, Slot) and term.is_global and term.constant:
        return term.constant
    if isinstance(term, Apply) and term.operator == "+" and len(term.operands) == 2:
        left, right = map(literal, term.operands)
        if isinstance(left, Const) and isinstance(right, Const):
            return const(f"{left.value}{right.value}")
    return term
