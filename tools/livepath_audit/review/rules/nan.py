"""`nan-accepted`: a numeric check that a NaN gets through.

A comparison that asks whether a value is bad is false for NaN, which then counts as good. A maximum of
errors, or a minimum of scores, may lose a NaN on the way to its check. Neither is a fault if the function
rejects NaN first.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache

from livepath_audit.review.change import Change, introduced
from livepath_audit.review.checks import fails_when
from livepath_audit.review.model import Fault, RuleResult, quoted
from livepath_audit.review.quantities import Confidence, Quantities, names_error, names_limit
from livepath_audit.review.values import is_float, number, variable, words
from livepath_audit.syntax.assertions import NEAR
from livepath_audit.syntax.tree import ORDERINGS, Function, Idioms, Node, last_name

_ALWAYS_DROPS = re.compile(r"nan(?:max|min|mean|sum|median)|nan_to_num|f(?:max|min)[fl]?")
_OF_TWO = ("max", "MAX", "min", "MIN")
_FOLDS = ("fold", "reduce", "accumulate", "transform_reduce", "inner_product")
_GEOMETRY = re.compile(r"(?i)dist|chebyshev|norm|metric|step|jump|range|extent")
_NAN_TEST = re.compile(r"is_?(?:nan|finite|normal)f?|notna|isna|fpclassify|nans?|(?:all)?finite")
_CLOSENESS = ("allclose", "isclose", "assert_close", "assertAlmostEqual", NEAR)


def check(change: Change) -> RuleResult:
    callers = [pair.new for pair in change.pairs]
    return RuleResult(len(change.reviewed), introduced(change, lambda function: _faults(function, callers)))


def _faults(function: Function, callers: list[Function]) -> Iterator[Fault]:
    values, test, lines = Quantities(function), function.file.idioms.is_finite, set()
    folds = {node for node in function.find("call", "if") if hides_nan(node, values, callers)}
    # One fix covers both a fold and the comparison of its result, so only the fold is reported.
    folded = {each for fold in folds for each in fold.walk()}
    for node in function.find("call", "if", "compare", "keyword"):
        if node.line in lines:
            continue
        if node in folds:
            problem = f"{quoted(function, node)} drops a NaN, so a check on its result passes"
            repair = f"Require {test} of each value before it is folded in; the result no longer shows it"
        elif lets_nan_pass(node, values) and folded.isdisjoint(values.backward_slice(node)):
            problem = f"the comparison in {quoted(function, node)} is false for NaN, so a NaN passes"
            repair = f"Fail unless the good case holds, as in `error <= limit`, or require {test} first"
        elif equates_nans(node, function):
            problem = f"{quoted(function, node)} takes two NaNs for a match"
            repair = f"Drop `{node.text}`, or assert where the NaNs are expected"
        else:
            continue
        lines.add(node.line)
        yield node, problem, repair


def lets_nan_pass(node: Node, values: Quantities) -> bool:
    if not node.matches("compare", *ORDERINGS) or fails_when(node, values) is not True:
        return False
    larger, smaller = sides(node)
    if _is_error_over_limit(larger, smaller, values):
        return not rejects_nan([larger], values)
    is_floor = number(larger) != 0 and (values.is_floating(larger) or names_limit(larger.text))
    is_score = values.is_score(smaller) or _is_fractional_score(smaller, larger, values)
    return is_floor and is_score and not rejects_nan([smaller], values)


def _is_fractional_score(measure: Node, floor: Node, values: Quantities) -> bool:
    """Whether a `score` is a fraction. One that counts points cannot be NaN."""
    is_fraction = values.is_floating(measure, floor) or "floor" in words(floor.text)
    return "score" in words(measure.text) and is_fraction and not values.is_integral(measure)


def _is_error_over_limit(measure: Node, limit: Node, values: Quantities) -> bool:
    evidence = values.error(measure)
    if evidence is Confidence.COMPUTED:
        is_whole = limit.kind == "number" and not is_float(limit)
        return values.is_floating(measure, limit) or not (is_whole or values.is_integral(measure, limit))
    # `delta > 0.0` asks for a sign, and `tolerance > 1.0` is about the tolerance itself.
    if number(limit) == 0 or number(measure) is not None or values.is_tolerance(measure):
        return False
    is_named = evidence is Confidence.NAMED
    if not (is_named or values.is_tolerance(limit)) or values.is_integral(measure):
        return False
    is_one_error = is_named and not measure.text.endswith("s")
    return values.is_floating(measure, limit) or (is_one_error and names_limit(limit.text))


def equates_nans(node: Node, function: Function) -> bool:
    if not (node.matches("keyword", "equal_nan", "nan_ok") and node.children[0].matches("constant", "true")):
        return False
    # A test that speaks of NaN elsewhere means it.
    others = (each.text for root in (function.body, *function.marks) for each in root.walk())
    means_it = any("nan" in each.lower() and each != node.text for each in (function.name, *others))
    return not means_it and node.nearest("assert") is not None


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


def sides(comparison: Node) -> tuple[Node, Node]:
    """The side that is larger when it is true, and the smaller."""
    left, right = comparison.children
    return (left, right) if ">" in comparison.text else (right, left)


def rejects_nan(measured: list[Node], values: Quantities, too_late: Container[Node | str] = ()) -> bool:
    """Whether the function fails if a measured value is NaN.

    `too_late` holds the expressions and variables that have already dropped the NaN.
    """
    inputs = {name for each in measured for name in values.inputs(each, too_late)}
    for node, is_test in _rejections(values):
        if any(each in too_late or each.dotted in too_late for each in values.backward_slice(node)):
            continue
        tested = values.inputs(node)
        # Where fields or calls hold the data, there is no telling what a test is about.
        is_opaque = not (tested and inputs) or "self" in tested | inputs
        if (tested & inputs or is_opaque) if is_test else (inputs and inputs <= tested):
            return True
    return False


@lru_cache(maxsize=4)
def _rejections(values: Quantities) -> list[tuple[Node, bool]]:
    """What fails on a NaN, and whether it tests for one outright."""
    nodes = values.function.find("call", "compare")
    tests = [(node, _tests_for_nan(node) or _calls_nan_test(node, values)) for node in nodes]
    return [(node, is_test) for node, is_test in tests if is_test or _asserts_closeness(node, values)]


def _tests_for_nan(node: Node) -> bool:
    if node.kind == "compare":
        return node.text in ("==", "!=") and node.children[0].key == node.children[1].key
    if node.kind != "call" or node.text.startswith("nan"):
        return False
    passed = [last_name(each.text) for each in node.arguments if each.dotted]
    named = [node.text, *words(node.text), *(name for name in passed if name.startswith("is"))]
    return any(map(_NAN_TEST.fullmatch, named))


def _calls_nan_test(node: Node, values: Quantities) -> bool:
    helper = values.helper(node)
    return helper is not None and any(map(_tests_for_nan, helper.nodes))


def _asserts_closeness(node: Node, values: Quantities) -> bool:
    """Whether a node asserts something like `error <= limit`, which is false for NaN and so rejects it."""
    if node.matches("compare", *ORDERINGS):
        larger, smaller = sides(node)
        is_closeness = bool(values.error(smaller)) or values.is_score(larger)
    else:
        is_closeness = node.matches("call", *_CLOSENESS) and "equal_nan" not in node.keywords
    return is_closeness and fails_when(node, values) is False
