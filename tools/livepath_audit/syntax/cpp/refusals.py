"""What a refusal is in C and C++: code that ends by throwing, aborting or returning an error.

Both reachability and `File.guards` ask this module, so they agree on what the guards are.
"""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.native.nodes import Syntax, arms_of, field, first_part, parts, text

_SUCCESS = re.compile(r"0|\w*(?:SUCCESS|Success)|(?:\w+::)*(?:k?OK|k?Ok|OkStatus)(?:\(\))?")
_ERROR_VALUE = re.compile(
    r"-\s*(?:\d+|E[A-Z]+)|E[A-Z]{3,}|(?:\w+::)*Status::[A-Z]\w*\(.*"
    r"|(?:\w+::)*\w*(?:[Ee]rr|ERR|[Ff]ail|FAIL|[Ii]nvalid|INVALID|unexpected|Corrupt)\w*(?:::\w+)?\s*(?:[({<].*)?",
    re.DOTALL,
)
_FALSY = frozenset({"false", "nullptr", "NULL", "std::nullopt", "{}", "0", "1", "2", ""})
_COMPLAINT = re.compile(r"(?i)err(?!no)|usage|fail|fatal")
_FATAL_LOG = re.compile(r"\w*LOG\w*\s*\(\s*\w*FATAL|assert\s*\(\s*(?:false|0)\b")
_ABORTS = re.compile(
    r"abort|terminate|__builtin_trap|__trap|rethrow_exception|throw_with_nested|longjmp|errx?|panic"
)
_EXITS = frozenset({"exit", "_exit", "_Exit", "quick_exit", "ExitProcess"})
# How many calls deep to look for the throw or abort, and among how many functions of one name.
_MOST_CALLS = 3
_MOST_NAMESAKES = 8


class Callee(Protocol):
    @property
    def body(self) -> Syntax | None: ...

    @property
    def specifiers(self) -> set[str]: ...


class Refusals:
    def __init__(self, functions_named: Callable[[str], Sequence[Callee] | None]) -> None:
        """`functions_named` gives the project's functions of a name, to see whether they ever return."""
        self._functions_named = functions_named

    def refusing_arms(self, conditional: Syntax, in_main: bool) -> list[bool]:
        """For each arm of an `if`, whether it refuses. If either does, the `if` is a guard."""
        condition = text(field(conditional, "condition"))
        return [self.refuses(arm, in_main, condition) for arm in arms_of(conditional)]

    def refuses(self, arm: Syntax | None, in_main: bool, condition: str = "") -> bool:
        """Whether an arm or a `case` refuses. In `main`, so does returning a status other than zero."""
        last = _last_statement(arm)
        if arm is None or last is None:
            return False
        if last.type == "goto_statement":
            return bool(_COMPLAINT.search(text(last)))
        if last.type not in ("return_statement", "co_return_statement"):
            return self._aborts(last, _MOST_CALLS)
        result = text(first_part(last))[:200].strip("() ")
        if in_main and not _SUCCESS.fullmatch(result) and (result.isdigit() or _COMPLAINT.search(result)):
            return True
        if _ERROR_VALUE.fullmatch(result) and not _SUCCESS.fullmatch(result.removesuffix("(")):
            return True
        if result and re.search(rf"!\s*{re.escape(result)}\.ok\(\)", condition):
            return True
        # A plain `return false;` refuses only if it follows a complaint.
        earlier = text(arm)[: last.start_byte - arm.start_byte]
        return (
            result in _FALSY and not (in_main and result == "0") and bool(_COMPLAINT.search(earlier[-600:]))
        )

    def _aborts(self, statement: Syntax, calls_left: int) -> bool:
        if statement.type == "throw_statement":
            return True
        call = first_part(statement) if statement.type == "expression_statement" else None
        if call and _FATAL_LOG.match(text(call)[:60]):
            return True
        callee = field(call, "function")
        if callee is None or callee.type not in ("identifier", "qualified_identifier", "template_function"):
            return False
        name = segments(callee)[0][-1]
        if name in _EXITS:
            return not _SUCCESS.fullmatch(text(field(call, "arguments")).strip("() "))
        if functions := self._functions_named(name):
            checked = functions[:_MOST_NAMESAKES]
            return calls_left > 0 and all(self._never_returns(each, calls_left - 1) for each in checked)
        return bool(_ABORTS.fullmatch(name))

    def _never_returns(self, function: Callee, calls_left: int) -> bool:
        if function.specifiers & {"noreturn", "_Noreturn"}:
            return True
        last = _last_statement(function.body)
        while last and last.type in ("preproc_if", "preproc_else"):
            last = _last_statement(parts(last)[-1])
        return bool(
            last and self._aborts(last, calls_left) and not re.search(r"\breturn\b", text(function.body))
        )


def _last_statement(syntax: Syntax | None) -> Syntax | None:
    while syntax and syntax.type in ("compound_statement", "else_clause", "case_statement", "do_statement"):
        inner = [
            each for each in parts(syntax) if each.type != "expression_statement" or each.named_child_count
        ]
        if syntax.type == "case_statement" and inner and inner[-1].type == "break_statement":
            inner.pop()
        syntax = field(syntax, "body") if syntax.type == "do_statement" else inner[-1] if inner else None
    return syntax
