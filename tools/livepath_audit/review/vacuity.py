"""Checks that cannot fail: they hold whatever the code does, never run, or have their failure caught."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache

from livepath_audit.review.checks import Check
from livepath_audit.review.values import DataFlow, number, words
from livepath_audit.syntax.assertions import NEAR
from livepath_audit.syntax.tree import LITERALS, Function, Node

_COMPARE: dict[str, Callable[[float, float], bool]] = {
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt},
    **{">=": operator.ge, "is": operator.eq, "is not": operator.ne},
}
_OPPOSITES = ({"==", "!="}, {"is", "is not"}, {"in", "not in"}, {"is_ok", "is_err"}, {"is_some", "is_none"})
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_NEVER_NEGATIVE = ("len", "size", "length", "count", "abs", "fabs")
_COMPARES_TWO = re.compile(
    rf"(?i){NEAR}|(?:all|is)close|(?:array_)?equal|(?:assert|expect)\w*(?:close|eq|equal)!?"
)
_CATCHES_ASSERTIONS = {"AssertionError", "Exception", "BaseException"}
# A test of equality itself may well compare a thing with itself.
_ABOUT_EQUALITY = re.compile(r"equality|reflexiv\w+|nan|operators?")


def why_it_cannot_fail(check: Check, flow: DataFlow) -> str:
    """Why a check cannot fail. Empty if it can."""
    if reason := why_failure_is_ignored(check.statement, flow.function):
        return reason
    return "always holds" if _ConstantFolder(flow).of(check.claim) is check.holds else ""


def why_failure_is_ignored(statement: Node, function: Function) -> str:
    """Why a failure of this statement could never fail the function. Empty if it could."""
    node = statement
    for parent in statement.ancestors():
        if parent.kind == "block" and node in _after_exit(parent):
            return "comes after a return"
        if _is_never_entered(node, parent):
            return "never runs"
        if function.file.idioms.assertions_raise and _swallows(node, parent):
            return "has its failure caught and dropped"
        node = parent
    return ""


@lru_cache(maxsize=16)
def _after_exit(block: Node) -> set[Node]:
    """The statements that follow a return, unless a label lets a `goto` past it."""
    statements = block.children
    if any(each.matches("other", "labeled_statement") for each in statements):
        return set()
    first = next((at for at, each in enumerate(statements) if each.kind == "return"), len(statements))
    return set(statements[first + 1 :])


def _is_never_entered(node: Node, parent: Node) -> bool:
    if parent.matches("loop", "for") and node is parent.children[-1]:
        source = parent.children[1]
        is_no_range = source.matches("call", "range") and [each.text for each in source.arguments] == ["0"]
        return is_no_range or (source.kind == "list" and not source.children)
    is_first_arm = parent.kind == "if" and parent.children[1:2] == (node,)
    condition = parent.children[0]
    return is_first_arm and (condition.matches("constant", "false") or condition.matches("number", "0"))


def _swallows(node: Node, parent: Node) -> bool:
    """Whether the parent catches and drops an assertion that fails in the node."""
    if parent.kind == "with":
        return any(
            each.matches("call", "suppress") and each.names & _CATCHES_ASSERTIONS for each in parent.children
        )
    if parent.kind != "try" or node is not parent.children[0]:
        return False
    handlers = (each for each in parent.children if each.kind == "handler")
    first = next((each for each in handlers if each.children[0].names & _CATCHES_ASSERTIONS), None)
    if first is None:
        return False
    quiet = ("print", "skip", "xfail", "warn", "warning", "info", "debug", "error", "exception", "print_exc")
    return not any(
        each.kind != "call" or each.text not in quiet
        for each in first.find("raise", "assert", "assign", "call")
    )


class _ConstantFolder:
    """Evaluates the expressions whose value does not depend on the code under test."""

    def __init__(self, flow: DataFlow) -> None:
        self._flow = flow

    def of(self, node: Node) -> bool | None:
        """The truth of an expression, or None if it is not constant."""
        node = self._resolved(node)
        if (value := self._number(node)) is not None:
            return bool(value)
        if node.kind in ("string", "lambda") or node.matches("list", "tuple", "list"):
            return bool(node.text if node.kind == "string" else node.children)
        if node.matches("each", "lazy") or (
            node.matches("call", "isinstance") and node.children[-1].text == "object"
        ):
            return True
        if node.kind == "not":
            return None if (inner := self.of(node.children[0])) is None else not inner
        if node.kind == "logic":
            return self._of_logic(node)
        if node.kind == "compare":
            return self._of_comparison(node)
        is_pair = node.kind == "call" and _COMPARES_TWO.fullmatch(node.text) and len(node.arguments) > 1
        return True if is_pair and self._is_same(*node.arguments[:2]) else None

    def _of_logic(self, node: Node) -> bool | None:
        truths, decisive = list(map(self.of, node.children)), node.text == "or"
        if decisive in truths or _are_opposite(*node.children[:2]) or _are_opposite(*node.children[1::-1]):
            return decisive
        return None if None in truths else not decisive

    def _of_comparison(self, node: Node) -> bool | None:
        left, right = map(self._resolved, node.children)
        if node.text not in _COMPARE:
            return None
        if (a := self._number(left)) is not None and (b := self._number(right)) is not None:
            return _COMPARE[node.text](a, b)
        if right.matches("call", "approx") and right.arguments:
            right = self._resolved(right.arguments[0])
        if self._is_same(node.children[0], node.children[1]) or self._is_same(left, right):
            return _COMPARE[node.text](0, 0)
        size, floor = (left, right) if node.text == ">=" else (right, left)
        is_size = node.text in (">=", "<=") and size.matches("call", *_NEVER_NEGATIVE)
        return True if is_size and number(floor) == 0 else None

    def _resolved(self, node: Node) -> Node:
        """Replaces a variable with the literal or variable assigned to it, if nothing can change it."""
        for _ in range(8):
            value = self._flow.only_value(node) if node.kind == "name" else None
            if value is None or any(value.find("call", "member", "index", "lambda", "list", "each", "other")):
                break
            if self._may_change(node, value):
                break
            node = value
        return node

    def _may_change(self, name: Node, value: Node) -> bool:
        function = self._flow.function
        if not function.file.idioms.is_compiled:
            return any(each.text in ("Global", "Nonlocal") for each in function.find("other"))
        # The tree does not show references, so any call may change its arguments. Assignment may also copy.
        uses = self._flow.reads(name.text)
        is_handed_over = any(
            use.parent and use.parent.kind not in ("compare", "assert", "binary", "not") for use in uses
        )
        return (
            is_handed_over or any(value.find("name")) or function.types.get(name.text, "auto")[:1].isupper()
        )

    def _number(self, node: Node, depth: int = 0) -> float | None:
        node = self._resolved(node)
        if node.kind == "constant":
            return {"true": 1.0, "false": 0.0}.get(node.text)
        if node.kind == "binary" and node.text in _ARITHMETIC and depth < 6:
            left, right = (self._number(each, depth + 1) for each in node.children)
            return None if left is None or right is None else _ARITHMETIC[node.text](left, right)
        return number(node)

    def _is_same(self, left: Node, right: Node) -> bool:
        """Whether two expressions must be equal.

        Two identical calls need not be, as in a test of determinism.
        """
        if left.key != right.key or any(each.text not in _NEVER_NEGATIVE for each in left.find("call")):
            return False
        return left.kind in LITERALS or not any(
            map(_ABOUT_EQUALITY.fullmatch, words(self._flow.function.name))
        )


def _are_opposite(one: Node, other: Node) -> bool:
    if one.kind == "not":
        return one.children[0].key == other.key
    operands = [[each.key for each in (n.operands if n.kind == "call" else n.children)] for n in (one, other)]
    return {one.text, other.text} in _OPPOSITES and operands[0] == operands[1]
