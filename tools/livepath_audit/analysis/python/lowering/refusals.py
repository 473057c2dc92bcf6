"""Recognising statements that refuse to go on."""

import ast
import re

from livepath_audit.analysis.python.lowering.annotations import dotted_name, last_name

_EXITS = frozenset({"sys.exit", "exit", "quit", "os._exit", "os.abort", "abort", "flask.abort"})
_REFUSING_METHOD = re.compile(r".*parser\.error|(ctx|context)\.(fail|abort)")
_ERROR_VALUE = re.compile(r"_*(Err|Failure|error|error_response|\w*(Error|Exception|ErrorResponse))")
_NOT_ERRORS = frozenset({"StopIteration", "StopAsyncIteration"})


def never_returns(statement: ast.stmt) -> bool:
    """For calls only; the caller knows about `raise` and `return`."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return dotted_name(statement.value.func) in ("sys.exit", "os._exit", "os.abort")
    return False


def refuses(body: list[ast.stmt]) -> bool:
    """Whether an arm ends by raising, aborting or returning an error."""
    last = body[-1]
    if isinstance(last, ast.Raise):
        name = last_name(last.exc) if last.exc else ""
        return name not in _NOT_ERRORS and not (name in ("SystemExit", "Exit") and _is_success(last.exc))
    if isinstance(last, ast.Return) and isinstance(last.value, ast.Constant):
        is_status = type(last.value.value) is int and last.value.value != 0
        return is_status and len(body) > 1 and _reports_error(body[-2])
    if not isinstance(last, ast.Expr | ast.Return) or not isinstance(last.value, ast.Call):
        return False
    name = dotted_name(last.value.func)
    if name in _EXITS:
        return name.endswith("abort") or not _is_success(last.value)
    if isinstance(last, ast.Return):
        return bool(_ERROR_VALUE.fullmatch(last_name(last.value))) or _has_error_status(last.value)
    return bool(_REFUSING_METHOD.fullmatch(name))


def _reports_error(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(call := statement.value, ast.Call):
        return False
    names = [dotted_name(call.func), *(dotted_name(each.value) for each in call.keywords)]
    return last_name(call) in ("error", "critical", "exception") or any("stderr" in name for name in names)


def _is_success(exit_call: ast.expr | None) -> bool:
    """An exit with no status, with 0, or with whatever another call returns."""
    arguments = (
        [*exit_call.args, *(k.value for k in exit_call.keywords)] if isinstance(exit_call, ast.Call) else []
    )
    if not arguments:
        return True
    return isinstance(arguments[0], ast.Call) or (
        isinstance(arguments[0], ast.Constant) and not arguments[0].value
    )


def _has_error_status(call: ast.Call) -> bool:
    statuses = (each.value for each in call.keywords if each.arg in ("status", "status_code"))
    return any(isinstance(s, ast.Constant) and isinstance(s.value, int) and s.value >= 400 for s in statuses)


def excerpt(prefix: str, node: ast.expr | ast.pattern) -> str:
    try:
        text = prefix + ast.unparse(node)
    except ValueError:  # Some f-strings and huge integers cannot be written back.
        text = prefix + "..."
    return text if len(text) <= 70 else text[:67] + "..."
