"""What literals say, read from their syntax alone."""

from livepath_audit.analysis.facts import UNKNOWN, Const, Term
from livepath_audit.analysis.javascript.flow.values import NULL, UNDEFINED
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.javascript.grammar import string_of, unwrapped
from livepath_audit.syntax.javascript.names import key_of, member_key
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_CONSTANTS = {"true": terms.TRUE, "false": terms.FALSE, "null": NULL, "undefined": UNDEFINED}


def constant_of(node: Syntax | None) -> Term:
    """The value of a literal, and otherwise UNKNOWN."""
    if (node := unwrapped(node)) is None:
        return UNDEFINED
    if (content := string_of(node)) is not None:
        return UNKNOWN if "\\" in content else Const(content)
    return terms.number(text(node)) if node.type == "number" else _CONSTANTS.get(node.type, UNKNOWN)


def properties_of(node: Syntax | None) -> dict[str, Syntax]:
    """The values of an object literal, by their keys."""
    node = unwrapped(node)
    members = parts(node) if node is not None and node.type == "object" else []
    return {key_of(member_key(each)) or text(each): field(each, "value") or each for each in members}
