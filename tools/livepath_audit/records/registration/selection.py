"""Whether a pytest, ctest or cargo command selects any test. In doubt, it does."""

import ast
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cached_property

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.cargo import identifier
from livepath_audit.project.paths import is_within, joined
from livepath_audit.records.library import Library
from livepath_audit.records.registration.cargo import CargoSuite
from livepath_audit.records.registration.cmake import CMakeSuite
from livepath_audit.records.registration.python import PythonSuite
from livepath_audit.records.registration.shell import Words, programs
from livepath_audit.records.registration.suite import Runners, TestFile

_PYTEST_SWITCH = re.compile(
    r"-[qvxsl]+|-r\w+|--(?:quiet|verbose|exitfirst|strict.*|no-.*|lf|ff|disable-warnings)"
)
_CARGO_VALUE = re.compile(
    r"-[pFjZ]|--(?:package|test|bin|example|bench|features|target|target-dir|manifest-path|jobs|profile"
    r"|exclude|color|config|skip|test-threads|message-format|format)"
)


class Suites:
    """Every test suite of a project."""

    def __init__(self, library: Library) -> None:
        self._library = library
        runners = Runners(library)
        self._python = PythonSuite(library, runners)
        self._cmake = CMakeSuite(library, runners)
        self._cargo = CargoSuite(library)

    def test_files(self) -> Iterator[TestFile]:
        for file in self._python.test_files():
            yield TestFile(file.path, file.line) if file.problem and self._cmake.names(file.path) else file
        yield from self._cmake.test_files()
        yield from self._cargo.test_files()

    def why_it_selects_nothing(self, command: str) -> str:
        folder = ""
        for words in programs(command):
            if words[0] in ("cd", "pushd"):
                folder = joined(folder, words[-1])
            reason = ""
            if words[0] == "pytest" and not re.search(r"^(?:/|\.\.|~)|[$*]", folder):
                reason = self._pytest(words[1:], folder)
            elif words[0] == "ctest" and self._cmake.exists:
                reason = self._ctest(words[1:])
            elif words[0] == "cargo" and "test" in words[1:3] and self._cargo.exists:
                reason = self._cargo_test(words[words.index("test") + 1 :])
            if reason:
                return reason
        return ""

    def _pytest(self, arguments: Words, folder: str) -> str:
        options, targets = _split(arguments, lambda flag: not _PYTEST_SWITCH.fullmatch(flag))
        if options.keys() & {"--pyargs", "-c", "-o", "--doctest-modules", "--doctest-glob"}:
            return ""
        # An option that is not known may have been a switch, and its "value" a target.
        known = {"-k", "-m", "--ignore", "--deselect", "--junitxml", "--junit-xml", "--rootdir", "--basetemp"}
        targets += [
            v
            for flag, v in options.items()
            if flag not in known and joined(folder, v.split("::")[0]) in self._python.files
        ]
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
            elif any(is_within(each, path) for each in self._library.project.files) and not name.endswith(
                (".rst", ".txt")
            ):
                files += self._python.collected_under(path)
            else:
                return ""
        files = list(filter(self._python.could_define_tests, files))
        if not files:
            return f"pytest collects no test from {' '.join(targets) or 'this project'}"
        return self._why_filtered_out(options, files)

    def _defines(self, path: str, node: str) -> bool:
        first, *rest = node.partition("[")[0].split("::")
        try:
            outline = self._library.resolver.outline(path)
            names = set(outline.names())
        except SourceError:
            return True
        inherits = rest and re.search(rf"\bclass {re.escape(first)}\(\s*\w", outline.source)
        imported = re.search(rf"\bimport (?:\*|(?:\([\w\s,]*|[\w ,]*)\b{re.escape(first)}\b)", outline.source)
        return ".".join([first, *rest]) in names or bool(inherits or imported)

    def _why_filtered_out(self, options: dict[str, str], files: list[str]) -> str:
        conftests = [path for path in self._python.files if posixpath.basename(path) == "conftest.py"]
        shared = " ".join(map(self._library.read, conftests))
        texts = {path: self._library.read(path) for path in files}

        def has_keyword(path: str, word: str) -> bool:
            text = texts[path]
            # Inherited tests have names that could come from anywhere in the file.
            is_open = re.search(r"class \w+\(\w", text)
            names = text if is_open else " ".join(re.findall(r"\b(?:def |class |mark\.)\w+", text))
            if word.lower() in f"{path} {names}".lower() or (is_open and word.lower() in self._source_words):
                return True
            # The id of a parameter may be computed, or come from any source file.
            has_ids = re.search(r"parametrize|params=|add_marker|pytestmark", text + shared)
            could_be_id = re.search(r"[\d\[-]", word) or word.lower() in self._source_words
            return bool(has_ids and could_be_id) and not word.startswith("test_")

        def has_marker(path: str, word: str) -> bool:
            return (
                bool(re.search(rf"mark\.{re.escape(word)}\b", texts[path] + shared)) or "add_marker" in shared
            )

        for flag, has in (("-k", has_keyword), ("-m", has_marker)):
            if options.get(flag) and not any(_may_hold(options[flag], path, has) for path in files):
                return f"no test matches {flag} {options[flag]!r}"
        return ""

    @cached_property
    def _source_words(self) -> str:
        return " ".join(self._library.source_words)

    def _ctest(self, arguments: Words) -> str:
        flags = {"--tests-regex": "-R", "--label-regex": "-L", "--exclude-regex": "-E"}
        options, _ = _split(
            [flags.get(word, word) for word in arguments], lambda flag: flag in flags.values()
        )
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
        options, filters = _split([word for word in arguments if word != "--"], _CARGO_VALUE.fullmatch)
        target = options.get("--test", "*")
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


def _split(arguments: Words, takes_value: Callable[[str], object]) -> tuple[dict[str, str], Words]:
    options, rest = {}, []
    pending = arguments[::-1]
    while pending:
        word = pending.pop()
        if not word.startswith("-"):
            rest.append(word)
        elif word.startswith("--") and "=" in word:
            options[word.partition("=")[0]] = word.partition("=")[2]
        elif not word.startswith("--") and word[2:] and takes_value(word[:2]):
            options[word[:2]] = word[2:]
        else:
            has_value = takes_value(word) and pending and not pending[-1].startswith("-")
            options[word] = pending.pop() if has_value else ""
    return options, rest


def _may_hold(expression: str, path: str, has: Callable[[str, str], bool]) -> bool:
    """Whether some test of a file could satisfy a -k or -m expression. A negation always could."""
    words = re.findall(r"[^\s()]+|[()]", expression)
    known = [
        word if word in ("and", "or", "not", "(", ")") else str("$" in word or has(path, word))
        for word in words
    ]

    def holds(node: ast.expr) -> bool:
        if isinstance(node, ast.BoolOp):
            return (all if isinstance(node.op, ast.And) else any)(map(holds, node.values))
        return bool(node.value) if isinstance(node, ast.Constant) else True

    try:
        return holds(ast.parse(" ".join(known), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        return True
