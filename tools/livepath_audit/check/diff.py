"""The mutations of a change: which of its code is new, how to test it, and what came of that."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from livepath_audit.analysis.facts import Node, Stage
from livepath_audit.analysis.graph import call_graph
from livepath_audit.analysis.model import Waived
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.testing import Callers
from livepath_audit.analysis.waivers import Waivers
from livepath_audit.errors import SourceError
from livepath_audit.mutation.derived import DerivedResults, DerivedRun
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.run import MutationRun, Report
from livepath_audit.mutation.toolchains import toolchain_of
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.mutation.tracing import Subject
from livepath_audit.project.roles import Role
from livepath_audit.review.change import Change, File
from livepath_audit.syntax.model import ParsedFile, Target
from livepath_audit.syntax.names import name_parts
from livepath_audit.syntax.tree import Function

RULE = "untested-change"
_KEEPS_RESULTS = re.compile(r"(?i)cache|memo[^r]|lazy|singleton|\bglobal |_instance\b|\bonce|\bstatic ")
_MOST_CACHING_CALLS = 2
# Build scripts and database migrations, which no test is expected to check.
_RUNS_AT_DEPLOYMENT = re.compile(r"(?:^|/)(?:build\.rs$|migrations/|alembic/)")


@dataclass
class DiffPlan:
    """What there is to mutate in a change."""

    suites: dict[Suite, list[Subject]] = field(default_factory=lambda: defaultdict(list))
    changed_tests: list[str] = field(default_factory=list)
    could_not_check: list[str] = field(default_factory=list)
    waived: list[Waived] = field(default_factory=list)
    # The changed functions that were left out because production does not reach them.
    dead: set[str] = field(default_factory=set)

    def share(self, own: int, shards: int) -> "DiffPlan":
        """One shard's part. A function is never split, since its lines that no test runs are one finding."""
        functions = sorted({each.function for subjects in self.suites.values() for each in subjects})
        kept = set(functions[own::shards])
        suites = {
            suite: [e for e in subjects if e.function in kept] for suite, subjects in self.suites.items()
        }
        return replace(self, suites={suite: subjects for suite, subjects in suites.items() if subjects})

    def run(self, mutation_run: MutationRun, budget: float, report: Report) -> DerivedResults:
        return DerivedRun(mutation_run, budget, self.changed_tests).of(self.suites, report)


def plan_diff(
    change: Change, analysis: Analysis | None, given: Suite, skips_dead_code: Callable[[], bool]
) -> DiffPlan:
    """What `given` names replaces the project's own. `check` skips dead code, which it reports as such."""
    project, graph = change.project, _Graph(analysis)
    root, config, waivers = project.root.resolve(), project.config, Waivers(project)
    command, build = given.command or config.test_command, given.build or config.test_build or None
    plan = DiffPlan(
        changed_tests=[each.path for each in change.files if project.role(each.path) is Role.TEST]
    )
    subjects = defaultdict(list)
    for file, function, target in _new_targets(change, WorkingTree(root), plan.could_not_check):
        node = graph.function_at(file.path, target.span.line)
        if not graph.enters_project(file.path, target):
            continue
        if analysis and node and analysis.stage(node) > Stage.OPT_IN and skips_dead_code():
            plan.dead.add(node.name)
        elif not any(waivers.excuses(RULE, file.path, at) for at in _lines_around(file, target, function)):
            subjects[file.path].append(graph.subject(file, target, function, node))
    plan.waived, missing = waivers.used, []
    for path, own in subjects.items():
        if found := Suite(command) if command else toolchain_of(path).find_suite(root, path):
            plan.suites[replace(found, build=build or found.build)] += own
        else:
            missing.append(path)
    if missing:
        files = missing[0] + (f" and {len(missing) - 1} more" if missing[1:] else "")
        plan.could_not_check.append(
            f"no test command was found for {files}. Name one with the test-command setting"
        )
    return plan


def _lines_around(file: ParsedFile, target: Target, function: Function) -> Iterator[int]:
    """Where a waiver covers a target: on its own lines, and on those that open a block around it."""
    yield target.trigger.line
    indent = None
    for line in range(target.span.line, function.first - 1, -1):
        text = file.lines[line - 1] if line else ""
        if text.strip() and (indent is None or len(text) - len(text.lstrip()) < indent):
            indent = len(text) - len(text.lstrip())
            yield line


def _new_targets(
    change: Change, tree: WorkingTree, problems: list[str]
) -> Iterator[tuple[ParsedFile, Function, Target]]:
    """The targets that their function lacked at the base, unless they moved there from another."""
    before: dict[Function, Counter[str]] = defaultdict(Counter)
    after: list[tuple[ParsedFile, Function, Target]] = []
    for file in change.files:
        if (
            change.project.role(file.path) is not Role.PRODUCTION
            or file.is_cosmetic
            or not change.is_own(file.path)
        ):
            continue
        if _RUNS_AT_DEPLOYMENT.search(file.path):
            continue
        with suppress(SourceError, RecursionError):
            for _, function, target in _targets_of(file, tree, is_new=False):
                before[function].update(filter(None, (target.key, target.key_as_operand)))
        try:
            after += _targets_of(file, tree, is_new=True)
        except (SourceError, RecursionError) as error:
            problems.append(f"{file.path}: {error}")
    pairs, new = {pair.new: pair for pair in change.pairs}, []
    for found in after:
        pair, key = pairs[found[1]], found[2].key
        if pair.old and before[pair.old][key] > 0:
            before[pair.old][key] -= 1
        elif pair.is_edited and not pair.is_only_renamed:
            new.append(found)
    moved = sum(before.values(), Counter())
    for found in new:
        moved[found[2].key] -= 1
        if moved[found[2].key] < 0:
            yield found


def _targets_of(file: File, tree: WorkingTree, is_new: bool) -> list[tuple[ParsedFile, Function, Target]]:
    text, source = (file.after, file.new) if is_new else (file.before, file.old)
    if not (source and isinstance(text, ParsedFile)):
        return []
    parsed = text.in_project(tree)
    found = ((parsed, source.function_at(each.span.line), each) for each in parsed.targets())
    return [each for each in found if not each[1].is_test_code]


class _Graph:
    """The call graph's answers about a target. Without an analysis, it rules nothing out."""

    def __init__(self, analysis: Analysis | None) -> None:
        self._analysis = analysis
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        for node in analysis.symbols if analysis else ():
            self._nodes[node.path].append(node)
        self._known: dict[Node, tuple[str, dict[str, int], bool]] = {}

    def function_at(self, path: str, line: int) -> Node | None:
        around = (node for node in self._nodes[path] if node.line <= line <= node.end_line)
        return max(around, key=lambda node: node.line, default=None)

    @cached_property
    def _callees(self) -> dict[tuple[str, int], set[str]]:
        assert self._analysis
        names = defaultdict(set)
        for edge in call_graph(self._analysis.facts, imports=False):
            names[edge.path, edge.line].add(edge.callee)
        return names

    def enters_project(self, path: str, target: Target) -> bool:
        if not (target.callee and self._analysis):
            return True
        lines = range(min(target.span.line, target.trigger.line), target.span.end_line + 1)
        called = {name_parts(name) for line in lines for name in self._callees.get((path, line), ())}
        # An import may have given the function another name.
        return any(target.callee in parts[-2:] for parts in called) or (
            bool(called)
            and bool(re.search(rf"\bas {re.escape(target.callee)}\b", self._analysis.project.read_text(path)))
        )

    @cached_property
    def _callers(self) -> Callers:
        assert self._analysis
        return Callers(self._analysis.facts)

    def subject(self, file: ParsedFile, target: Target, function: Function, node: Node | None) -> Subject:
        if node is None:
            return Subject(file, target, f"{file.path}::{function.name}", "", {}, True)
        if node not in self._known:
            self._known[node] = self._about(node)
        return Subject(file, target, node.name, *self._known[node])

    def _about(self, node: Node) -> tuple[str, dict[str, int], bool]:
        assert self._analysis
        is_live = self._analysis.stage(node) <= Stage.OPT_IN
        # A closure is called by whatever takes it, so the way in is that to the function which makes it.
        outer = next(each for each in self._nodes[node.path] if each.line <= node.line <= each.end_line)
        chain = self._analysis.chain(outer, outer.line, self._analysis.label(outer)) if is_live else []
        distances = self._callers.distances(node)
        tests = {
            name_parts(each.name)[-1]: far
            for each, far in distances.items()
            if each in self._callers.test_roots
        }
        near = (
            each for each, far in distances.items() if far <= _MOST_CACHING_CALLS and each.kind == "function"
        )
        keeps = any(
            _KEEPS_RESULTS.search(self._code(each)) for each in near if each not in self._callers.test_roots
        )
        return chain[0].symbol if chain else "", tests, keeps

    def _code(self, node: Node) -> str:
        """With the lines above it, which may hold its decorators."""
        assert self._analysis
        with suppress(SourceError):
            return "\n".join(
                self._analysis.project.read_text(node.path).split("\n")[max(0, node.line - 3) : node.end_line]
            )
        return ""
