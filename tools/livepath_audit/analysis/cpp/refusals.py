"""Recognising the code that refuses: it throws, aborts or returns an error."""

import re

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.declarators import segments
from livepath_audit.analysis.cpp.model import Function
from livepath_audit.analysis.cpp.names import Names
from livepath_audit.analysis.native.syntax import Syntax, field, parts, text

_SUCCESS = re.compile(r"0|\w*(?:SUCCESS|Success)|(?:\w+::)*(?:k?OK|k?Ok|OkStatus)(?:\(\))?")
_ERROR_VALUE = re.compile(
    r"-\s*(?:\d+|E[A-Z]+)|E[A-Z]{3,}|(?:\w+::)*Status::[A-Z]\w*\(.*"
    r"|(?:\w+::)*\w*(?:[Ee]rr|ERR|[Ff]ail|FAIL|[Ii]nvalid|INVALID|unexpected|Corrupt)\w*(?:::\w+)?\s*(?:[({<].*)?",
    re.DOTALL,
)
_FALSY = frozenset({"false", "nullptr", "NULL", "std::nullopt", "{}", "0", "1", "2", ""})
_COMPLAINT = re.compile(r"(?i)err(?!no)|usage|fail|fatal")
_FATAL_LOG = re.compile(r"\w*LOG\w*\s*\(\s*\w*FATAL|assert\s*\(\s*(?:false|0)\b")
_MOST_CALLS = 3


def _last_statement(syntax: Syntax | None) -> Syntax | None:
    while syntax and syntax.type in ("compound_statement", "else_clause", "case_statement", "do_statement"):
        inner = [
            each for each in parts(syntax) if each.type != "expression_statement" or each.named_child_count
        ]
        if syntax.type == "case_statement" and inner and inner[-1].type == "break_statement":
            inner.pop()
        syntax = field(syntax, "body") if syntax.type == "do_statement" else inner[-1] if inner else None
    return syntax


def refuses(arm: Syntax | None, names: Names, in_main: bool, condition: str = "") -> bool:
    last = _last_statement(arm)
    if arm is None or last is None:
        return False
    if last.type == "goto_statement":
        return bool(_COMPLAINT.search(text(last)))
    if last.type not in ("return_statement", "co_return_statement"):
        return _aborts(last, names, _MOST_CALLS)
    result = text(next(iter(parts(last)), None))[:200].strip("() ") if last.named_child_count else ""
    if in_main and not _SUCCESS.fullmatch(result) and (result.isdigit() or _COMPLAINT.search(result)):
        return True
    if _ERROR_VALUE.fullmatch(result) and not _SUCCESS.fullmatch(result.removesuffix("(")):
        return True
    if result and re.search(rf"!\s*{re.escape(result)}\.ok\(\)", condition):
        return True
    earlier = text(arm)[: last.start_byte - arm.start_byte]
    return result in _FALSY and not (in_main and result == "0") and bool(_COMPLAINT.search(earlier[-600:]))


def _aborts(statement: Syntax, names: Names, calls_left: int) -> bool:
    if statement.type == "throw_statement":
        return True
    call = next(iter(parts(statement)), None) if statement.type == "expression_statement" else None
    if call and _FATAL_LOG.match(text(call)[:60]):
        return True
    callee = field(call, "function")
    if callee is None or callee.type not in ("identifier", "qualified_identifier", "template_function"):
        return False
    name = segments(callee)[0][-1]
    if name in conventions.EXITS:
        return not _SUCCESS.fullmatch(text(field(call, "arguments")).strip("() "))
    if functions := names.functions.get(name):
        return calls_left > 0 and all(_never_returns(each, names, calls_left - 1) for each in functions[:8])
    return name in conventions.ABORTS


def _never_returns(function: Function, names: Names, calls_left: int) -> bool:
    if function.specifiers & {"noreturn", "_Noreturn"}:
        return True
    last = _last_statement(function.body)
    while last and last.type in ("preproc_if", "preproc_else"):
        last = _last_statement(parts(last)[-1])
    return bool(
        last and _aborts(last, names, calls_left) and not re.search(r"\breturn\b", text(function.body))
    )
