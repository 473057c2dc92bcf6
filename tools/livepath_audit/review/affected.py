"""The tests and gates that a change can reach. In doubt, that is all of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from livepath_audit.errors import CannotCheck, SourceError
from livepath_audit.languages.facts import Facts, Node
from livepath_audit.languages.registry import language_of
from livepath_audit.mutation.evidence import EVIDENCE_FOLDER
from livepath_audit.mutation.gates import GATES_FOLDER, Gate, load_gates
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.reach.model import Skipped
from livepath_audit.reach.testing import Callers, pytest_id
from livepath_audit.records.changes import meaning
from livepath_audit.records.outline import HEADERS
from livepath_audit.records.registration.shell import programs
from livepath_audit.records.registration.suite import is_within
from livepath_audit.review.change import Change, File
from livepath_audit.review.coverage import covered
from livepath_audit.review.syntax.tree import Function, Source

_PROSE = re.compile(
    r"(?i)\.(?:md|markdown|rst|adoc|png|jpe?g|svg|gif)$|(?:^|/)(?:licen[cs]e|notice|authors|readme|changelog)[^/]*$"
)
_STARTS_PROGRAM = re.compile(
    r"\bsubprocess\.\w+\(|\b(?:Popen|popen|check_output|check_call|create_subprocess_\w+|run_path|run_module"
    r"|system|exec[lv]\w?|posix_spawnp?|cargo_bin|runpytest\w*)\s*\(|\bCommand::new\b|\bCARGO_BIN_EXE_"
)


@dataclass(slots=True)
class Test:
    """Field names are the JSON keys."""

    name: str
    path: str
    line: int
    # What its runner calls it.
    id: str


@dataclass(slots=True)
class Affected:
    """Field names are the JSON keys."""

    since: str
    # Whether everything is listed for want of certainty, and why.
    all: bool
    reasons: list[str]
    tests: list[Test]
    gates: list[str]
    total_tests: int
    total_gates: int
    skipped: list[Skipped]


def affected(change: Change, link: Callable[[], Facts]) -> Affected:
    project, gates = change.project, load_gates(change.project.root)
    files = [file for file in change.files if not file.is_cosmetic]
    reasons = [f"{each.path}: {each.cause}" for each in change.skipped]
    try:
        facts = link()
    except CannotCheck as error:
        facts, reasons = Facts(), [*reasons, str(error)]
    graph = _Graph(project, facts)
    seeds: list[Node] = []
    for file in files:
        if reason := _why_untraceable(file, graph):
            reasons.append(f"{file.path}: {reason}")
        else:
            seeds += graph.changed_in(file)
    if seeds:
        reasons += [f"{path}: {cause}" for path, cause in project.skipped if language_of(path)]
    every = graph.tests
    tests = every if reasons else graph.tests_reaching(seeds)
    paths, ids = [file.path for file in files], [_entry(each).id for each in tests]
    rows = [
        gate.row
        for gate in gates
        if reasons
        or covered(project.root, gate, paths)
        or _runs(gate, ids, project, is_code_changed=bool(seeds))
    ]
    skipped = [Skipped(*each) for each in project.skipped]
    listed = list(map(_entry, tests))
    return Affected(
        change.base, bool(reasons), sorted(set(reasons)), listed, rows, len(every), len(gates), skipped
    )


def _why_untraceable(file: File, graph: "_Graph") -> str:
    path = file.path
    if not language_of(path):
        is_known = _PROSE.search(path) or path.startswith((GATES_FOLDER, EVIDENCE_FOLDER))
        is_data = graph.project.role(path) is Role.TEST
        return "" if is_known and not is_data else "the call graph cannot tell what reads this file"
    if path.endswith(("setup.py", "build.rs", "conftest.py")) and _outside(file.old) != _outside(file.new):
        return "it sets up the build or the test run"
    if path.endswith(("setup.py", "build.rs")):
        return "it sets up the build"
    if graph.project.role(path) is Role.TEST and not path.endswith(HEADERS):
        return ""
    if file.new is None:
        return "it was removed, and with it the edges that led there"
    is_shared = file.new.language == "rust" or path.lower().endswith(HEADERS)
    if is_shared and file.old and _outside(file.old) != _outside(file.new):
        return "it changed outside its functions, and any file may use a type, constant or macro"
    return ""


def _code(function: Function) -> tuple[str, ...]:
    return meaning("\n".join(function.file.lines[function.first - 1 : function.last]), function.file.path)


def _outside(source: Source | None) -> tuple[str, ...]:
    """The code of a file without its functions."""
    if source is None:
        return ()
    inside = {line for each in source.functions[1:] for line in range(each.first, each.last + 1)}
    rest = [text for line, text in enumerate(source.lines, 1) if line not in inside]
    return meaning("\n".join(rest), source.path)


def _entry(test: Node) -> Test:
    if test.language == "python":
        selector = pytest_id(test) or test.path
    else:
        block = re.search(r"\((\w+), (\w+)\)$", test.name)
        selector = ".".join(block.groups()) if block else test.name.rpartition("::")[2]
    return Test(test.name, test.path, test.line, selector)


def _runs(gate: Gate, ids: list[str], project: Project, is_code_changed: bool) -> bool:
    """Only a pytest command says which tests it runs. Any other may run any code."""
    for command in {each for mutation in gate.mutations for each in (mutation.command, *mutation.controls)}:
        try:
            runs = list(programs(command))
        except ValueError:
            return is_code_changed
        for name, *arguments in runs:
            if name != "pytest":
                if is_code_changed:
                    return True
                continue
            targets = [each.removeprefix("./").partition("[")[0].rstrip("/") for each in arguments]
            targets = [each for each in targets if each and _exists(project, each.partition("::")[0])]
            if any(
                is_within(id_.replace("::", "/"), each.replace("::", "/"))
                for id_ in ids
                for each in targets or [""]
            ):
                return True
    return False


def _exists(project: Project, path: str) -> bool:
    return any(is_within(each, path) for each in project.files)


class _Graph:
    def __init__(self, project: Project, facts: Facts) -> None:
        self.project, self._callers = project, Callers(facts)
        self._by_path: dict[str, list[Node]] = defaultdict(list)
        for node in facts.nodes:
            self._by_path[node.path].append(node)
        roots = sorted(self._callers.test_roots, key=lambda node: (node.path, node.line, node.name))
        self.tests = [node for node in roots if self._is_test(node)]

    def _is_test(self, node: Node) -> bool:
        if node.language == "python":
            return node.kind == "function" and pytest_id(node) is not None
        return node.kind in ("function", "lambda")

    def changed_in(self, file: File) -> Iterator[Node]:
        nodes = self._by_path[file.path]
        if not (file.old and file.new):
            yield from nodes if language_of(file.path) else self._mentioning(file.path)
            return
        before = {(each.name, _code(each)) for each in file.old.functions[1:]}
        edited = [each for each in file.new.functions[1:] if (each.name, _code(each)) not in before]
        has_lost = {name for name, _ in before} - {each.name for each in file.new.functions}
        found = [
            [n for n in nodes if n.kind != "module" and each.first <= n.line <= each.last] for each in edited
        ]
        if has_lost or not (found and all(found)) or _outside(file.old) != _outside(file.new):
            yield from nodes
        else:
            yield from (node for each in found for node in each)

    def _texts(self) -> Iterator[tuple[str, str]]:
        for path in filter(language_of, self.project.files):
            try:
                yield path, self.project.read_text(path)
            except SourceError:
                continue  # It is among the project's skipped files.

    def _mentioning(self, path: str) -> Iterator[Node]:
        """Prose matters to the files that name it, such as a test that runs a README's commands."""
        name = path.rpartition("/")[2]
        quoted = re.compile(rf"[\"'/]{re.escape(name)}[\"']")
        return (
            node for source, text in self._texts() if quoted.search(text) for node in self._by_path[source]
        )

    def _starting_programs(self) -> Iterator[Node]:
        for path, text in self._texts():
            is_test_code = self.project.role(path) is Role.TEST
            for found in _STARTS_PROGRAM.finditer(text) if is_test_code else ():
                line = text.count("\n", 0, found.start()) + 1
                around = [
                    n for n in self._by_path[path] if n.kind != "module" and n.line <= line <= n.end_line
                ]
                yield from around or self._by_path[path]

    def tests_reaching(self, seeds: list[Node]) -> list[Node]:
        reached = self._callers.reaching(seeds)
        if any(self.project.role(node.path) is not Role.TEST for node in reached):
            # A child process is no edge of the graph, and may run any part of the product.
            reached |= self._callers.reaching(self._starting_programs())
        # What runs before a test reaches it too: its file's own code, set-up methods and automatic fixtures.
        before = {node.path for node in reached & self._callers.test_roots if not self._is_test(node)}
        folders = [
            path.rpartition("/")[0] for path in before if path.endswith(("conftest.py", "__init__.py"))
        ]
        return [
            test
            for test in self.tests
            if test in reached or test.path in before or any(is_within(test.path, each) for each in folders)
        ]
