"""The scripts and entry points that packaging files declare."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from livepath_audit.analysis.python.lowering.syntax import parse_tree
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.project.text import decode
from livepath_audit.project.tree import Project

_SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_TARGET = re.compile(r"\s*([\w.]+)\s*(?::\s*([\w.]+))?")


class EntryPoint(NamedTuple):
    manifest: str
    module: str
    attribute: str
    is_script: bool


def entry_points(project: Project, skipped: list[tuple[str, str]]) -> Iterator[EntryPoint]:
    for path in project.files:
        folder, _, name = path.rpartition("/")
        reader = _READERS.get(name)
        if reader and project.role(f"{folder}/_".lstrip("/")) is Role.PRODUCTION:
            try:
                yield from _entries(path, reader(project.read_text(path)))
            except (SourceError, ValueError, configparser.Error, RecursionError) as error:
                skipped.append((path, str(error).splitlines()[0]))
    for file in project.metadata_beside():
        with suppress(OSError, configparser.Error):
            yield from _entries("", _groups(decode(file.read_bytes())))


def _entries(manifest: str, groups: dict[str, Any]) -> Iterator[EntryPoint]:
    for group, declared in groups.items():
        if isinstance(declared, dict):
            targets = [
                each.get("callable", each.get("reference")) if isinstance(each, dict) else each
                for each in declared.values()
            ]
        else:
            rows = declared.splitlines() if isinstance(declared, str) else declared
            targets = [str(row).partition("=")[2] for row in rows] if isinstance(rows, list | tuple) else []
        for target in targets:
            if isinstance(target, str) and (match := _TARGET.match(target)):
                yield EntryPoint(manifest, match[1], match[2] or "", group in _SCRIPT_GROUPS)


def _table(document: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _pyproject(text: str) -> dict[str, Any]:
    document = tomllib.loads(text)
    return {
        **_table(document, "project", "entry-points"),
        **_table(document, "tool", "poetry", "plugins"),
        "console_scripts": {
            **_table(document, "project", "scripts"),
            **_table(document, "tool", "poetry", "scripts"),
            **_table(document, "tool", "flit", "scripts"),
        },
        "gui_scripts": _table(document, "project", "gui-scripts"),
    }


def _groups(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters=("=",))
    parser.read_string("\n".join(line.strip() for line in text.splitlines()))
    return {section: dict(parser[section]) for section in parser.sections()}


def _setup_cfg(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    sections = (name for name in ("options.entry_points", "entry_points") if parser.has_section(name))
    return {group.replace("-", "_"): rows for name in sections for group, rows in parser[name].items()}


def _setup_py(text: str) -> dict[str, Any]:
    tree, _ = parse_tree(text.encode("utf-8-sig", "replace"))
    names: dict[str, ast.expr] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            names[node.targets[0].id] = node.value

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


_READERS = {
    "pyproject.toml": _pyproject,
    "setup.cfg": _setup_cfg,
    "setup.py": _setup_py,
    "entry_points.txt": _groups,
}
