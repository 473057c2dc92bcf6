"""Choosing among overloads, as far as the arguments' types are known."""

from collections.abc import Sequence

from livepath_audit.analysis.cpp.model import Function, Type
from livepath_audit.analysis.cpp.names import category, is_known

OVERLOADED = "one of several overloads that fit"
_NUMBERS = frozenset({"bool", "char", "integer", "float"})
_MOST_COMPARED = 64
_EXACT, _CLOSE, _CONVERTED, _CONSTRUCTED, _IMPOSSIBLE = range(5)


def narrowed(candidates: list[Function], arguments: list[Type | None]) -> list[Function]:
    """Generated code has overloads by the thousand. An exact match saves ranking the rest."""
    if len(candidates) < _MOST_COMPARED or not all(map(is_known, arguments)):
        return candidates
    return [each for each in candidates if each.parameter_types == arguments] or candidates


def choose(candidates: list[Function], arguments: Sequence[Type | None]) -> tuple[list[Function], str]:
    """The overloads that a call may mean, and the doubt if they are more than one."""
    if len(candidates) > 1:
        candidates = [each for each in candidates if each.accepts(len(arguments))] or candidates
    if len(candidates) > 1:
        ranks = {each: _ranks(each, arguments) for each in candidates}
        candidates = [each for each in candidates if _IMPOSSIBLE not in ranks[each]] or candidates
    if 1 < len(candidates) < _MOST_COMPARED:
        beaten = [each for each in candidates if any(_beats(other, each, ranks) for other in candidates)]
        candidates = [each for each in candidates if each not in beaten] or candidates
    signatures = {each.spelling for each in candidates}
    return candidates, OVERLOADED if len(signatures) > 1 else ""


def _ranks(function: Function, arguments: Sequence[Type | None]) -> list[int | None]:
    wanted = function.parameter_types + [None] * len(arguments)
    return [_rank(given, kind) for given, kind in zip(arguments, wanted, strict=False)]


def _beats(winner: Function, loser: Function, ranks: dict[Function, list[int | None]]) -> bool:
    """Whether one overload fits no argument worse than the other does, and at least one better."""
    if winner.context.template_parameters:
        return False  # A constraint may rule it out.
    better = False
    for index, (won, lost) in enumerate(zip(ranks[winner], ranks[loser], strict=True)):
        if won is None or lost is None:
            if winner.spelling[index : index + 1] != loser.spelling[index : index + 1]:
                return False
        elif won > lost:
            return False
        else:
            better |= won < lost
    return better


def _rank(given: Type | None, wanted: Type | None) -> int | None:
    """How well an argument converts to a parameter, lower being better. None if that cannot be told."""
    if given is None or wanted is None or not is_known(given) or not is_known(wanted):
        return None
    have, want = category(given), category(wanted)
    if (given.name, given.record, given.pointers) == (wanted.name, wanted.record, wanted.pointers):
        return _rank_of_arguments(given, wanted)
    if given.record and wanted.record and given.pointers == wanted.pointers:
        if wanted.record in given.record.with_bases():
            return _CLOSE
        if have == "pointer" or want == "enum":
            return None if _is_open(given) else _IMPOSSIBLE
    if have == "class":
        may_convert = _is_open(given) or _converts(wanted) or want in ("", "optional", "handle")
        return None if may_convert else _IMPOSSIBLE
    if want == "class":
        return _CONSTRUCTED if _converts(wanted) else _IMPOSSIBLE
    if have in _NUMBERS | {"enum"} and want in _NUMBERS:
        widened = have == want or (want == "integer" and have != "float")
        return _CLOSE if widened else _CONVERTED
    if have in ("pointer", "nullptr"):
        if want == "string":
            return _CONSTRUCTED
        return _CONVERTED if want == "bool" else _IMPOSSIBLE if want in _NUMBERS | {"enum"} else None
    if (have in _NUMBERS and want in ("string", "container", "enum")) or (
        have in _NUMBERS - {"integer"} and want == "pointer"
    ):
        return _IMPOSSIBLE
    if have in ("string", "container") and want in _NUMBERS | {"pointer", "enum"}:
        return _IMPOSSIBLE
    return _CONSTRUCTED if (have, want) == ("integer", "pointer") else None


def _rank_of_arguments(given: Type, wanted: Type) -> int | None:
    if given.arguments == wanted.arguments and all(map(is_known, given.arguments)):
        return _EXACT
    pairs = zip(given.arguments, wanted.arguments, strict=False)
    differ = any(
        {category(a), category(b)} in ({"integer", "float"}, {"integer", "string"}) for a, b in pairs
    )
    return _IMPOSSIBLE if differ and category(given) == "container" else None


def _is_open(kind: Type) -> bool:
    """Whether a class may convert in ways that are not in sight."""
    with_bases = kind.record.with_bases() if kind.record else []
    return any(
        each.foreign_bases or any(n.startswith("operator ") for n in each.functions) for each in with_bases
    )


def _converts(kind: Type) -> bool:
    if not kind.record or kind.pointers:
        return False
    implicit = (each for each in kind.record.constructors if "explicit" not in each.specifiers)
    return bool(kind.record.bases or kind.record.foreign_bases) or any(each.accepts(1) for each in implicit)
