"""`audit mutate --since`: deletes each call that has newly wired code into production."""

import importlib.util
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from livepath_audit.analysis.facts import Node, Stage
from livepath_audit.analysis.graph import call_graph
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.testing import Callers, pytest_id
from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.edits.files import WorkingTree, read
from livepath_audit.mutation.model import DeleteCall, Edit, Scenario, Site
from livepath_audit.mutation.run import make_scenario
from livepath_audit.project.git import Repository
from livepath_audit.syntax.names import name_parts

DERIVED_GATE = "since"
_MOST_SELECTED = 200
_CMAKE_BUILD = "cmake -S . -B build/audit && cmake --build build/audit"


@dataclass(frozen=True)
class Wiring:
    scenarios: list[Scenario]
    # New wiring with no call to delete, such as a callback that is only handed over.
    left_out: list[str]


def derive_scenarios(
    now: Analysis, before: Analysis | None, base: str, command: str | None, build: str | None
) -> Wiring:
    """One scenario for each call, on a line changed since `base`, that newly wires code into production."""
    tree, wiring, seen = WorkingTree(now.project.root.resolve()), Wiring([], []), set()
    callers = Callers(now.facts)
    for caller, callee, line in _new_calls(now, before, base):
        *outer, name = name_parts(callee.name)
        written = outer[-1] if outer and name in ("__init__", "__new__", "__post_init__") else name
        scenario = _deletion(tree, Site(caller.path, line), written)
        if scenario is None:
            wiring.left_out.append(f"{caller.path}:{line} reaches {callee.name} with no call to delete")
        elif scenario.mutants not in seen:
            seen.add(scenario.mutants)
            chosen = replace(scenario, command=command, build=build) if command else None
            wiring.scenarios.append(
                chosen or _with_tests(replace(scenario, build=build), caller, callers, now)
            )
    return wiring


def _deletion(tree: WorkingTree, site: Site, callee: str) -> Scenario | None:
    # An alias, or an object that is called, is written under another name than the one it reaches.
    for written in (callee, None):
        try:
            return make_scenario(tree, DERIVED_GATE, DeleteCall(site, written), "")
        except UsageError:
            continue
    return None


def _production_functions(analysis: Analysis) -> dict[str, Node]:
    return {node.name: node for node in analysis.symbols if analysis.stage(node) <= Stage.OPT_IN}


def _new_calls(now: Analysis, before: Analysis | None, base: str) -> Iterator[tuple[Node, Node, int]]:
    """Calls on changed lines, from code that users reach to code that they did not."""
    root, shipped = now.project.root.resolve(), _production_functions(now)
    earlier = _production_functions(before) if before else {}
    modules = {node.name: node for node in now.facts.nodes if node.kind in ("module", "lambda")}
    changed: dict[str, set[int]] = {}
    for edge in call_graph(now.facts, imports=False):
        caller = shipped.get(edge.caller) or modules.get(edge.caller)
        if caller is None or now.stage(caller) > Stage.OPT_IN or edge.callee == edge.caller:
            continue
        if edge.callee in shipped and edge.callee not in earlier:
            if edge.path not in changed:
                with Repository(root) as repository:
                    old = repository.read(base, edge.path) or b""
                changed[edge.path] = set(changed_lines(Edit(edge.path, old, read(root, edge.path))))
            if edge.line in changed[edge.path]:
                yield replace(caller, path=edge.path), shipped[edge.callee], edge.line


def _tests_reaching(caller: Node, callers: Callers, analysis: Analysis) -> list[Node]:
    reaching = callers.reaching(node for node in analysis.facts.nodes if node.name == caller.name)
    roots = sorted(reaching & callers.test_roots, key=lambda node: node.name)
    return [each for each in roots if each.kind == "function" and each.language == caller.language]


def _with_tests(scenario: Scenario, caller: Node, callers: Callers, analysis: Analysis) -> Scenario:
    """Gives a scenario a command that runs the tests which reach the caller, or else the whole suite."""
    root = analysis.project.root
    tests = _tests_reaching(caller, callers, analysis)
    build = scenario.build
    if caller.language == "python":
        suite = _pytest(root)
        selected = [name for test in tests if (name := pytest_id(test))]
    elif caller.language == "rust":
        suite = "cargo test --workspace"
        selected = ["--", *(name_parts(test.name)[-1] for test in tests)] if tests else []
    elif (root / "CMakeLists.txt").is_file():
        suite, selected, build = "ctest --test-dir build/audit", [], build or _CMAKE_BUILD
    else:
        raise UsageError(f"--since: say how to test {caller.path}, with --build and a command after --")
    if not selected or len(selected) > _MOST_SELECTED:
        return replace(scenario, command=suite, build=build)
    return replace(scenario, command=f"{suite} {shlex.join(selected)}", build=build, whole_suite=suite)


def _pytest(root: Path) -> str:
    for environment in (os.environ.get("VIRTUAL_ENV"), ".venv", "venv"):
        if environment and (root / environment / "bin" / "pytest").exists():
            return shlex.join([f"{environment}/bin/python", "-m", "pytest", "-q"])
    return (
        shlex.join([sys.executable, "-m", "pytest", "-q"])
        if importlib.util.find_spec("pytest")
        else "pytest -q"
    )
