"""Which of its parameters a function hands back, as `defineConfig`, `toArray` and `memoize` may."""

from collections.abc import Iterator

from livepath_audit.syntax.javascript.grammar import FUNCTIONS, parameters_of, unwrapped
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, first_part, part, text, walk

_LONGEST_HELPER = 1000
_NAMES = ("identifier", "shorthand_property_identifier_pattern")


def returned_parameters(function: Syntax) -> dict[Syntax, int]:
    """Each name in a `return` that can only be an argument, with the position of its parameter."""
    body = field(function, "body")
    if body is None or body.end_byte - body.start_byte > _LONGEST_HELPER or part(function, "*"):
        return {}
    plain = {
        text(field(each, "pattern") or each): position
        for position, each in enumerate(parameters_of(function))
        if not field(each, "value")
    }
    if not plain:
        return {}
    results: list[Syntax | None] = [body]
    if body.type == "statement_block":
        found = descendants(body, {"return_statement", *FUNCTIONS})
        results = [first_part(each) for each in found if each.type == "return_statement"]
    names = [each for result in results for each in _names_in(result) if text(each) in plain]
    rebound = {text(each) for each in walk(body, _NAMES) if _is_bound(each)} if names else set()
    return {each: plain[text(each)] for each in names if text(each) not in rebound}


def _names_in(result: Syntax | None) -> Iterator[Syntax]:
    """The variables that an expression may have as its value."""
    if (node := unwrapped(result)) is None:
        return
    if node.type == "identifier":
        yield node
    elif node.type == "ternary_expression":
        yield from _names_in(field(node, "consequence"))
        yield from _names_in(field(node, "alternative"))
    elif text(field(node, "operator")) in ("||", "??"):
        yield from _names_in(field(node, "left"))
        yield from _names_in(field(node, "right"))


def _is_bound(name: Syntax) -> bool:
    """Whether a name is declared or assigned here."""
    parent = name.parent
    if parent is None or parent.type == "binary_expression":
        return False
    is_target = name in (field(parent, "left"), field(parent, "name"), field(parent, "parameter"))
    return is_target or parent.type.endswith("pattern")
