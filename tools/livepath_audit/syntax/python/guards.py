"""What a guard is in Python. Reachability lists guards by these rules, and `mutate` disables them."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from livepath_audit.syntax.model import GuardKind
from livepath_audit.syntax.python.nodes import dotted_name, last_name
from livepath_audit.syntax.python.parsing import Located

_EXITS = frozenset({"sys.exit", "exit", "quit", "os._exit", "os.abort", "abort", "flask.abort"})
_REFUSING_METHOD = re.compile(r".*parser\.error|(ctx|context)\.(fail|abort)")
_ERROR_VALUE = re.compile(r"_*(Err|Failure|error|error_response|\w*(Error|Exception|ErrorResponse))")
_NOT_ERRORS = frozenset({"StopIteration", "StopAsyncIteration"})
_SOUNDS_FINAL = frozenset({"exit", "abort", "error", "fail", "die"})


class Candidate(NamedTuple):
    """A guard as the syntax shows it. Its span runs from the start of `first` to the end of `last`."""

    kind: GuardKind
    first: Located
    last: Located
    is_evident: bool
    # The nodes to neutralise: statements, context managers, decorators, or the test of an `if`.
    targets: tuple[ast.stmt | ast.expr, ...]
    # For an `if`, the truth of its test that leaves.
    leaves_when: bool | None = None


def candidates(node: ast.AST) -> Iterator[Candidate]:
    """The guards that one node makes, not counting those inside it."""
    match node:
        case ast.If():
            yield from _conditional(node)
        case ast.Assert() | ast.Raise():
            yield Candidate("refusal", node, node, True, (node,))
        case ast.match_case() if refuses(node.body):
            yield Candidate("refusal", node.pattern, node.body[-1], True, (node.body[-1],))
        case ast.Expr(value=ast.Call() | ast.Await()):
            yield Candidate("call", node, node, False, (node,))
        case ast.Call(func=ast.Attribute(attr="enter_context" | "enter_async_context"), args=[manager, *_]):
            yield Candidate("scope", node, node, False, (manager,))
        case ast.With() | ast.AsyncWith():
            managers = tuple(item.context_expr for item in node.items)
            # Beside a guard, an item that gives a name is a resource which the body needs.
            unnamed = tuple(item.context_expr for item in node.items if item.optional_vars is None)
            yield Candidate(
                "scope", node, node.items[-1].optional_vars or managers[-1], True, unnamed or managers
            )
            yield from (Candidate("scope", m, m, False, (m,)) for m in managers if m.lineno != node.lineno)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            # A decorator may be a context manager, which is then entered around every call.
            yield from (Candidate("scope", each, each, False, (each,)) for each in node.decorator_list)


def _conditional(node: ast.If) -> Iterator[Candidate]:
    kind: GuardKind = "refusal"
    truth, is_evident = refusing_arm(node), True
    if truth is None:
        if _leaves(node.body[-1]):
            truth = True
        elif has_else(node) and _leaves(node.orelse[-1]):
            truth = False
        elif may_refuse(node):
            truth, is_evident = True, False
        else:
            return
        kind = "refusal" if truth and may_refuse(node) else "exit"
    yield Candidate(kind, node, node.body[-1] if truth else node, is_evident, (node.test,), truth)


def refusing_arm(node: ast.If) -> bool | None:
    """True if the body refuses, False if the `else` does, and None if neither surely does."""
    if refuses(node.body):
        return True
    return False if has_else(node) and refuses(node.orelse) else None


def may_refuse(node: ast.If) -> bool:
    """Whether the body ends in a call, which only the whole program can show to be a refusal."""
    last = node.body[-1]
    return type(last) is ast.Expr and type(last.value) is ast.Call


def has_else(node: ast.If) -> bool:
    """Whether it has an `else` of its own, and not an `elif`."""
    return bool(node.orelse) and not (len(node.orelse) == 1 and type(node.orelse[0]) is ast.If)


def _leaves(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value).strip("_") in _SOUNDS_FINAL
    return isinstance(statement, ast.Raise | ast.Return | ast.Continue | ast.Break)


def never_returns(statement: ast.stmt) -> bool:
    """Whether a statement is a call that ends the process."""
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
    """A guard as a report shows it, on one short line."""
    try:
        text = prefix + ast.unparse(node)
    except ValueError:  # Some f-strings and huge integers cannot be written back.
        text = prefix + "..."
    return text if len(text) <= 70 else text[:67] + "..."
