"""The tests and gates that a change can reach. In doubt, that is all of them.

The call graph is walked backwards, from the edited functions to the tests.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.analysis.facts import Facts, Node, owner
from livepath_audit.analysis.model import Skipped
from livepath_audit.analysis.program import Program
from livepath_audit.analysis.testing import Callers, pytest_id
from livepath_audit.errors import CannotCheck, SourceError
from livepath_audit.mutation.evidence import EVIDENCE_FOLDER, covered
from livepath_audit.mutation.gates import GATES_FOLDER, Gate, load_gates
from livepath_audit.project.manifests.commands import programs
from livepath_audit.project.manifests.shell import Script
from livepath_audit.project.paths import is_within
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.review.change import Change, File
from livepath_audit.syntax.comments import normalize
from livepath_audit.syntax.model import Definition, ParsedFile, TextFile
from livepath_audit.syntax.names import is_anonymous
from livepath_audit.syntax.registry import language_of

_STARTS_PROGRAM = re.compile(
    r"\bsubprocess\.\w+\(|\b(?:Popen|popen|check_output|check_call|create_subprocess_\w+|run_path|run_module"
    r"|system|exec[lv]\w?|posix_spawnp?|cargo_bin|runpytest\w*)\s*\(|\bCommand::new\b|\bCARGO_BIN_EXE_"
    r"|\bexec\.Command|child_process|\bexeca\b|@playwright/|\bcy\.visit\("
)
_TEST_MACRO = re.compile(r'\s*[A-Z_]+\s*\(\s*(?:(?:\w+\s*,\s*)?"((?:[^"\\]|\\.)*)"|(\w+)\s*(?:,\s*(\w+))?)')
_TITLE = re.compile(r"""\(\s*(["'`])(.*?)\1\s*,""")
_PROSE = re.compile(
    r"(?i)\.(?:md|markdown|rst|adoc|png|jpe?g|svg|gif)$|(?:^|/)(?:licen[cs]e|notice|authors|readme|changelog)[^/]*$"
)
_PRIVATE_IMPORT = re.compile(r"\s*(?:use\s.*;|#\s*include\s*<.*>)\s*$")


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
        found = [
            [node for node in nodes if node.kind != "module" and each.span.holds_line(node.line)]
            for each in edited_functions(file)
        ]
        is_placed = found and all(found) and not is_edited_outside_functions(file)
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
        elif test.language == "go":
            selector = test.name.rpartition(".")[2]
        elif test.language.endswith("script"):
            title = _TITLE.search("\n".join(self._lines[test.path][test.line - 1 : test.end_line]))
            selector = title[2] if title else ""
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


def why_untraceable(file: File, project: Project) -> str:
    """Why the call graph cannot tell what a change to this file reaches. Empty if it can."""
    path, is_test = file.path, project.role(file.path) is Role.TEST
    if not language_of(path):
        is_inert = (_PROSE.search(path) and not is_test) or path.startswith((GATES_FOLDER, EVIDENCE_FOLDER))
        return "" if is_inert else "the call graph cannot tell what reads this file"
    name = path.rpartition("/")[2]
    if name in ("setup.py", "build.rs") or (name == "conftest.py" and is_edited_outside_functions(file)):
        return "it sets up the build or the test run"
    if file.old is None or (is_test and any(each.is_test for each in file.old.functions)):
        return ""
    if file.new is None:
        return "it was removed, and with it the edges that led there"
    if file.new.idioms.is_compiled and is_edited_outside_functions(file, imports=False):
        return "it changed outside its functions, and any file may use a type, constant or macro"
    return ""


def is_edited_outside_functions(file: File, imports: bool = True) -> bool:
    return _outside(file.before, imports) != _outside(file.after, imports)


def _outside(file: TextFile | None, imports: bool) -> tuple[str, ...]:
    if file is None:
        return ()
    pieces, done = [], 0
    for span in (each.span for each in _functions(file)):
        pieces.append(file.source[done : span.start])
        done = max(done, span.end)
    lines = b"".join([*pieces, file.source[done:]]).decode().split("\n")
    return normalize(
        "\n".join(each for each in lines if imports or not _PRIVATE_IMPORT.match(each)), file.path
    )


def _functions(file: TextFile) -> list[Definition]:
    """The named functions with a body. A file that cannot be parsed has none."""
    try:
        definitions = file.definitions if isinstance(file, ParsedFile) else ()
    except SourceError:
        return []
    return [d for d in definitions if d.kind == "function" and d.has_body and not is_anonymous(d.name)]


def edited_functions(file: File) -> list[Definition]:
    """The functions whose code changed. Empty if one is gone, as then its callers cannot be found."""
    old, new = file.before, file.after
    assert isinstance(old, ParsedFile) and isinstance(new, ParsedFile)
    before, after = {each.id: old.body_hash(each) for each in _functions(old)}, _functions(new)
    if before.keys() - {each.id for each in after}:
        return []
    return [each for each in after if before.get(each.id) != new.body_hash(each)]


@dataclass(slots=True)
class Affected:
    """The result of `audit affected`. The field names are the JSON keys."""

    since: str
    # Whether everything is listed because the change could not be traced, and why it could not.
    all: bool
    reasons: list[str]
    tests: list[Test]
    gates: list[str]
    total_tests: int
    total_gates: int
    skipped: list[Skipped]


def affected(change: Change) -> Affected:
    project, gates = change.project, load_gates(change.project.root)
    files = [file for file in change.files if not file.is_cosmetic]
    reasons = {f"{each.path}: {each.cause}" for each in change.skipped}
    reasons |= {f"{file.path}: {reason}" for file in files if (reason := why_untraceable(file, project))}
    try:
        graph = Graph(project, Program(project, change.cache, change.progress).facts())
    except CannotCheck as error:
        graph, reasons = Graph(project, Facts()), {*reasons, str(error)}
    changed = [node for file in files for node in graph.changed_in(file)]
    skipped = [Skipped(*each) for each in project.skipped]
    if changed:  # A file that could not be read may call anything.
        reasons |= {f"{each.path}: {each.cause}" for each in skipped if language_of(each.path)}
    tests = list(map(graph.describe, graph.tests if reasons else graph.tests_reaching(changed)))
    reached = gates if reasons else _gates_reached(gates, files, tests if changed else None, project)
    rows, totals = [gate.row for gate in reached], (len(graph.tests), len(gates))
    return Affected(change.base, bool(reasons), sorted(reasons), tests, rows, *totals, skipped)


def _gates_reached(
    gates: list[Gate], files: list[File], tests: list[Test] | None, project: Project
) -> Iterator[Gate]:
    """The gates that the change can affect. `tests` is None if no code changed."""
    paths = [file.path for file in files]
    for gate in gates:
        commands = {each for mutation in gate.mutations for each in (mutation.command, *mutation.controls)}
        runs_changed_code = tests is not None and any(_may_run(each, tests, project) for each in commands)
        if runs_changed_code or covered(project.root, gate, paths):
            yield gate


def _may_run(command: str, tests: list[Test], project: Project) -> bool:
    """Whether a command may run one of the tests. Only a pytest command says which tests it runs."""
    try:
        runs = list(programs(Script(command)))
    except SourceError:
        return True
    return not runs or any(
        name != "pytest" or _selects(arguments, tests, project) for name, *arguments in runs
    )


def _selects(arguments: list[str], tests: list[Test], project: Project) -> bool:
    words = [each.removeprefix("./").partition("[")[0].rstrip("/") for each in arguments]
    targets = [
        each for each in words if any(is_within(path, each.partition("::")[0]) for path in project.files)
    ]
    selectors = [test.id.replace("::", "/") for test in tests]
    return any(is_within(each, target.replace("::", "/")) for each in selectors for target in targets or [""])
