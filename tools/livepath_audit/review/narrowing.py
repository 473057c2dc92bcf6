"""The part of a tree that a change is connected to, so that a monorepo need not be solved whole."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.registry import language_of

_NATIVE = "<native>"
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import)[ \t][^\n(]*(?:\([^)]*)?|\bimport_module\(.*")
_BINDING = re.compile(r"(?:PYBIND11_MODULE|NB_MODULE)\(\s*(\w+)|#\[pymodule\][^{]*?\b(?:fn|mod)\s+(\w+)")
# Solving a part pays only if it is clearly less than the whole, which is solved too when in doubt.
_MOST_SHARE = 0.7
_LEAST_WORTH_NARROWING = 500_000


def narrowed(project: Project, changed: list[str]) -> Project | None:
    """The packages that import, or are imported by, those that changed. None if that saves little.

    Python's tests are left out, and all native code counts as one package.
    """
    files = set(project.files)
    texts: dict[str, str] = {}
    for path in filter(language_of, project.files):
        with suppress(SourceError):  # The analysis lists it as skipped.
            texts[path] = project.read_text(path)
    packages = {path: _package(path, files) for path in texts if _is_kept(path, project)}
    wanted = _connected({_package(path, files) for path in changed}, packages, texts)
    kept = {path for path, package in packages.items() if package in wanted}
    whole = sum(len(texts[path]) for path in packages)
    if whole < _LEAST_WORTH_NARROWING or sum(len(texts[path]) for path in kept) > _MOST_SHARE * whole:
        return None
    listed = [path for path in project.files if path in kept or not language_of(path)]
    return replace(project, files=listed, skipped=[], library=project.config.library)


def _is_kept(path: str, project: Project) -> bool:
    return not path.endswith(".py") or project.role(path) is Role.PRODUCTION or path.endswith("setup.py")


def _package(path: str, files: set[str]) -> str:
    """The name by which other code imports a file's outermost package, or a loose file."""
    if not path.endswith((".py", ".pyw")):
        return _NATIVE
    *folders, name = path.split("/")
    depths = range(1, len(folders) + 1)
    outermost = next((d for d in depths if "/".join([*folders[:d], "__init__.py"]) in files), None)
    return folders[outermost - 1] if outermost else name.rpartition(".")[0]


def _connected(start: set[str], packages: dict[str, str], texts: dict[str, str]) -> set[str]:
    by_name = {package: package for package in packages.values()}
    for path in (each for each, package in packages.items() if package == _NATIVE):
        by_name |= dict.fromkeys(map("".join, _BINDING.findall(texts[path])), _NATIVE)
    neighbours = defaultdict(set)
    for path, package in packages.items():
        imported = re.findall(r"\w+", " ".join(_IMPORT.findall(texts[path]))) if package != _NATIVE else []
        for other in {by_name[word] for word in imported if word in by_name}:
            neighbours[package].add(other)
            neighbours[other].add(package)
    reached, pending = set(start), list(start)
    while pending:
        pending += (found := neighbours[pending.pop()] - reached)
        reached |= found
    return reached
