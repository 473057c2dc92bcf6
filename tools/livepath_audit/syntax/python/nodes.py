"""Small questions about `ast` nodes."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

# The fields in which a node holds statements, or the clauses that hold them.
_BLOCKS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), ("body",)),
    **dict.fromkeys((ast.With, ast.AsyncWith, ast.ExceptHandler, ast.match_case), ("body",)),
    **dict.fromkeys((ast.If, ast.For, ast.AsyncFor, ast.While), ("body", "orelse")),
    **dict.fromkeys((ast.Try, ast.TryStar), ("body", "handlers", "orelse", "finalbody")),
    ast.Match: ("cases",),
}
COMPOUND = frozenset(_BLOCKS)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def nested_statements(node: ast.AST) -> Sequence[Any]:
    """The statements and clauses directly inside a node."""
    return [each for field in _BLOCKS.get(type(node), ()) for each in getattr(node, field)]


def first_line(node: ast.stmt | ast.expr) -> int:
    """The line on which it starts, decorators included."""
    decorators = getattr(node, "decorator_list", None)
    return int(decorators[0].lineno) if decorators else node.lineno


def dotted_name(node: ast.expr) -> str:
    """`a.b.c`, or "" if the expression is anything else."""
    if type(node) is ast.Name:
        return node.id
    if type(node) is ast.Attribute and (base := dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return ""


def last_name(node: ast.expr) -> str:
    """`c` of `a.b.c` or of `a.b.c(...)`."""
    node = node.func if type(node) is ast.Call else node
    return node.attr if type(node) is ast.Attribute else node.id if type(node) is ast.Name else ""


def has_docstring(node: ast.AST) -> bool:
    return isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False) is not None


def flattened(root: ast.AST) -> Iterator[str]:
    """A tree as a sequence of words, without its positions and its docstrings."""
    pending: list[Any] = [root]
    while pending:
        if isinstance(item := pending.pop(), ast.AST):
            yield type(item).__name__
            skip = has_docstring(item)
            pending += [
                value[1:] if skip and name == "body" else value for name, value in ast.iter_fields(item)
            ]
        elif isinstance(item, list):
            yield f"[{len(item)}"
            pending += item
        else:  # Python refuses to print a huge integer in decimal.
            yield hex(item) if type(item) is int else ascii(item)
