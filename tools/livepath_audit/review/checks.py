"""Finds a function's checks: its assertions, and the conditions under which it fails."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.review.values import COLLECTS, DataFlow, has_word, number, variable
from livepath_audit.syntax.tree import ORDERINGS, Function, Node

_BAD = re.compile(
    r"(?:fail|mismatch|violat|exceed|differ|diverg|regress|offend|outlier|problem|invalid)\w*|bad|wrong|err(?:or)?s?"
)
_GOOD = re.compile(
    r"ok|okay|good|pass(?:ed|es)?|success|valid|close|equal|same|match(?:es)?|correct|converged"
)
_CHECKER = re.compile(r"assert\w*|check\w*|verif\w+|expect\w*|validate|ensure|require|must|should|compare")
_RUNNER = re.compile(r"main|run|gate\w*|parity")
# Calls whose result is true, or more than zero, when what they are given is.
_KEEPS_TRUTH = re.compile(
    r"(?:any|all)(?:_of)?|sum|count(?:_if|_nonzero)?|nonzero|flatnonzero|argwhere|where|bool|int|float|len|size|numel"
    r"|item|mean|list|tolist|filter|find|position|is_some|collect|map|enumerate|next"
)
_FLIPS_TRUTH = ("none_of", "is_empty", "empty", "is_none", "logical_not")


@dataclass(slots=True)
class Check:
    """`claim` must be `holds`, or the function fails at `statement`."""

    statement: Node
    claim: Node
    holds: bool = True

    @property
    def key(self) -> str:
        return f"{self.holds} {self.claim.key}"


def names_checker(name: str) -> bool:
    return has_word(_CHECKER, name)


def checks_of(function: Function) -> Iterator[Check]:
    """Yields one check for each thing that a function requires, so `assert a and b` is two."""
    for node in function.nodes:
        if node.kind == "assert":
            yield from _split(node, node.children[0], True)
        elif node.kind == "if" and len(node.children) > 1:
            failing = [is_failure(arm, function) for arm in node.children[1:]]
            if any(failing):
                yield from _split(node, node.children[0], not failing[0])
        elif node.kind == "raise" and not _is_arm_of_if(node):
            yield Check(node, node)


def _is_arm_of_if(statement: Node) -> bool:
    block = statement.parent
    return bool(block and block.parent and "if" in (block.kind, block.parent.kind))


def _split(statement: Node, claim: Node, holds: bool) -> Iterator[Check]:
    if claim.kind == "not":
        yield from _split(statement, claim.children[0], not holds)
    elif claim.matches("logic", "and" if holds else "or"):
        for part in claim.children:
            yield from _split(statement, part, holds)
    else:
        yield Check(statement, claim, holds)


def is_failure(arm: Node, function: Function) -> bool:
    """Whether running this block raises, returns a failure or records one."""
    statements = arm.children if arm.kind == "block" else [arm]
    return any(_fails(statement, function) for statement in statements)


def _fails(statement: Node, function: Function) -> bool:
    while statement.matches("binary", "<<"):  # FAIL() << "why"
        statement = statement.children[0]
    value = statement.children[-1] if statement.children else statement
    if statement.kind in ("number", "string") and statement.nearest("return"):  # return wrong ? 1 : 0
        return _is_failing_result(statement, function)
    if statement.kind == "assert":
        return value.matches("constant", "false") or value.matches("number", "0")
    if statement.kind == "return":
        return _is_failing_result(value, function)
    if statement.kind == "assign":
        name = variable(statement.children[0])
        is_cleared = value.text in ("false", "0")
        return (
            has_word(_GOOD, name)
            if is_cleared
            else has_word(_BAD, name) and value.kind in ("constant", "number")
        )
    if statement.kind == "call" and statement.receiver and statement.text in COLLECTS:
        return has_word(_BAD, statement.receiver.dotted)
    return statement.kind == "raise"


def _is_failing_result(value: Node, function: Function) -> bool:
    if value.kind == "constant":
        return value.text == ("true" if has_word(_BAD, function.short_name) else "false")
    if value.matches("list", "tuple") and value.children:
        return _is_failing_result(value.children[0], function)
    if value.kind in ("call", "name"):
        return has_word(_BAD, value.text) and (value.kind == "call" or not value.text.islower())
    returns_status = (
        function.is_test or names_checker(function.short_name) or has_word(_RUNNER, function.short_name)
    )
    if value.kind == "string":
        return has_word(_BAD, value.text) or (returns_status and not has_word(_GOOD, value.text))
    return returns_status and bool(number(value))


def fails_when(node: Node, flow: DataFlow, seen: set[str] | None = None) -> bool | None:
    """Which truth value of an expression makes a check fail. None if no check depends on it."""
    parent, seen = node.parent, set() if seen is None else seen
    if parent is None:
        return None
    if parent.kind == "assert":
        return False
    if parent.kind == "if" and parent.children[0] is node:
        return _branch_fails_when(parent, flow, seen)
    if parent.kind == "assign":
        target = parent.children[0]
        return None if target is node else _variable_fails_when(variable(target), flow, seen)
    if parent.kind == "return":
        inner, name = parent.nearest("lambda"), flow.function.short_name
        return fails_when(inner, flow, seen) if inner else name == "main" or has_word(_BAD, name)
    keeps = _keeps_truth(parent, node)
    outer = None if keeps is None else fails_when(parent, flow, seen)
    return None if outer is None else outer == keeps


def _keeps_truth(parent: Node, node: Node) -> bool | None:
    """True if the parent is true when the node is, False if it negates the node, and otherwise None."""
    if parent.kind == "not" or (parent.kind in ("call", "member") and parent.text in _FLIPS_TRUTH):
        return False
    if parent.kind in ("call", "member"):
        return True if _KEEPS_TRUTH.fullmatch(parent.text) else None
    if parent.kind == "compare":
        return _comparison_keeps_truth(parent, is_left=parent.children[0] is node)
    if parent.kind == "block":
        is_result = parent.children[-1] is node and parent.parent and parent.parent.kind == "lambda"
        return True if is_result else None
    carries = parent.kind in ("logic", "each", "generator", "lambda", "index") or parent.matches(
        "binary", "&", "|"
    )
    return True if carries else None


def _comparison_keeps_truth(comparison: Node, is_left: bool) -> bool | None:
    """As above, for a comparison: `misses > 0` keeps the truth of `misses`, and `misses == 0` negates it."""
    other, operator = comparison.children[is_left], comparison.text
    is_nothing = other.text in ("0", "false", "none") or (other.kind == "list" and not other.children)
    if operator in ORDERINGS:
        return (">" in operator) == is_left if other.kind == "number" else None
    is_about_truth = operator in ("==", "is", "!=", "is not") and (is_nothing or other.text == "true")
    return is_nothing != (operator in ("==", "is")) if is_about_truth else None


def _variable_fails_when(name: str, flow: DataFlow, seen: set[str]) -> bool | None:
    if name in seen:
        return None
    seen.add(name)
    answers = (fails_when(read, flow, seen) for read in flow.reads(name))
    return next((answer for answer in answers if answer is not None), None)


def _branch_fails_when(branch: Node, flow: DataFlow, seen: set[str]) -> bool | None:
    arms = branch.children[1:]
    failing = [is_failure(arm, flow.function) or _feeds_failure(arm, flow, seen) for arm in arms]
    if any(failing):
        return failing[0]
    # `if fine: return`, and then the failure.
    leaves = arms and any(each.kind in ("return", "jump") for each in arms[0].children)
    siblings = branch.parent.children if branch.parent else ()
    after = siblings[siblings.index(branch) + 1 :] if leaves else ()
    return False if any(_fails(each, flow.function) for each in after) else None


def _feeds_failure(arm: Node, flow: DataFlow, seen: set[str]) -> bool:
    """Whether a block counts, collects or flags something that makes a later check fail."""
    for statement in arm.children if arm.kind == "block" else ():
        if statement.kind == "call" and statement.receiver and statement.text in COLLECTS:
            name, truth = variable(statement.receiver), True
        elif statement.kind == "assign" and statement.children[-1].text in ("true", "false", "1"):
            name, truth = variable(statement.children[0]), statement.children[-1].text != "false"
        else:
            continue
        if _variable_fails_when(name, flow, seen) is truth:
            return True
    return False
