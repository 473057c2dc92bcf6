"""Reachability for JavaScript and TypeScript, without Node and without installed dependencies.

The method is Andersen's points-to analysis, as for Python. Each variable, parameter, result and property
has a set of the functions and objects that it may hold (`flow/`). A body adds its constraints once
something is found to call it (`walk/`). Production is followed first, then the tests, and last the code
that nothing reaches, so what only a test supplies never becomes production code.

What is handed to code outside the tree may be called by it. The files in `models/` say what the common
frameworks really do with what they are given, and which files they load.
"""

from collections.abc import Mapping

from livepath_audit.analysis.facts import Facts, Stage
from livepath_audit.analysis.javascript.discovery import Discovery
from livepath_audit.analysis.javascript.modules import Resolver
from livepath_audit.analysis.javascript.program import Program
from livepath_audit.analysis.javascript.roots import add_roots
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.javascript.grammar import checked_source
from livepath_audit.syntax.registry import JAVASCRIPT, language_of


def parse(path: str, source: bytes) -> str:
    """A tree cannot be pickled, and parsing is quick, so the grammar waits for `link`."""
    return checked_source(source)


def has_roots(units: Mapping[str, str], project: Project) -> bool:
    """The scripts of a page do not make an application of the library in another language that serves it."""
    shipped = [path for path in project.files if language_of(path) and project.role(path) is Role.PRODUCTION]
    if 2 * sum(path in units for path in shipped) < len(shipped):
        return False
    return any(each.kind != "api" for each in Discovery(Resolver(project, units, [])).starts)


def link(units: Mapping[str, str], project: Project, facts: Facts) -> None:
    graph = Graph(JAVASCRIPT.name, project, facts)
    program = Program(graph, Resolver(project, units, facts.skipped))
    add_roots(program)
    graph.stage = Stage.UNREACHED
    program.walk_the_rest()
    program.finish()
