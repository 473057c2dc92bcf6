"""Tolerances that were widened, and floors that were lowered."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from livepath_audit.analysis.since import cancel
from livepath_audit.project.roles import Role
from livepath_audit.review.change import Change
from livepath_audit.review.limits import Amount, Constants, Limit, Limits, constants_of, is_upper_by_name
from livepath_audit.review.model import Hit, hit_at, quoted, span_of
from livepath_audit.review.quantities import names_error, names_tolerance
from livepath_audit.review.values import number
from livepath_audit.syntax.tree import Function, Node, Source, last_name

_GATE_PATH = re.compile(r"(?i)gate|parity|verif|toleranc|threshold")
_SCORE_FLOOR = re.compile(r"(?i)floor|cos|sim|acc|snr|corr|recall|speed|cover|score|agree|through|rate")


def widened(change: Change) -> Iterator[Hit]:
    before = _Version([file.old for file in change.files if file.old])
    after = _Version([file.new for file in change.files if file.new])
    hits: dict[tuple[str, int], Hit] = {}
    for pair in change.pairs:
        if pair.old is None or not change.is_own(pair.new.file.path):
            continue
        is_gate = _is_gate(change, pair.new)
        old, new = before.limits(pair.old, is_gate), after.limits(pair.new, is_gate)
        for was, now in _relaxed(old, new):
            hit = _hit(pair.new, was, now)
            if now.is_tolerance or _is_gate(change, _origin(pair.new, was, now)[1]):
                first = hits.setdefault((hit.path, hit.line), hit)
                first.spans += [] if first is hit else hit.spans
    for module, was, now in _shared_constants(change, before, after):
        hit = _hit(module, was, now)
        hits.setdefault((hit.path, hit.line), hit)
    yield from hits.values()


def _is_gate(change: Change, function: Function) -> bool:
    path = function.file.path
    return function.is_test_code or change.project.role(path) is Role.TEST or bool(_GATE_PATH.search(path))


class _Version:
    """The changed files as they were, or as they are."""

    def __init__(self, sources: list[Source]) -> None:
        self._own = {source: constants_of(source.module) for source in sources}
        self.constants = {name: value for each in self._own.values() for name, value in each.items()}
        self._visible: dict[Source, Constants] = {}

    def visible(self, source: Source) -> Constants:
        if source not in self._visible:
            shared = {name: value for name, value in self.constants.items() if not name.islower()}
            self._visible[source] = shared | self._own[source]
        return self._visible[source]

    def limits(self, function: Function, is_gate: bool) -> list[Limit]:
        """A function's limits. Outside tests and gates, only a check on an error or a score counts."""
        reader = Limits(function, self.visible(function.file))
        if is_gate:
            return [*reader.all(), *_named(function)]
        return [each for each in reader.all() if each.is_tolerance and _is_refusal(each.node)]


def _is_refusal(node: Node) -> bool:
    outer = next(
        (each for each in node.ancestors() if each.kind in ("assert", "if", "return", "block")), node
    )
    return (
        outer.kind == "assert" or node.kind == "compare" or (outer.kind == "if" and any(outer.find("raise")))
    )


def _named(function: Function) -> Iterator[Limit]:
    """Numbers that go by the name of a tolerance or a floor, wherever they are used."""
    for name, value in _named_values(function):
        is_upper = is_upper_by_name(name)
        is_limit = names_tolerance(name) or names_error(name) or _SCORE_FLOOR.search(name)
        if is_upper is not None and is_limit and "eps" not in name.lower() and not any(value.find("binary")):
            subject = [Node("string", last_name(name), value.line)]
            for literal in value.find("number"):
                amount = Amount(number(literal) or 0, [(literal, function)])
                yield Limit(literal, subject, f"named {name}", is_upper, amount, False)


def _named_values(function: Function) -> Iterator[tuple[str, Node]]:
    """Variables, defaults, the entries of tables, and the parameters of a test."""
    yield from ((node.children[0].text, node.children[-1]) for node in function.find("assign"))
    yield from function.defaults.items()
    for table in (each for root in (function.body, *function.marks) for each in root.find("list")):
        if table.text == "dict":
            yield from ((k.text, v) for k, v in zip(table.children[::2], table.children[1::2], strict=False))
    for mark in function.marks:
        if mark.matches("call", "parametrize") and len(mark.arguments) > 1:
            yield from _columns(*mark.arguments[:2])


def _columns(header: Node, rows: Node) -> Iterator[tuple[str, Node]]:
    names = re.findall(r"\w+", " ".join(each.text for each in header.find("string")))
    for row in rows.children if rows.kind == "list" else ():
        cells = row.arguments if row.kind == "call" else row.children if len(names) > 1 else [row]
        yield from zip(names, cells, strict=False)


def _relaxed(old: list[Limit], new: list[Limit]) -> Iterator[tuple[Limit, Limit]]:
    """The (old, new) limits that got looser.

    They are matched by what they compare, then by its shape, and last by being the only ones left.
    """
    new, old = cancel(new, old, lambda e: (e.key, e.amount.value), lambda e: (e.shape, e.amount.value))
    keys: tuple[Callable[[Limit], Hashable], ...] = (
        lambda each: each.key,
        lambda each: each.shape if each.amount.value else id(each),
        lambda each: each.sort if each.is_tolerance and each.amount.literals else id(each),
    )
    for key in keys:
        groups: dict[Hashable, tuple[list[Limit], list[Limit]]] = defaultdict(lambda: ([], []))
        for side, limits in enumerate((old, new)):
            for limit in limits:
                groups[key(limit)][side].append(limit)
        old, new = [], []
        for was, now in groups.values():
            if not (was and now) or (key is not keys[0] and len(was) != len(now)):
                old, new = old + was, new + now
                continue
            matched = zip(sorted(was, key=_slack), sorted(now, key=_slack), strict=False)
            yield from (each for each in matched if _is_looser(*each))


def _slack(limit: Limit) -> float:
    return limit.amount.value if limit.is_upper else -limit.amount.value


def _is_looser(was: Limit, now: Limit) -> bool:
    return _slack(now) > _slack(was) and not math.isclose(_slack(now), _slack(was))


def _shared_constants(
    change: Change, before: _Version, after: _Version
) -> Iterator[tuple[Function, Limit, Limit]]:
    """Constants that tests in other files use as limits."""
    for name, (value, module) in after.constants.items():
        old_value, old_module = before.constants.get(name, (value, module))
        if old_value.key != value.key and change.is_own(module.file.path) and name in change.index.limits:
            is_setting = not _is_gate(change, module) and not (names_tolerance(name) or names_error(name))
            is_setting &= not (_SCORE_FLOOR.search(name) or "thresh" in name.lower())
            was, now = (
                Limit(
                    node,
                    [],
                    "",
                    change.index.limits[name],
                    Limits(holder, side.visible(holder.file)).amount(node),
                )
                for node, holder, side in ((old_value, old_module, before), (value, module, after))
            )
            if not is_setting and was.amount.unknowns == now.amount.unknowns and _is_looser(was, now):
                yield module, was, now


def _origin(function: Function, was: Limit, now: Limit) -> tuple[Node, Function]:
    """The literal that changed, which may be a constant far from the check."""
    earlier = {node.text for node, _ in was.amount.literals}
    changed = (each for each in now.amount.literals if each[0].text not in earlier)
    return next(changed, (now.node, function))


def _hit(function: Function, was: Limit, now: Limit) -> Hit:
    node, holder = _origin(function, was, now)
    what = (
        "floor was lowered"
        if not now.is_upper
        else "tolerance was widened"
        if now.is_tolerance
        else "limit was raised"
    )
    old = f"{was.amount.value:g}" if was.amount.value or was.amount.literals else "exact equality"
    problem = f"a {what} from {old} to {now.amount.value:g} in {quoted(holder, node)}"
    hit = hit_at(holder, node, problem, "Restore it")
    hit.spans = [span_of(holder, node), span_of(function, now.node), *hit.spans[1:]]
    hit.subjects = (
        function.short_name,
        *(name for name in _assigned(node)),
        "tolerance",
        "threshold",
        "floor",
    )
    return hit


def _assigned(node: Node) -> list[str]:
    return [each.children[0].text for each in node.ancestors() if each.kind == "assign"][:1]
