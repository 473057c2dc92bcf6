"""Python's packaging files: the entry points that they declare, and pytest's settings."""

import ast
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.project.tables import parse_ini, parse_toml, table_at, value_at
from livepath_audit.project.text import decode
from livepath_audit.project.tree import Project

# In the order in which pytest prefers them, each with the tables that may hold its settings.
PYTEST_FILES = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), ("pytest",)),
    "pyproject.toml": ("tool.pytest.ini_options", "tool.pytest"),
    "tox.ini": ("pytest",),
    "setup.cfg": ("tool:pytest",),
}
_PYTEST_KEYS = ("addopts", "testpaths", "norecursedirs", "python_files", "python_classes", "python_functions")
_SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_TARGET = re.compile(r"\s*([\w.]+)\s*(?::\s*([\w.]+))?")


class EntryPoint(NamedTuple):
    manifest: str
    module: str
    attribute: str
    is_script: bool


def entry_points(
    project: Project, skipped: list[tuple[str, str]], parse: Callable[[str, bytes], ast.Module]
) -> Iterator[EntryPoint]:
    """`parse` gives the tree of a setup.py from its path and content. A broken file is added to `skipped`."""
    readers: dict[str, Callable[[str], dict[str, Any]]] = {
        "pyproject.toml": lambda path: _pyproject(parse_toml(project.read_text(path))),
        "setup.cfg": lambda path: _setup_cfg(parse_ini(project.read_text(path))),
        "setup.py": lambda path: _setup_py(parse(path, project.read_bytes(path))),
        "entry_points.txt": lambda path: _groups(project.read_text(path)),
    }
    for path in project.files:
        folder, _, name = path.rpartition("/")
        if name in readers and project.role(f"{folder}/_".lstrip("/")) is Role.PRODUCTION:
            try:
                yield from _entries(path, readers[name](path))
            except (SourceError, RecursionError) as error:
                skipped.append((path, str(error)))
    for file in project.metadata_beside():
        with suppress(OSError, SourceError):
            yield from _entries("", _groups(decode(file.read_bytes())))


def pytest_settings(path: str, text: str) -> dict[str, list[str]] | None:
    """The settings that decide which tests run, or None if this file does not configure pytest."""
    name = posixpath.basename(path)
    if "pytest" not in name + text:
        return None
    document = parse_toml(text) if name.endswith(".toml") else parse_ini(text)
    tables = (value_at(document, *title.split(".")) for title in PYTEST_FILES[name])
    table = next((each for each in tables if isinstance(each, dict)), {} if "pytest" in name else None)
    if table is None:
        return None
    try:
        return {
            key: list(map(str, value)) if isinstance(value, list) else shlex.split(str(value))
            for key, value in table.items()
            if key in _PYTEST_KEYS
        }
    except ValueError as error:
        raise SourceError(f"a pytest setting cannot be split into words: {error}") from error


def _entries(manifest: str, groups: dict[str, Any]) -> Iterator[EntryPoint]:
    """A group is a table of targets by name, or rows of `name = target` in a list or a string."""
    for group, declared in groups.items():
        if isinstance(declared, dict):
            targets = [
                each.get("callable", each.get("reference")) if isinstance(each, dict) else each
                for each in declared.values()
            ]
        else:
            rows = declared.splitlines() if isinstance(declared, str) else declared
            targets = [str(row).partition("=")[2] for row in rows] if isinstance(rows, list) else []
        for target in targets:
            if isinstance(target, str) and (match := _TARGET.match(target)):
                yield EntryPoint(manifest, match[1], match[2] or "", group in _SCRIPT_GROUPS)


def _pyproject(document: dict[str, Any]) -> dict[str, Any]:
    groups = table_at(document, "project", "entry-points") | table_at(document, "tool", "poetry", "plugins")
    scripts = table_at(groups, "console_scripts") | table_at(document, "project", "scripts")
    for tool in ("poetry", "flit"):
        scripts |= table_at(document, "tool", tool, "scripts")
    return groups | {"console_scripts": scripts, "gui_scripts": table_at(document, "project", "gui-scripts")}


def _groups(text: str) -> dict[str, Any]:
    """The format of entry_points.txt, in which indentation means nothing."""
    return parse_ini("\n".join(line.strip() for line in text.splitlines()), delimiters="=")


def _setup_cfg(document: dict[str, Any]) -> dict[str, Any]:
    groups = table_at(document, "options.entry_points") | table_at(document, "entry_points")
    return {group.replace("-", "_"): rows for group, rows in groups.items()}


def assigned_values(tree: ast.Module) -> dict[str, ast.expr]:
    """What each variable of a script is given, in any scope."""
    assignments = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
    return {each.targets[0].id: each.value for each in assignments if isinstance(each.targets[0], ast.Name)}


def _setup_py(tree: ast.Module) -> dict[str, Any]:
    """The script is never run, so only literals and the variables that hold them are understood."""
    names = assigned_values(tree)

    def literal(node: ast.expr | None, depth: int = 0) -> Any:
        if isinstance(node, ast.Name) and depth < 5:
            return literal(names.get(node.id), depth + 1)
        if isinstance(node, ast.Dict):
            return {
                str(literal(k, depth)): literal(v, depth) for k, v in zip(node.keys, node.values, strict=True)
            }
        if isinstance(node, ast.Call):
            return {str(each.arg): literal(each.value, depth) for each in node.keywords}
        if isinstance(node, ast.List | ast.Tuple):
            return [literal(each, depth) for each in node.elts]
        return node.value if isinstance(node, ast.Constant) else None

    for node in ast.walk(tree):
        declared = None
        if isinstance(node, ast.keyword) and node.arg == "entry_points":
            declared = literal(node.value)
        elif isinstance(node, ast.Dict) and "entry_points" in map(literal, node.keys):
            declared = literal(node)["entry_points"]
        if isinstance(declared, dict | str):
            return _groups(declared) if isinstance(declared, str) else declared
    return {}
