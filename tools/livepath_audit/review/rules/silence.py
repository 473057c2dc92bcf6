"""`swallowed-error` and `silent-default`: a failure that is dropped, or replaced by a made-up value."""

import re
from collections.abc import Iterator

from livepath_audit.review.change import Change, introduced
from livepath_audit.review.model import Fault, RuleResult, quoted
from livepath_audit.review.values import number
from livepath_audit.syntax.tree import LITERALS, Function, Node, last_name

# These exceptions are used for control flow, and do not report a failure.
_SIGNALS = {"StopIteration", "StopAsyncIteration", "KeyboardInterrupt", "CancelledError", "GeneratorExit"}
_SIGNALS |= {"ImportError", "ModuleNotFoundError", "Empty", "Full"}
_BROAD = {"Exception", "BaseException"}
_FALLIBLE = re.compile(r"parse|ok|try_\w+|read\w*|var|open|from_str\w*|from_utf8|load\w*|metadata")
_EMPTY_VALUES = ("default", "new", "vec!", "dict", "list", "set", "tuple")


def check_swallowed(change: Change) -> RuleResult:
    return RuleResult(len(change.reviewed), introduced(change, _swallowed))


def check_defaults(change: Change) -> RuleResult:
    return RuleResult(len(change.reviewed), introduced(change, _defaults))


def _handlers(function: Function) -> Iterator[tuple[Node, list[Node]]]:
    """Each handler or `Err` arm, with its statements."""
    arms = function.find("case", "if") if function.file.idioms.has_result_types else []
    handlers = [node for node in function.find("handler") if not _is_expected(node, function)]
    for node in (*handlers, *filter(_is_error_arm, arms)):
        yield node, [each for each in node.children[1].children if not _is_nothing(each)]


def _is_error_arm(node: Node) -> bool:
    head = node.children[0]
    pattern = head.children[0] if head.kind == "assign" else head
    return (
        len(node.children) > 1 and (node.kind == "case" or head.kind == "assign") and "Err" in pattern.names
    )


def _is_expected(handler: Node, function: Function) -> bool:
    """Whether a handler catches a control-flow exception, or one that a test expects."""
    caught = handler.children[0].names
    if caught & _SIGNALS and not any(name.endswith("Error") for name in caught - _SIGNALS):
        return True
    return (
        function.is_test_code and handler.parent is not None and any(handler.parent.find("raise", "assert"))
    )


def _is_nothing(statement: Node) -> bool:
    is_unit = statement.matches("other", "unit_expression") or (
        statement.kind == "block" and not statement.children
    )
    return is_unit or statement.kind == "jump" or (statement.kind == "return" and not statement.children)


def _is_made_up(value: Node) -> bool:
    """Whether a value is a literal, an empty container or a default."""
    if value.kind == "call":
        arguments = [each for each in value.arguments if not (each.kind == "list" and not each.children)]
        is_wrapper = value.text in ("Ok", "Some") and all(map(_is_made_up, arguments))
        return is_wrapper or (value.text in _EMPTY_VALUES and not arguments)
    is_named = value.kind == "name" and (value.text == "None" or "default" in last_name(value.text).lower())
    return is_named or number(value) is not None or (value.kind in (*LITERALS, "list") and not value.children)


def _swallowed(function: Function) -> Iterator[Fault]:
    repair = "Handle it, report it, or let it through"
    for node, statements in _handlers(function):
        if not statements:
            yield node, f"{quoted(function, node)} drops the error", repair
    for node in function.find("call", "assign"):
        if node.kind == "call":
            is_dropped = node.text == "suppress" and bool(node.names & _BROAD)
            is_dropped |= function.file.idioms.has_result_types and node.text == "ok" and node.is_statement
        else:
            target, value = node.children[0], node.children[-1]
            is_dropped = function.file.idioms.has_result_types and target.text == "_" and value.kind == "call"
        if is_dropped:
            yield node, f"{quoted(function, node)} drops any error", repair


def _defaults(function: Function) -> Iterator[Fault]:
    repair = "Fail with the cause, or tell the user that a default was used"
    for node, statements in _handlers(function):
        values = [each.children[-1] if each.kind in ("return", "assign") else each for each in statements]
        # Returning false is how a predicate reports a failure.
        if values and all(_is_made_up(each) and each.text not in ("true", "false") for each in values):
            yield node, f"{quoted(function, node)} replaces the error with a default", repair
    for node in filter(_falls_back, function.find("call")):
        yield node, f"{quoted(function, node)} uses a default when the value is missing or bad", repair


def _falls_back(call: Node) -> bool:
    arguments, receiver = call.arguments, call.receiver
    if call.text in ("unwrap_or", "unwrap_or_default", "unwrap_or_else", "value_or") and receiver:
        is_fallible = call.text == "value_or" or any(
            _FALLIBLE.fullmatch(e.text) for e in receiver.find("call")
        )
        fallbacks = [each.children[-1] if each.kind == "lambda" else each for each in arguments]
        return is_fallible and all(map(_is_made_up, fallbacks))
    is_lookup = (call.text, len(arguments)) in (("get", 2), ("getattr", 3))
    return is_lookup and arguments[-2].kind == "string" and number(arguments[-1]) is not None
