"""Building terms, simplified where nothing is known."""

from collections.abc import Iterable

from livepath_audit.analysis.facts import UNKNOWN, Apply, Const, Slot, Term

# The value of an arm that is not taken, and the default of a setting that otherwise leaves things alone.
NO_VALUE = Apply("either", ())


def apply(operator: str, *operands: Term) -> Term:
    lazy = operator in ("and", "or", "if")
    if (all if lazy else any)(operand is UNKNOWN for operand in operands):
        return UNKNOWN
    return Apply(operator, operands)


def either(options: Iterable[Term]) -> Term:
    """Any of the options. With none, the flow has lost the value, so it is unknown."""
    distinct: dict[int, Term] = {}
    for option in options:
        if option is UNKNOWN:
            return UNKNOWN
        distinct[id(option)] = option
    if len(distinct) < 2:
        return next(iter(distinct.values()), UNKNOWN)
    return Apply("either", tuple(distinct.values()))


def literal(term: Term) -> Term:
    """A name written as a constant, a named constant, or a sum of those."""
    if isinstance(term, Slot) and term.kind == "variable" and term.default:
        return term.default
    if isinstance(term, Apply) and term.operator == "+":
        left, right = map(literal, term.operands)
        if isinstance(left, Const) and isinstance(right, Const):
            return Const(f"{left.value}{right.value}")
    return term
