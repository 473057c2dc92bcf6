"""The calls of test frameworks, read as the `assert` or `raise` that they stand for."""

import re

from livepath_audit.syntax.tree import Node, call

# The name of the call that stands for "these two are within this of each other".
NEAR = "near"
_ASSERTION = re.compile(
    r"(?:debug_|prop_|static_|np_)?assert_?(\w*)!?|(?:[A-Z]+_)*(?:D?ASSERT|EXPECT|D?CHECK|REQUIRE|VERIFY)_?(\w*)"
    r"|ensure!|raises|warns|deprecated_call"
)
_RELATIONS = {
    **dict.fromkeys(("eq", "equal", "equals", "streq", "arrayequal"), "=="),
    **dict.fromkeys(("ne", "notequal", "strne"), "!="),
    **dict.fromkeys(("lt", "less", "arrayless"), "<"),
    **dict.fromkeys(("le", "lessequal"), "<="),
    **dict.fromkeys(("gt", "greater"), ">"),
    **dict.fromkeys(("ge", "greaterequal"), ">="),
    "is": "is",
    "isnot": "is not",
    "in": "in",
    "notin": "not in",
}
_FAILS = re.compile(
    r"(?:panic|bail|unreachable|todo|unimplemented)!|abort|terminate|\w+_ABORT|FAIL(?:_CHECK)?|ADD_FAILURE(?:_AT)?"
    r"|GTEST_FAIL|BOOST_(?:FAIL|ERROR)|fail|die|fatal"
)


def interpret(node: Node) -> Node:
    """The call itself, unless it asserts or fails."""
    arguments = node.arguments
    exits = node.text in ("exit", "_exit") and arguments and arguments[0].text not in ("0", "EXIT_SUCCESS")
    # A stream's `fail()` only asks.
    is_plain = not node.receiver or node.receiver.text in ("self", "pytest")
    if exits or (is_plain and _FAILS.fullmatch(node.text)):
        return Node("raise", "", node.line, node)
    found = _ASSERTION.fullmatch(node.text)
    if not found:
        return node
    relation = (found[1] or found[2] or "").lower().replace("_", "")
    return Node("assert", node.text, node.line, _claim(node, relation, arguments))


def _claim(node: Node, relation: str, arguments: list[Node]) -> Node:
    if node.text in ("raises", "warns", "deprecated_call") or not arguments:
        return node
    if relation in ("", "true", "message", "unary"):
        return arguments[0]
    if relation in ("false", "unaryfalse"):
        return Node("not", "", node.line, arguments[0])
    if relation in ("isnone", "isnotnone"):
        operator, nothing = "is not" if "not" in relation else "is", Node("constant", "none", node.line)
        return Node("compare", operator, node.line, arguments[0], nothing)
    if relation in _RELATIONS and len(arguments) > 1:
        return Node("compare", _RELATIONS[relation], node.line, *arguments[:2])
    return call(Node("name", NEAR, node.line), arguments) if relation == NEAR else node
