"""What pytest would find in a module, as far as its syntax shows."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from livepath_audit.syntax.python.nodes import dotted_name, last_name, nested_statements

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Whether a name is one that a setting of pytest, `python_functions` or `python_classes`, collects.
IsCollected = Callable[[str, str], bool]


class Test(NamedTuple):
    # As pytest writes it after the file: `TestPool::test_refill`.
    name: str
    line: int
    # The markers that it surely has.
    markers: frozenset[str]


def has_usual_name(setting: str, name: str) -> bool:
    return name.startswith("Test" if setting == "python_classes" else "test")


class TestModule:
    def __init__(self, tree: ast.Module) -> None:
        self._tree, self.markers = tree, _markers(tree)

    def tests(self, is_collected: IsCollected) -> list[Test]:
        return _tests(self._tree, is_collected)

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether it may have tests that it does not define itself with `def`."""
        return any(map(_may_make_tests, _statements(self._tree)))

    @cached_property
    def asserts(self) -> bool:
        functions = (node for node in self._every_statement if isinstance(node, _FUNCTIONS))
        return any(isinstance(node, ast.Assert) for function in functions for node in ast.walk(function))

    @cached_property
    def imports(self) -> set[str]:
        """Each part of every name that it imports or lists in `pytest_plugins`, and `*` if it imports all."""
        names = list(self._literals("pytest_plugins"))
        for node in self._every_statement:
            if isinstance(node, ast.Import | ast.ImportFrom):
                names += [getattr(node, "module", "") or "", *(each.name for each in node.names)]
                names += [each.asname for each in node.names if each.asname]
        return {part for name in names for part in name.split(".")}

    @cached_property
    def subclasses(self) -> set[str]:
        """The classes that have a base, and so may inherit tests."""
        return {node.name for node in self._every_statement if isinstance(node, ast.ClassDef) and node.bases}

    @cached_property
    def ignored(self) -> list[str]:
        """The paths that a conftest.py ignores on every machine."""
        return list(self._literals("collect_ignore"))

    def _literals(self, prefix: str) -> Iterator[str]:
        """The literal values of the top-level variables whose names start with a prefix."""
        for node in self._tree.body:
            if isinstance(node, ast.Assign) and dotted_name(node.targets[0]).startswith(prefix):
                items = getattr(node.value, "elts", [node.value])
                yield from (str(each.value) for each in items if isinstance(each, ast.Constant))

    @cached_property
    def _every_statement(self) -> list[ast.AST]:
        found: list[ast.AST] = [self._tree]
        for node in found:
            found += nested_statements(node)
        return found


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """A module's or class's statements, those under `if`, `try` and `with` included."""
    pending = list(nested_statements(node))[::-1]
    while pending:
        if isinstance(child := pending.pop(), ast.If | ast.Try | ast.With | ast.ExceptHandler):
            pending += reversed(nested_statements(child))
        else:
            yield child


def _tests(node: ast.AST, is_collected: IsCollected) -> list[Test]:
    """The tests that a module or class defines."""
    tests = []
    for child in _statements(node):
        if isinstance(child, _FUNCTIONS) and is_collected("python_functions", child.name):
            if not any(last_name(each).endswith("fixture") for each in child.decorator_list):
                tests.append(Test(child.name, child.lineno, _markers(child)))
        elif isinstance(child, ast.ClassDef):
            methods = []
            # Any base may lead to unittest.TestCase, which is collected under every name.
            if any(dotted_name(base) != "object" for base in child.bases):
                methods = _tests(child, is_collected) or _tests(child, has_usual_name)
            elif is_collected("python_classes", child.name):
                constructed = any(getattr(each, "name", "") == "__init__" for each in child.body)
                methods = [] if constructed else _tests(child, is_collected)
            tests += (each._replace(name=f"{child.name}::{each.name}") for each in methods)
    shared = _markers(node)
    return [test._replace(markers=test.markers | shared) for test in tests]


def _markers(node: Any) -> frozenset[str]:
    """The markers among the decorators of a function or class, and in a `pytestmark` of its body."""
    marks = list(getattr(node, "decorator_list", ()))
    for each in node.body:
        if isinstance(each, ast.Assign) and dotted_name(each.targets[0]) == "pytestmark":
            marks += getattr(each.value, "elts", [each.value])
    names = (dotted_name(getattr(mark, "func", mark)).rpartition(".") for mark in marks)
    return frozenset(name for owner, _, name in names if owner.endswith("mark"))


def _may_make_tests(statement: ast.AST) -> bool:
    match statement:
        case ast.ImportFrom(names=names):
            return any(re.match(r"\*|test|Test", each.name) for each in names)
        case ast.ClassDef():
            return bool(statement.bases or statement.decorator_list) and "test" in statement.name.lower()
        case ast.Assign(targets=[target, *_]):
            return bool(re.match(r"test|Test|globals", ast.unparse(target)))
        case ast.For() | ast.Expr(value=ast.Call()):
            return True
    return False
