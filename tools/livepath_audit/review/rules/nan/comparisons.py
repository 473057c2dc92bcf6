"""Comparisons that ask whether a value is bad. They are false for NaN, which then counts as good."""

from livepath_audit.review.checks import fails_when
from livepath_audit.review.quantities import Confidence, Quantities, names_limit
from livepath_audit.review.rules.nan.rejection import rejects_nan, sides
from livepath_audit.review.values import is_float, number, words
from livepath_audit.syntax.tree import ORDERINGS, Function, Node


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
