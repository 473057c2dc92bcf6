"""Reachability for Go, without a toolchain.

`link` works in four steps:

1. The files are grouped into packages, with their declarations and build tags (`packages.py`).
2. Each body is walked once (`walk/`), which infers the static types that resolve its calls.
3. Calls through interfaces are joined to their implementations (`dispatch.py`).
4. Roots are added (`roots.py`).

Interfaces use rapid type analysis, as Go's own `deadcode` does: a method is reached once both a call through
an interface that its type implements, and a conversion of that type to some interface, are.
"""

import re
from collections.abc import Mapping

from livepath_audit.analysis.facts import Facts
from livepath_audit.analysis.go.packages import is_built
from livepath_audit.analysis.go.program import Program
from livepath_audit.analysis.go.roots import add_roots
from livepath_audit.analysis.go.unread import unread_settings
from livepath_audit.analysis.go.walk.body import walk_bodies
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.go.grammar import checked_source
from livepath_audit.syntax.registry import GO

_MAIN = re.compile(r"(?m)^func main\(")
_IGNORED = re.compile(r"(?m)^//(?:go:build| \+build) ignore")


def parse(path: str, source: bytes) -> str:
    """Names mean nothing until the whole package is known, so the grammar waits for `link`."""
    return checked_source(source)


def has_roots(units: Mapping[str, str], project: Project) -> bool:
    shipped = (
        code for path, code in units.items() if is_built(path) and project.role(path) is Role.PRODUCTION
    )
    return any(_MAIN.search(code) and not _IGNORED.search(code) for code in shipped)


def link(units: Mapping[str, str], project: Project, facts: Facts) -> None:
    graph = Graph(GO.name, project, facts)
    program = Program(graph, units)
    walk_bodies(program)
    add_roots(program)
    program.finish()
    facts.unread_settings += unread_settings(program)
    graph.finish()
