"""Adds probes to a module's syntax tree. For Python 3.8 or newer."""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _at(code: str, place: ast.AST) -> Any:
    """A statement that takes the position of another node, so that tracebacks stay as they were."""
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def add_probes(tree: ast.Module, probes: Iterable[tuple[int, int, str]]) -> None:
    """Runs each (line, column, code) before the statement that starts there.

    Where none does, the statement is the first on that line, or else the innermost one around it.
    """
    starting: dict[int, list[tuple[list[ast.stmt], ast.stmt]]] = {}
    for node in ast.walk(tree):
        for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody")):
            for each in block if isinstance(block, list) else ():
                starting.setdefault(first_line(each), []).append((block, each))  # type: ignore[arg-type]
    placed = set()
    for line, column, code in probes:
        found = [pair for pair in starting.get(line, ()) if pair[1].col_offset == column] or starting.get(
            line
        )
        for start in range(line, 0, -1) if not found else ():
            found = [pair for pair in starting.get(start, ()) if (pair[1].end_lineno or 0) >= line][-1:]
            if found:
                break
        for block, statement in (found or [])[:1]:
            is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            is_first = is_docstring or getattr(statement, "module", "") == "__future__"
            if not is_first and (statement, code) not in placed:
                placed.add((statement, code))
                block.insert(block.index(statement), _at(code, statement))


def add_first(tree: ast.Module, code: str) -> None:
    """Runs the code when the module is loaded."""
    futures = [at + 1 for at, each in enumerate(tree.body) if getattr(each, "module", "") == "__future__"]
    tree.body.insert(max(futures, default=int(ast.get_docstring(tree) is not None)), ast.parse(code).body[0])


def watch_escapes(tree: ast.Module, lines: Iterable[int], recorder: str) -> None:
    """Makes the innermost function around each line report the exceptions that leave it."""
    functions = [each for each in ast.walk(tree) if isinstance(each, _FUNCTIONS)]
    around = ([each for each in functions if each.lineno <= line <= (each.end_lineno or 0)] for line in lines)
    for function in {found[-1] for found in around if found}:
        start = int(ast.get_docstring(function) is not None)
        if function.body[start:]:
            watch = _at(f"try: pass\nexcept Exception: {recorder}.escaped(); raise", function.body[start])
            watch.body = function.body[start:]
            function.body[start:] = [watch]


class _Queries(ast.NodeTransformer):
    def __init__(self, queries: Iterable[Sequence[Any]], recorder: str) -> None:
        self._calls: dict[tuple[int, ...], list[str]] = {}
        for number, result, _ in queries:
            self._calls.setdefault(tuple(result), []).append(f"{recorder}.result({number}, 0)")
        for number, _, inputs in queries:
            for at, each in enumerate(inputs):
                self._calls.setdefault(tuple(each), []).append(f"{recorder}.given({number}, {at}, 0)")

    def _wrapped(self, node: Any, value: Any) -> Any:
        for code in self._calls.pop((node.lineno, node.col_offset, node.end_lineno, node.end_col_offset), ()):
            call = _at(code, node).value
            call.args[-1] = value
            value = call
        return value

    def visit(self, node: ast.AST) -> Any:
        for target in (item.optional_vars for item in getattr(node, "items", ())):
            if isinstance(target, ast.Name):
                read = _at(target.id, target)
                if (value := self._wrapped(target, read.value)) is not read.value:
                    read.value = value
                    vars(node)["body"].insert(0, read)
        self.generic_visit(node)
        is_read = isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)
        return self._wrapped(node, node) if is_read else node


def add_queries(tree: ast.Module, queries: Sequence[Sequence[Any]], recorder: str) -> None:
    """Passes the inputs and the result of each (number, result, inputs) through the recorder."""
    if queries:
        _Queries(queries, recorder).visit(tree)
        watch_escapes(tree, [result[0] for _, result, _ in queries], recorder)
