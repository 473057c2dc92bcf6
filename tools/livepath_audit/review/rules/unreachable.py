"""`unreachable-statement`: new statements of a live function that can never run."""

from collections.abc import Iterator

from livepath_audit.review.change import Change, introduced
from livepath_audit.review.model import Fault, RuleResult, quoted
from livepath_audit.review.rules import undefined_macros
from livepath_audit.syntax.tree import Function, Node

_REPAIR = "Let it run, or delete it"


def check(change: Change) -> RuleResult:
    current = {pair.new for pair in change.reviewed}

    def faults(function: Function) -> list[Fault]:
        found = [] if function.is_test_code or function.is_misread else list(_unreachable(function))
        return found if found and (function not in current or change.is_live(function)) else []

    return RuleResult(len(change.reviewed), [*introduced(change, faults), *undefined_macros.hits(change)])


def _unreachable(function: Function) -> Iterator[Fault]:
    for node in function.find("if"):
        if _is_false(node.children[0]) and _acts(node.children[1]):
            yield node, f"{quoted(function, node)} is never true", _REPAIR
    # In other languages a label or a conditional directive may stand between two statements.
    for block in function.body.find("block") if function.file.path.endswith(".py") else ():
        for last, following in zip(block.children, block.children[1:], strict=False):
            if last.kind in ("return", "raise", "jump") and _acts(following):
                problem = f"{quoted(function, following)} stands after {quoted(function, last)}"
                yield following, f"{problem}, so it never runs", _REPAIR
                break


def _is_false(condition: Node) -> bool:
    if condition.matches("logic", "and"):
        return any(map(_is_false, condition.children))
    return condition.matches("constant", "false") or condition.matches("number", "0")


def _acts(node: Node) -> bool:
    """Imports for a packager, a `yield` that makes a generator and a spare `return` are not meant to run."""
    return any(node.find("assign", "call")) and node.kind != "raise"
