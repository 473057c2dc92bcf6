"""What CMake would build and CTest would run."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from livepath_audit.project.manifests.cmake import Call, Interpreter, locate
from livepath_audit.project.paths import is_within
from livepath_audit.project.roles import Role
from livepath_audit.records.library import Library
from livepath_audit.records.registration.runners import Runners
from livepath_audit.records.registration.suite import TestFile, is_fixture
from livepath_audit.syntax.registry import CPP

_SOURCES = (*(each for each in CPP.suffixes if each not in CPP.header_suffixes), ".mm")
_TEST_MACRO = re.compile(
    r"^[ \t]*(?:(?:TYPED_|DOCTEST_|TEMPLATE_)?TEST(?:_[FP]|_CASE\w*)?|SCENARIO"
    r"|BOOST_\w+_TEST_CASE\w*|[A-Z]+_TEST|TEST_[A-Z]+|(?:static )?void test_\w+)[ \t]*\(",
    re.M,
)
_MAIN = re.compile(r"^[ \t]*(?:int|auto)\s+main[ \t]*\(", re.MULTILINE)
_TEST_NAME = re.compile(r"(?:^|[_-])(?:unit)?tests?(?:$|[_-])", re.IGNORECASE)
_INCLUDED_SOURCE = re.compile(r'#\s*include\s*["<](?:[^">\n]*/)?([^">/\n]+)[">]')
_DISCOVERS = re.compile(r"\w+_(?:discover|add)_tests|parseandaddcatchtests")
# Commands that name a target or a source without building or running it.
_ONLY_DESCRIBES = re.compile(
    r"target_(?!sources)\w+|set_\w+|get_\w+|add_dependencies|install|source_group|unset"
)


@dataclass(slots=True)
class RegisteredTest:
    name: str
    command: list[str]
    call: Call
    labels: list[str] = field(default_factory=list)
    disabled: bool = False


class CMakeSuite:
    """The C and C++ tests of every CMake project in the tree, read without configuring it."""

    def __init__(self, library: Library, runners: Runners) -> None:
        self._library, self._runners = library, runners
        self._scripts = [
            path for path in library.project.files if posixpath.basename(path) == "CMakeLists.txt"
        ]
        self._roots: list[str] = []
        interpreter = Interpreter(library.project.files, library.read)
        for script in sorted(self._scripts, key=lambda path: path.count("/")):
            folder = posixpath.dirname(script)
            stands_alone = re.search(r"(?im)^\s*project\s*\(", library.read(script)) or not folder
            if stands_alone and script not in interpreter.visited and not is_fixture(script):
                self._roots.append(folder)
                interpreter.configure(folder)
        self._unvisited = [
            posixpath.dirname(path) for path in self._scripts if path not in interpreter.visited
        ]
        self.calls = interpreter.calls

    @property
    def exists(self) -> bool:
        return bool(self._roots)

    @cached_property
    def tests(self) -> list[RegisteredTest]:
        by_name: dict[str, list[RegisteredTest]] = defaultdict(list)
        for call in self.calls:
            words = call.arguments
            if call.name == "add_test" and words[1:]:
                name, *command = words[words[0] == "NAME" :]
                by_name[name].append(RegisteredTest(name, command, call))
            elif call.name == "set_tests_properties" or (
                call.name == "set_property" and words[:1] == ["TEST"]
            ):
                for test in (test for word in words for test in by_name.get(word, ())):
                    test.labels += words[words.index("LABELS") + 1 :] if "LABELS" in words else []
                    switched_off = re.search(r"\bDISABLED (?i:true|on|yes|1)\b", " ".join(words))
                    test.disabled |= bool(switched_off) and call.conditions == test.call.conditions
        return [test for tests in by_name.values() for test in tests]

    @cached_property
    def discovers_tests(self) -> bool:
        """Whether some test names are known only after a build."""
        return any(_DISCOVERS.fullmatch(call.name) for call in self.calls)

    def test_files(self) -> Iterator[TestFile]:
        project = self._library.project
        sources = [path for path in project.files if path.lower().endswith(_SOURCES) and not is_fixture(path)]
        candidates = [
            p for p in sources if project.role(p) is Role.TEST and any(is_within(p, r) for r in self._roots)
        ]
        texts = {path: self._library.read(path) for path in candidates}
        included = {name for text in texts.values() for name in _INCLUDED_SOURCE.findall(text)}
        for path, text in texts.items():
            name = posixpath.basename(path)
            start = _TEST_MACRO.search(text) or (
                _TEST_NAME.search(posixpath.splitext(name)[0]) and _MAIN.search(text)
            )
            if start:
                problem = "" if name in included else self._why_unrun(path)
                problem = "" if problem and self._runners.runs_file(path) else problem
                yield TestFile(path, text.count("\n", 0, start.start()) + 1, problem)

    def names(self, path: str) -> bool:
        """Whether a test's command names a script or a folder around it."""
        return any(is_within(path, place) for place in self._test_paths)

    @cached_property
    def _test_paths(self) -> set[str]:
        return {
            locate(t.call.folder, word)
            for t in self.tests
            for word in t.command
            if "/" in word or "." in word
        } - {""}

    def _why_unrun(self, path: str) -> str:
        literal, patterns = self._sources
        users = literal.get(path, []) + [call for pattern, call in patterns if fnmatchcase(path, pattern)]
        if not users:
            folder = next((each for each in self._unvisited if is_within(path, each)), None)
            return f"no add_subdirectory reaches {folder}" if folder else "no CMake target builds it"
        targets = [call.arguments[0] for call in users]
        built_only = all(call.name in ("add_executable", "target_sources") for call in users)
        if not built_only or not set(targets) <= self._executables or any(map(self._is_run, targets)):
            return ""
        if test := next(
            (each for each in self.tests if each.disabled and targets[0] in _words(each.command)), None
        ):
            return f"its test {test.name} is DISABLED ({test.call.path}:{test.call.line})"
        if test := next((each for each in self.tests if each.name == targets[0]), None):
            return f"the test {test.name} runs another program ({test.call.path}:{test.call.line})"
        uses_ctest = (
            self.tests or self.discovers_tests or any(call.name == "enable_testing" for call in self.calls)
        )
        return f"{targets[0]} is built, but no add_test runs it" if uses_ctest else ""

    @cached_property
    def _executables(self) -> set[str]:
        return {call.arguments[0] for call in self.calls if call.name == "add_executable" and call.arguments}

    @cached_property
    def _sources(self) -> tuple[dict[str, list[Call]], list[tuple[str, Call]]]:
        literal, patterns = defaultdict(list), []
        for call in self.calls:
            if not _ONLY_DESCRIBES.fullmatch(call.name):
                builds = call.name in ("add_executable", "target_sources")
                for word in call.arguments[builds:]:
                    word = re.sub(r"^\$<.*:(?=[^:]*$)|>+$", "", word)
                    if "*" not in word:
                        literal[locate(call.folder, word)].append(call)
                    elif word.lower().endswith(_SOURCES) or (builds and word == "*"):
                        patterns.append((locate(call.folder, word), call))
        return literal, patterns

    @cached_property
    def _run_words(self) -> tuple[set[str], list[str]]:
        """Any word of an enabled test's command, or of a command that might run a target, is a use."""
        words = {word for test in self.tests if not test.disabled for word in _words(test.command)}
        patterns = [word for word in words if "*" in word and word != "*"]
        # A test that runs nothing but an unknown could be running any target.
        patterns += ["*" for test in self.tests if "*" in test.name and "*" in _words(test.command[:2])]
        for call in self.calls:
            if not _ONLY_DESCRIBES.fullmatch(call.name) and call.name not in (
                "add_executable",
                "add_test",
                "target_sources",
            ):
                words |= _words(call.arguments)
        return words, patterns

    def _is_run(self, target: str) -> bool:
        words, patterns = self._run_words
        named = target in words or "*" in target or any(fnmatchcase(target, each) for each in patterns)
        return named or self._runners.runs_program(target)


def _words(command: list[str]) -> set[str]:
    return {word for argument in command for word in re.findall(r"[\w.*+-]+", argument)}
