"""Whether a pytest, ctest or cargo command selects any test. In doubt, it does."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

from livepath_audit.project.manifests.cargo import identifier
from livepath_audit.project.manifests.commands import programs
from livepath_audit.project.manifests.shell import Script, Words
from livepath_audit.project.paths import is_within, joined
from livepath_audit.records.library import Library
from livepath_audit.records.registration.arguments import Arguments, PytestArguments, may_hold
from livepath_audit.records.registration.cargo import CargoSuite
from livepath_audit.records.registration.cmake import CMakeSuite
from livepath_audit.records.registration.python import PythonSuite
from livepath_audit.records.registration.runners import Runners
from livepath_audit.records.registration.suite import TestFile
from livepath_audit.syntax.model import Definition

_CARGO_VALUE = re.compile(
    r"-[pFjZ]|--(?:package|test|bin|example|bench|features|target|target-dir|manifest-path|jobs|profile"
    r"|exclude|color|config|skip|test-threads|message-format|format)"
)


class Suites:
    """Every test suite of a project."""

    def __init__(self, library: Library, gate_commands: Iterable[str]) -> None:
        self._library = library
        runners = Runners(library, gate_commands)
        self._python = PythonSuite(library, runners)
        self._cmake = CMakeSuite(library, runners)
        self._cargo = CargoSuite(library)

    def test_files(self) -> Iterator[TestFile]:
        for file in self._python.test_files():
            yield TestFile(file.path, file.line) if file.problem and self._cmake.names(file.path) else file
        yield from self._cmake.test_files()
        yield from self._cargo.test_files()

    def why_it_selects_nothing(self, script: Script) -> str:
        folder = ""
        for words in programs(script):
            if words[0] in ("cd", "pushd"):
                folder = joined(folder, words[-1])
            reason = ""
            if words[0] == "pytest" and not re.search(r"^(?:/|\.\.|~)|[$*]", folder):
                reason = self._pytest(PytestArguments(words[1:]), folder)
            elif words[0] == "ctest" and self._cmake.exists:
                reason = self._ctest(words[1:])
            elif words[0] == "cargo" and "test" in words[1:3] and self._cargo.exists:
                reason = self._cargo_test(words[words.index("test") + 1 :])
            if reason:
                return reason
        return ""

    def _pytest(self, run: PytestArguments, folder: str) -> str:
        if run.has_own_rules or run.all("--pyargs", "--doctest-modules", "--doctest-glob"):
            return ""
        known = (
            each for each in run.possible_targets if joined(folder, each.split("::")[0]) in self._python.files
        )
        targets = [*run.positional, *known]
        # The node ids that are asked for in each file. An empty one is the whole file.
        nodes: dict[str, list[str]] = defaultdict(list)
        files: list[str] = [] if targets else self._python.collected_under(folder or None)
        for target in targets:
            name, _, node = target.partition("::")
            path = joined(folder, name)
            if re.search(r"^(?:/|\.\.|@)|[$*?{]", name):
                return ""
            if not os.path.exists(self._library.project.root / path):
                return f"{name} does not exist"
            if path in self._python.files:
                if node and not self._defines(path, node):
                    return f"{name} defines no {node}"
                files.append(path)
                nodes[path].append(node)
            elif any(is_within(each, path) for each in self._library.project.files) and not name.endswith(
                (".rst", ".txt")
            ):
                files += self._python.collected_under(path)
            else:
                return ""
        files = list(filter(self._python.could_define_tests, files))
        if not files:
            return f"pytest collects no test from {' '.join(targets) or 'this project'}"
        return self._why_keywords_fail(run.last("-k"), files) or self._why_markers_fail(run, files, nodes)

    def _why_markers_fail(self, run: PytestArguments, files: list[str], nodes: dict[str, list[str]]) -> str:
        settings = self._python.settings(posixpath.dirname(files[0]))
        expression = run.marker_expression(settings.addopts.last("-m"))
        tests = (
            (f, test) for f in files for node in nodes[f] or [""] for test in self._python.tests_in(f, node)
        )
        if any(self._python.has_markers(path, test, expression) for path, test in tests):
            return ""
        return f"no test matches -m {expression!r}" + (
            "" if run.all("-m") else f", which {settings.source} adds"
        )

    def _defines(self, path: str, node: str) -> bool:
        first, *rest = node.partition("[")[0].split("::")
        module = self._python.module(path)
        if (
            path in self._library.skipped
            or module.imports & {first, "*"}
            or (rest and first in module.subclasses)
        ):
            return True
        return any(each.name == ".".join([first, *rest]) for each in self._definitions(path))

    def _definitions(self, path: str) -> Sequence[Definition]:
        return () if path in self._library.skipped else self._library.resolver.outline(path).definitions

    def _why_keywords_fail(self, expression: str, files: list[str]) -> str:
        if not expression:
            return ""
        shared = " ".join(map(self._library.read, self._python.conftests))
        texts = {path: self._library.read(path) for path in files}

        def has_keyword(path: str, word: str) -> bool | None:
            """None if some test of the file may have the keyword, and False if none does."""
            text = texts[path]
            # Inherited tests have names that could come from anywhere in the file.
            is_open = self._python.module(path).subclasses or path in self._library.skipped
            defined = [each.name for each in self._definitions(path) if each.kind in ("function", "type")]
            names = text if is_open else " ".join([*defined, *re.findall(r"\bmark\.(\w+)", text)])
            if word.lower() in f"{path} {names}".lower() or (is_open and word.lower() in self._source_words):
                return None
            # The id of a parameter may be computed, or come from any source file.
            has_ids = re.search(r"parametrize|params=|add_marker|pytestmark", text + shared)
            could_be_id = re.search(r"[\d\[-]", word) or word.lower() in self._source_words
            return None if has_ids and could_be_id and not word.startswith("test_") else False

        matches = any(may_hold(expression, partial(has_keyword, path)) for path in files)
        return "" if matches else f"no test matches -k {expression!r}"

    @cached_property
    def _source_words(self) -> str:
        return " ".join(self._library.source_words)

    def _ctest(self, arguments: Words) -> str:
        flags = {"--tests-regex": "-R", "--label-regex": "-L", "--exclude-regex": "-E"}
        given = Arguments([flags.get(word, word) for word in arguments], lambda flag: flag in flags.values())
        options = {flag: given.last(flag) for flag in given.options}
        tests = [test for test in self._cmake.tests if not test.disabled]
        if self._cmake.discovers_tests or any("$" in value[:-1] for value in options.values()):
            return ""
        if not tests:
            return "the CMake project registers no enabled test"
        for flag in flags.values():
            if flag in options:
                try:
                    search = re.compile(options[flag]).search
                except re.error as error:
                    return f"{flag} {options[flag]!r} is no regular expression: {error}"
                words = [(test, test.labels if flag == "-L" else [test.name]) for test in tests]
                tests = [
                    t
                    for t, names in words
                    if "*" in "".join(names) or any(map(search, names)) != (flag == "-E")
                ]
                if not tests:
                    return f"no enabled CTest test is left by {flag} {options[flag]!r}"
        return ""

    def _cargo_test(self, arguments: Words) -> str:
        given = Arguments([word for word in arguments if word != "--"], _CARGO_VALUE.fullmatch)
        target, filters = given.last("--test", "*"), given.positional
        if not re.search(r"[*$]", target) and identifier(target) not in self._cargo.test_targets:
            return f"there is no test target {target}"
        pieces = [[piece for piece in each.split("::") if piece] for each in filters]
        if pieces and not any(all("$" in p or p in self._rust_words for p in each) for each in pieces):
            return f"no test name contains {filters[0]!r}"
        return ""

    @cached_property
    def _rust_words(self) -> str:
        """Macros make tests out of any word, so only a word that is nowhere rules a test out."""
        return " ".join(f"{path} {self._cargo.code(path)}" for path in self._cargo.compiled)
