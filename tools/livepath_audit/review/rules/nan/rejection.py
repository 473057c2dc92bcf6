"""Whether a function keeps NaN away from a check."""

import re
from collections.abc import Container
from functools import lru_cache

from livepath_audit.review.checks import fails_when
from livepath_audit.review.quantities import Quantities
from livepath_audit.review.values import words
from livepath_audit.syntax.assertions import NEAR
from livepath_audit.syntax.tree import ORDERINGS, Node, last_name

_NAN_TEST = re.compile(r"is_?(?:nan|finite|normal)f?|notna|isna|fpclassify|nans?|(?:all)?finite")
_CLOSENESS = ("allclose", "isclose", "assert_close", "assertAlmostEqual", NEAR)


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
