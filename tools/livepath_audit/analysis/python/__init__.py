"""Python: `lowering` digests a file, `flow` finds the calls, `roots` the starts, `settings` the values."""

from collections.abc import Mapping

from livepath_audit.analysis.facts import Facts, Stage
from livepath_audit.analysis.python.flow.program import Program
from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.lowering import parse
from livepath_audit.analysis.python.modules import Modules
from livepath_audit.analysis.python.roots.production import ProductionRoots, discover
from livepath_audit.analysis.python.roots.testing import add_test_roots
from livepath_audit.analysis.python.settings.counters import find_counters
from livepath_audit.analysis.python.settings.terms import Terms
from livepath_audit.project.tree import Project

__all__ = ["NAME", "SUFFIXES", "has_roots", "link", "parse"]

NAME = "python"
SUFFIXES: tuple[str, ...] = (".py", ".pyw")


def has_roots(units: Mapping[str, Unit], project: Project) -> bool:
    return bool(discover(Modules(units, project), project, []))


def link(units: Mapping[str, Unit], project: Project, facts: Facts) -> None:
    program = Program(Modules(units, project), project, facts)
    facts.nodes += program.nodes.values()
    # Production goes first, so that a callee which only a test supplies is known for what it is.
    ProductionRoots(program).add()
    program.settle()
    program.flow.stage = Stage.TEST_ONLY
    add_test_roots(program)
    program.settle()
    program.run_the_rest()
    program.guard_calls.add_refusals()
    facts.counters += find_counters(program)
    Terms(program).export()
    if outlined := sum(frame.outlined for frame in program.frames):
        facts.notes.append(
            f"The tree is over the max-flow-lines setting, so {outlined:,} Python bodies far from the roots "
            "were only outlined: more is matched by name there, and settings are not followed."
        )
