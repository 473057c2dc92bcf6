"""The values that a term can take, as a small set of constants and opaque stand-ins."""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, TypeAlias

from livepath_audit.analysis.facts import (
    OBJECT,
    PRESENT,
    UNKNOWN,
    Apply,
    Const,
    Opaque,
    Setting,
    Slot,
    Term,
)

Values: TypeAlias = frozenset[Const | Opaque]

NOTHING: Values = frozenset()
ANYTHING: Values = frozenset({UNKNOWN})
_NULL = Const(None)
# Past this many constants a slot is only known to be present, which bounds the work on loops.
_MOST_CONSTANTS = 6
_PREDICATES: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "is": lambda left, right: left == right,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, collection: item in collection,
    "startswith": str.startswith,
    "endswith": str.endswith,
}
_TESTS = frozenset({"not", "bool", *_PREDICATES})
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": lambda *terms: -terms[0] if len(terms) == 1 else terms[0] - terms[1],
    "*": lambda left, right: float(+left) * float(+right),  # Never a repeated string or a huge integer.
    "int": int,
    "float": float,
    "str": str,
    "len": len,
    "lower": str.lower,
    "upper": str.upper,
    "strip": str.strip,
}


def join(left: Values, right: Values) -> Values:
    if right <= left:
        return left
    if right is ANYTHING:
        return right
    both = left | right
    if UNKNOWN in both:
        return ANYTHING
    if PRESENT in both or len(both) > _MOST_CONSTANTS:
        return frozenset({PRESENT, _NULL} if _NULL in both else {PRESENT})
    return both


def can_be(values: Values, truth: bool) -> bool:
    return values is ANYTHING or _can_be(values, truth)


@lru_cache(maxsize=4096)
def _can_be(values: Values, truth: bool) -> bool:
    return any(_may(value, truth) for value in values)


def _may(value: Const | Opaque, truth: bool) -> bool:
    return bool(value.value) is truth if isinstance(value, Const) else truth or value != OBJECT


class Evaluator:
    """Evaluates terms against what the slots hold, with settings either free or at their defaults."""

    def __init__(self, slots: Mapping[Slot, Values], settings_free: bool) -> None:
        self.slots = slots
        self.settings_free = settings_free

    def __call__(self, term: Term, seen: dict[Apply, Values] | None = None) -> Values:
        if type(term) is Slot:
            return self.slots.get(term, NOTHING)
        if term is UNKNOWN:
            return ANYTHING
        if type(term) is Setting:
            return ANYTHING if self.settings_free else self(term.default, seen)
        if type(term) is not Apply:
            return frozenset({term})
        # Terms share their operands, so without this the cost could double at every level.
        seen = {} if seen is None else seen
        if term not in seen:
            apply = _apply_test if term.operator in _TESTS else _apply
            seen[term] = apply(term.operator, tuple([self(operand, seen) for operand in term.operands]))
        return seen[term]


def _apply(name: str, operands: tuple[Values, ...]) -> Values:
    result = NOTHING
    if name == "either":
        for operand in operands:
            result = join(result, operand)
    elif name in ("and", "or"):
        stops_on = name == "or"
        for operand in operands[:-1]:
            result = join(result, frozenset(_narrowed(v, stops_on) for v in operand if _may(v, stops_on)))
            if not can_be(operand, not stops_on):
                return result
        result = join(result, operands[-1])
    elif name == "if":
        for truth, arm in zip((True, False), operands[1:], strict=True):
            result = join(result, arm) if can_be(operands[0], truth) else result
    elif name in ("not", "bool"):
        result = frozenset(Const(t is (name == "bool")) for t in (True, False) if can_be(operands[0], t))
    elif name in _PREDICATES or name in _ARITHMETIC:
        for combination in product(*operands):
            result = join(result, _compute(name, combination))
    else:
        result = ANYTHING
    return result


# Most tests have one of a few operands. Other operators are not cached, because 1 and True are one key.
_apply_test = lru_cache(maxsize=4096)(_apply)


def _narrowed(value: Const | Opaque, truth: bool) -> Const | Opaque:
    """What is known of a value that turned out true, or false."""
    if isinstance(value, Const):
        return value
    return OBJECT if truth else value


def _compute(name: str, operands: tuple[Const | Opaque, ...]) -> Values:
    constants = [operand.value for operand in operands if isinstance(operand, Const)]
    if len(constants) == len(operands):
        try:
            value = (_PREDICATES.get(name) or _ARITHMETIC[name])(*constants)
        except (TypeError, ValueError, ArithmeticError):
            pass
        else:
            if not isinstance(value, str | tuple) or len(value) < 1000:
                return frozenset({Const(value)})
    elif name in ("is", "==", "!=") and _NULL in operands and UNKNOWN not in operands:
        return frozenset({Const(name == "!=")})
    return frozenset({Const(True), Const(False)} if name in _PREDICATES else {PRESENT})


def leaves(term: Term) -> list[Slot | Setting]:
    """The slots and settings that a term reads."""
    if isinstance(term, Slot):
        return [term]
    found: list[Slot | Setting] = []
    pending: list[Term] = [term]
    seen: set[Term] = set()
    while pending:
        current = pending.pop()
        if type(current) is Const or type(current) is Opaque or current in seen:
            continue
        seen.add(current)
        if type(current) is Apply:
            pending += current.operands
        elif type(current) is Slot:
            found.append(current)
        elif type(current) is Setting:
            found.append(current)
            pending.append(current.default)
    return found
