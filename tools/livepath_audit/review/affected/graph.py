"""Walks the call graph backwards, from edited code to the tests that reach it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.analysis.facts import Facts, Node, owner
from livepath_audit.analysis.testing import Callers, pytest_id
from livepath_audit.project.paths import is_within
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.review.affected.edits import edited_functions, is_edited_outside_functions
from livepath_audit.review.change import File
from livepath_audit.syntax.registry import language_of

_STARTS_PROGRAM = re.compile(
    r"\bsubprocess\.\w+\(|\b(?:Popen|popen|check_output|check_call|create_subprocess_\w+|run_path|run_module"
    r"|system|exec[lv]\w?|posix_spawnp?|cargo_bin|runpytest\w*)\s*\(|\bCommand::new\b|\bCARGO_BIN_EXE_"
)
_TEST_MACRO = re.compile(r'\s*[A-Z_]+\s*\(\s*(?:(?:\w+\s*,\s*)?"((?:[^"\\]|\\.)*)"|(\w+)\s*(?:,\s*(\w+))?)')


@dataclass(slots=True)
class Test:
    """One test. The field names are the JSON keys."""

    name: str
    path: str
    line: int
    # What its runner calls it. Empty for a doctest, or a test that a macro makes.
    id: str


class Graph:
    def __init__(self, project: Project, facts: Facts) -> None:
        self._project, self._callers = project, Callers(facts)
        self._by_path: dict[str, list[Node]] = defaultdict(list)
        for node in facts.nodes:
            self._by_path[node.path].append(node)
        roots = sorted(self._callers.test_roots, key=lambda node: (node.path, node.line, node.name))
        # A Rust file's doctests, and the tests that its macros make, are one root that only mentions names.
        mentioning = {owner(edge.source) for edge in facts.edges if edge.doubt}
        self.tests = [
            each for each in roots if _is_test(each) or (each.language == "rust" and each in mentioning)
        ]

    def changed_in(self, file: File) -> list[Node]:
        """The edited functions, or all of a file where the edit cannot be placed."""
        nodes = self._by_path[file.path]
        if not (file.old and file.new):
            return nodes if language_of(file.path) else self._mentioning(file.path)
        has_lost = {each.name for each in file.old.functions} - {each.name for each in file.new.functions}
        found = [
            [node for node in nodes if node.kind != "module" and each.first <= node.line <= each.last]
            for each in edited_functions(file.old, file.new)
        ]
        is_placed = found and all(found) and not (has_lost or is_edited_outside_functions(file))
        return [node for each in found for node in each] if is_placed else nodes

    def tests_reaching(self, changed: list[Node]) -> list[Node]:
        reached = self._callers.reaching(changed)
        if any(self._project.role(node.path) is not Role.TEST for node in reached):
            # A child process is no edge of the graph, and may run any part of the product.
            reached |= self._callers.reaching(self._starting_programs())
        # What runs before a test counts too: its file's own code, set-up methods and automatic fixtures.
        before = {node.path for node in reached & self._callers.test_roots if not _is_test(node)}
        folders = [
            path.rpartition("/")[0] for path in before if path.endswith(("conftest.py", "__init__.py"))
        ]
        return [
            test
            for test in self.tests
            if test in reached or test.path in before or any(is_within(test.path, each) for each in folders)
        ]

    def describe(self, test: Node) -> Test:
        if test.language == "python":
            selector = pytest_id(test) or test.path
        elif test.language == "rust":
            selector = "" if test.kind == "module" else test.name.partition("::")[2]
        else:
            head = "\n".join(self._lines[test.path][test.line - 1 : test.line + 2])
            macro = _TEST_MACRO.match(head)
            selector = ".".join(filter(None, macro.groups())) if macro else test.name
        return Test(test.name, test.path, test.line, selector)

    @cached_property
    def _lines(self) -> dict[str, list[str]]:
        parsed = (path for path in self._project.files if self._by_path.get(path))
        return {path: self._project.read_text(path).split("\n") for path in parsed}

    def _mentioning(self, path: str) -> list[Node]:
        """The functions that name a file, such as a test that runs a README's commands."""
        quoted = re.compile(rf"[\"'/]{re.escape(path.rpartition('/')[2])}[\"']")
        return list(self._around(quoted, tests_only=False))

    def _starting_programs(self) -> Iterator[Node]:
        return self._around(_STARTS_PROGRAM, tests_only=True)

    def _around(self, pattern: re.Pattern[str], tests_only: bool) -> Iterator[Node]:
        """The functions whose text matches. A match outside all functions counts for the whole file."""
        for path, lines in self._lines.items():
            if tests_only and self._project.role(path) is not Role.TEST:
                continue
            nodes = self._by_path[path]
            for line in (number for number, text in enumerate(lines, 1) if pattern.search(text)):
                yield from [n for n in nodes if n.kind != "module" and n.line <= line <= n.end_line] or nodes


def _is_test(root: Node) -> bool:
    if root.language == "python":
        return root.kind == "function" and pytest_id(root) is not None
    return root.kind != "module"
