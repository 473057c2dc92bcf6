"""Maxima of errors, and minima of scores, that lose a NaN on the way to a check."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.review.checks import fails_when
from livepath_audit.review.quantities import Quantities, names_error, names_limit
from livepath_audit.review.rules.nan.rejection import rejects_nan
from livepath_audit.review.values import variable
from livepath_audit.syntax.tree import ORDERINGS, Function, Idioms, Node, last_name

_ALWAYS_DROPS = re.compile(r"nan(?:max|min|mean|sum|median)|nan_to_num|f(?:max|min)[fl]?")
_OF_TWO = ("max", "MAX", "min", "MIN")
_FOLDS = ("fold", "reduce", "accumulate", "transform_reduce", "inner_product")
_GEOMETRY = re.compile(r"(?i)dist|chebyshev|norm|metric|step|jump|range|extent")


@dataclass
class _Fold:
    """A reduction to a maximum or a minimum."""

    node: Node
    folded: list[Node]
    # The variable that keeps the extreme so far.
    accumulator: str
    is_minimum: bool


def hides_nan(node: Node, values: Quantities, callers: list[Function]) -> bool:
    fold = _by_hand(node) if node.kind == "if" else _by_call(node, values.function.file.idioms)
    if fold is None or not _is_of_measures(fold, values):
        return False
    too_late: set[Node | str] = {node, fold.accumulator or node}
    is_whole = values.is_integral(node) and not values.is_floating(node)
    return not (is_whole or rejects_nan(fold.folded, values, too_late)) and _is_checked(fold, values, callers)


def _is_checked(fold: _Fold, values: Quantities, callers: list[Function]) -> bool:
    node, is_floating = fold.node, values.is_floating(fold.node)
    starts = values.reads(fold.accumulator) if node.kind == "if" and fold.accumulator else [node]
    uses = list(_uses(starts, values))
    checks = [use for use in uses if use.kind != "return" and node not in use.ancestors()]
    if any(is_floating or _is_numeric(each, values) for each in checks):
        return True
    if "." in fold.accumulator:  # A field, which another method checks.
        return names_error(fold.accumulator.rpartition(".")[2])
    is_returned = any(use.kind == "return" for use in uses)
    return is_returned and _is_checked_by_callers(values.function, callers, is_floating)


def _drops(callee: Node, idioms: Idioms) -> bool:
    """Whether a function drops NaN. A language's own `max` does, and those of numpy and torch do not."""
    name, is_builtin = last_name(callee.text), callee.kind == "name" or idioms.max_ignores_nan
    is_extreme = name in (*_OF_TWO, "max_element", "min_element")
    return bool(_ALWAYS_DROPS.fullmatch(name)) or (is_extreme and is_builtin)


def _assigned_to(node: Node) -> str:
    assignment = node.parent
    while assignment and assignment.kind in ("call", "member", "block", "if"):  # As in `float(max(...))`.
        assignment = assignment.parent
    return variable(assignment.children[0]) if assignment and assignment.kind == "assign" else ""


def _by_call(node: Node, idioms: Idioms) -> _Fold | None:
    is_fold = node.text in _FOLDS
    candidates = [each for each in node.arguments if each.dotted] if is_fold else node.children[:1]
    callee = next((each for each in candidates if _drops(each, idioms)), None)
    if callee is None or not node.arguments:
        return None
    target = _assigned_to(node)
    return _Fold(node, _folded_by(node, target, idioms), target, "min" in callee.text.lower())


def _folded_by(call: Node, accumulator: str, idioms: Idioms) -> list[Node]:
    folded = [each for each in call.operands if not accumulator or each.dotted != accumulator]
    step = call.nearest("lambda")
    if step and step.parent and step.parent.text in _FOLDS:
        # Another function of the same fold may compute what this one folds.
        return folded + [each for each in step.parent.arguments if each.kind == "lambda" and each is not step]
    # A NaN that comes first is kept, unless a later round replaces it.
    keeps_first = (
        not idioms.max_ignores_nan and call.text in _OF_TWO and len(folded) == len(call.operands) > 1
    )
    return folded[1:] if keeps_first and not step else folded


def _by_hand(branch: Node) -> _Fold | None:
    """Recognises `if e > worst: worst = e` and `e > worst ? e : worst`."""
    condition, *arms = branch.children
    if not (arms and condition.matches("compare", *ORDERINGS)):
        return None
    left, compared = condition.children[0].key, {each.key for each in condition.children}
    for statement in arms[0].children if arms[0].kind == "block" else ():
        if statement.matches("assign", "=") and {each.key for each in statement.children} == compared:
            target, value = statement.children
            return _Fold(branch, [value], variable(target), (value.key == left) == ("<" in condition.text))
    if {_result(arm).key for arm in arms} != compared:
        return None
    name = _assigned_to(branch)
    folded = [each for each in condition.children if not name or each.dotted != name]
    return _Fold(branch, folded, name, (_result(arms[0]).key == left) == ("<" in condition.text))


def _result(arm: Node) -> Node:
    while arm.kind in ("block", "return") and len(arm.children) == 1:
        arm = arm.children[0]
    return arm


def _is_of_measures(fold: _Fold, values: Quantities) -> bool:
    if fold.is_minimum:
        return any(map(values.is_score, fold.folded))
    if fold.node.text == "nan_to_num" and any(map(values.error, fold.node.ancestors())):
        return True
    is_running = any(each.dotted == fold.accumulator for each in fold.node.walk())
    is_named = is_running and names_error(fold.accumulator.replace("worst", ""))
    return is_named or any(map(values.error, fold.folded))


def _is_numeric(check: Node, values: Quantities) -> bool:
    """Whether a check compares floats. Without declared types, a named limit is taken to show that."""
    return values.is_floating(check) or (
        any(map(names_limit, check.names - {"max", "min"})) and not values.is_integral(check)
    )


def _is_checked_by_callers(helper: Function, callers: list[Function], is_floating: bool) -> bool:
    unguarded = []
    for caller in (each for each in callers if helper.short_name in each.names):
        values = Quantities(caller)
        for call in (node for node in caller.find("call") if node.text == helper.short_name):
            checks = [use for use in _uses([call], values) if use.kind != "return"]
            if checks and (is_floating or any(_is_numeric(use, values) for use in checks)):
                unguarded.append(not rejects_nan(call.arguments, values, {call}))
    if unguarded:
        return any(unguarded)
    is_geometry = not helper.is_test_code and _GEOMETRY.search(helper.short_name)
    return names_error(helper.short_name) or (is_floating and not is_geometry)


def _uses(starts: list[Node], values: Quantities) -> Iterator[Node]:
    """The deciding comparisons, assertions and returns that some values reach."""
    pending, seen = list(starts), set()
    while pending:
        consumer = _consumer(pending.pop())
        if consumer is None:
            continue
        if consumer.kind == "assign":
            name = variable(consumer.children[0])
            pending += [] if name in seen else values.reads(name)
            seen.add(name)
        elif consumer.kind != "compare" or _decides(consumer, values):
            yield consumer


def _consumer(node: Node) -> Node | None:
    for parent in node.ancestors():
        if parent.kind in ("string", "raise") or (parent.kind == "if" and parent.children[0] is node):
            return None
        is_result = parent.kind == "return" and not parent.nearest("lambda")
        is_stored = parent.kind == "assign" and parent.children[-1] is node
        if is_result or is_stored or parent.kind in ("assert", "compare"):
            return parent
        node = parent
    return None


def _decides(comparison: Node, values: Quantities) -> bool:
    """Whether it is a check, or ends an iteration."""
    outer = next((each for each in comparison.ancestors() if each.kind not in ("logic", "not")), comparison)
    leaves = outer.kind == "if" and any(any(arm.find("jump", "return")) for arm in outer.children[1:])
    return leaves or outer.kind == "loop" or fails_when(comparison, values) is not None
