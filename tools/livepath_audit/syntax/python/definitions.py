"""What a Python file defines, and what each definition is called."""

import ast
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from livepath_audit.syntax.model import DefinitionKind, Ids
from livepath_audit.syntax.python.nodes import COMPOUND, first_line, nested_statements

ScopeNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda
_SCOPES = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda})


class Named(NamedTuple):
    """A function, class or lambda. Its name includes those of the scopes around it."""

    id: str
    name: str
    parent: ScopeNode | None


def name_scopes(tree: ast.Module, text: str, ids: Ids) -> dict[ScopeNode, Named]:
    """Every function, class and lambda, in source order.

    Lambdas are numbered within the function or module that holds them: `main.<lambda1>`.
    """
    named: dict[ScopeNode, Named] = {}
    lambdas: Counter[ScopeNode | None] = Counter()
    found = _find_scopes(tree, _lines_with_lambda(text))
    for node, parent in sorted(found, key=lambda pair: (pair[0].lineno, pair[0].col_offset)):
        if isinstance(node, ast.Lambda):
            function = parent
            while isinstance(function, ast.ClassDef):
                function = named[function].parent
            lambdas[function] += 1
            name = f"<lambda{lambdas[function]}>"
        else:
            name = node.name
        name = f"{named[parent].name}.{name}" if parent else name
        named[node] = Named(ids.definition(name), name, parent)
    return named


def _lines_with_lambda(text: str) -> list[int]:
    lines, line, counted = [], 1, 0
    for found in re.finditer(r"lambda\b", text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        lines.append(line)
    return lines


def _find_scopes(tree: ast.Module, lambda_lines: list[int]) -> Iterator[tuple[ScopeNode, ScopeNode | None]]:
    """Each scope with the one around it. Most nodes are expressions, so only those near a lambda are read."""

    def may_hold_lambda(node: Any) -> bool:
        if not hasattr(node, "lineno"):
            return True
        at = bisect_left(lambda_lines, first_line(node))
        return at < len(lambda_lines) and lambda_lines[at] <= node.end_lineno

    pending: list[tuple[Any, ScopeNode | None, bool]] = [(tree, None, bool(lambda_lines))]
    while pending:
        node, outer, has_lambda = pending.pop()
        inner = outer
        if type(node) in _SCOPES:
            yield node, outer
            inner = node
        if has_lambda and may_hold_lambda(node):
            # Decorators, defaults and bases belong to the scope around a definition.
            pending += [
                (child, inner if is_in_body(child, node) else outer, True)
                for child in ast.iter_child_nodes(node)
            ]
        else:
            pending += [(each, inner, False) for each in nested_statements(node) if type(each) in COMPOUND]


def is_in_body(child: ast.AST, scope: ast.AST) -> bool:
    return child is scope.body if isinstance(scope, ast.Lambda) else isinstance(child, ast.stmt)


def variables(
    tree: ast.Module, scopes: dict[ScopeNode, Named]
) -> Iterator[tuple[str, DefinitionKind, ast.stmt]]:
    """Assignments to globals, to class attributes, and to `self.name` in methods, in source order."""
    # (node, the class that holds it or None, whether a function lies between them)
    pending: list[tuple[ast.AST, ast.ClassDef | None, bool]] = [(tree, None, False)]
    while pending:
        node, cls, in_function = pending.pop()
        if isinstance(node, ast.ClassDef):
            cls, in_function = node, False
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            in_function = True
        elif isinstance(node, ast.stmt):
            for target in _targets(node):
                if isinstance(target, ast.Name) and not in_function:
                    name = target.id
                elif cls and in_function and isinstance(target, ast.Attribute) and _is_self(target.value):
                    name = target.attr
                else:
                    continue
                yield (f"{scopes[cls].name}.{name}", "field", node) if cls else (name, "variable", node)
        pending += [(each, cls, in_function) for each in reversed(nested_statements(node))]


def _targets(node: ast.stmt) -> Iterator[ast.expr]:
    if isinstance(node, ast.Assign):
        pending = node.targets[::-1]
    elif isinstance(node, ast.AnnAssign):
        pending = [node.target]
    else:  # Only Python 3.12 and later have the class.
        pending = [vars(node)["name"]] if type(node).__name__ == "TypeAlias" else []
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Tuple | ast.List):
            pending += reversed(target.elts)
        else:
            yield target.value if isinstance(target, ast.Starred) else target


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"
