"""How a deleted call is written in JavaScript.

No compiler rejects a stand-in of the wrong type, so its value is chosen by reading the callee: an argument
that the callee hands back in some form, or else the empty value of what it returns.
"""

import re
from collections.abc import Iterator, Sequence

from livepath_audit.syntax.javascript.grammar import (
    FUNCTIONS,
    arguments_of,
    parameter_name,
    parameters_of,
    unwrapped,
    user_of,
)
from livepath_audit.syntax.native.mutants import Templates
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, first_part, parts, text, walk
from livepath_audit.syntax.rewrites import KEEP

_EMPTY_BY_TYPE = {"boolean": "false", "number": "0", "string": '""', "void": "undefined"}
_EMPTY_BY_NODE = {
    **dict.fromkeys(("true", "false"), "false"),
    **dict.fromkeys(("string", "template_string"), '""'),
    **{"number": "0", "array": "[]", "object": "{}", "null": "null"},
}
_EMPTY_BY_METHOD = {
    "false": r"includes|some|every|has|test|startsWith|endsWith|is[A-Z]\w*",
    "[]": r"map|filter|flatMap|split|keys|values|entries",
    '""': r"join|trim\w*|to(?:Lower|Upper)Case|toString|toFixed|replace\w*|pad\w+",
    "0": r"round|floor|ceil|min|max|abs|length|size",
}
_KEEPS_TYPE = re.compile(
    r"trim\w*|to(?:Lower|Upper)Case|replace\w*|slice|filter|map|concat|sort|toSorted|pad\w+"
)
_COMPARES = re.compile(r"[!=]==?|[<>]=?|!|in|instanceof")


class ScriptTemplates(Templates):
    never = "false"
    # The braces keep an `else` that follows with its own `if`.
    statement = f"{{{{ if ({KEEP}) {{{{ {{0}} }}}} }}}}"
    trap = "((() => {{ throw new Error() }})(), {0})"
    checks_types = False

    def __init__(self, callees: Sequence[Syntax] = ()) -> None:
        """`callees` are the functions of the project that the call may mean."""
        self._callees = callees

    def choice(self, call: Syntax) -> str:
        return protected(call, f"({KEEP} ? {{0}} : {{value}})")

    def forced(self, condition: Syntax, truth: bool, evaluated: bool) -> str:
        return protected(condition, super().forced(condition, truth, evaluated))

    def passed(self, call: Syntax, code: str, value: str) -> list[str]:
        given = [text(each) for each in arguments_of(call)]
        if value == "true" or (
            value in given and any(_hands_back(e, given.index(value)) for e in self._callees)
        ):
            return [_promised(call, value)]
        is_guess = not self._callees and given[:1] == [value] and not _is_tested(call)
        return [_promised(call, value)] if is_guess else []

    def defaults(self, call: Syntax, code: str) -> list[str]:
        found = [value for each in self._callees for value in _empty_results(each)]
        user = user_of(call)
        if _is_tested(call):
            found.append("false")
        elif user.type == "binary_expression" and text(field(user, "operator")) in "+-*/":
            found.append("0")
        return [_promised(call, next(iter(found), "undefined"))]

    def ones(self, code: str) -> list[str]:
        return ["1"]


def protected(node: Syntax, template: str) -> str:
    """A statement that starts with a bracket would continue the line above, if that has no semicolon."""
    outer = node
    while (
        outer.parent and outer.parent.start_byte == node.start_byte and outer.type != "expression_statement"
    ):
        outer = outer.parent
    return f"void 0, {template}" if outer.type == "expression_statement" else template


def _promised(call: Syntax, value: str) -> str:
    is_chained = text(field(user_of(call), "property")) in ("then", "catch", "finally")
    return f"Promise.resolve({value})" if is_chained else value


def _is_tested(call: Syntax) -> bool:
    user = user_of(call)
    while user.type == "await_expression" or text(field(user, "operator")) == "&&":
        call, user = user, user_of(user)
    return unwrapped(field(user, "condition")) == call or text(field(user, "operator")) == "!"


def _results(function: Syntax) -> Iterator[Syntax]:
    """What a function returns, with the arms of choices taken apart, and locals replaced by their values."""
    body = field(function, "body")
    if body is None:
        return
    returns = (
        each for each in descendants(body, {"return_statement", *FUNCTIONS}) if each.type not in FUNCTIONS
    )
    pending: list[Syntax | None] = (
        list(map(first_part, returns)) if body.type == "statement_block" else [body]
    )
    values = {text(field(e, "name")): field(e, "value") for e in walk(body, ("variable_declarator",))}
    for each in pending:
        if (node := unwrapped(each)) is None:
            continue
        yield node
        if node.type == "identifier":
            pending.append(values.pop(text(node), None))
        elif node.type == "ternary_expression":
            pending += [field(node, "consequence"), field(node, "alternative")]
        elif node.type == "binary_expression" and not _COMPARES.fullmatch(text(field(node, "operator"))):
            pending += parts(node)
        elif node.type in ("object", "array", "template_string"):
            kept = ("spread_element", "template_substitution")
            pending += [first_part(inner) for inner in parts(node) if inner.type in kept]
        elif node.type == "call_expression" and (callee := field(node, "function")):
            if text(field(callee, "object")) == "Math":
                pending += arguments_of(node)
            elif _KEEPS_TYPE.fullmatch(text(field(callee, "property"))):
                pending.append(field(callee, "object"))


def _declared_result(function: Syntax) -> str:
    return re.sub(r"(?s)^Promise<(.*)>$", r"\1", text(first_part(field(function, "return_type"))))


def _hands_back(function: Syntax, position: int) -> bool:
    parameter = next(iter(parameters_of(function)[position:]), None)
    if parameter is None:
        return False
    taken, given = text(first_part(field(parameter, "type"))), _declared_result(function)
    if taken and given:
        return taken == given != "boolean"
    return any(text(each) == parameter_name(parameter) for each in _results(function))


def _empty_results(function: Syntax) -> Iterator[str]:
    declared = _declared_result(function)
    if declared in _EMPTY_BY_TYPE or declared.endswith("[]"):
        yield _EMPTY_BY_TYPE.get(declared, "[]")
    for node in _results(function):
        operator = text(field(node, "operator"))
        name = text(field(field(node, "function") or node, "property"))
        if node.type in _EMPTY_BY_NODE:
            yield _EMPTY_BY_NODE[node.type]
        elif _COMPARES.fullmatch(operator) or operator in ("-", "*", "/", "%"):
            yield "false" if _COMPARES.fullmatch(operator) else "0"
        yield from (value for value, names in _EMPTY_BY_METHOD.items() if re.fullmatch(names, name))
