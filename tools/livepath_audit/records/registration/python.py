"""Which tests pytest would collect and select, by default or under a command that the project runs."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePosixPath

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.python import PYTEST_FILES, pytest_settings
from livepath_audit.project.paths import is_within, joined, parents
from livepath_audit.project.roles import Role
from livepath_audit.records.library import Library
from livepath_audit.records.registration.arguments import PytestArguments, may_hold
from livepath_audit.records.registration.runners import Runners
from livepath_audit.records.registration.suite import TestFile, is_fixture
from livepath_audit.syntax.python.testing import Test, TestModule, has_usual_name

_DEFAULTS = {
    "python_files": ["test_*.py", "*_test.py"],
    "python_classes": ["Test"],
    "python_functions": ["test"],
    "norecursedirs": ["*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"],
}


@dataclass
class Settings:
    """pytest's settings for the files under one folder."""

    # The file that holds them. Empty where pytest has none.
    source: str = ""
    values: dict[str, list[str]] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.source)

    def get(self, key: str) -> list[str]:
        return self.values.get(key, _DEFAULTS.get(key, []))

    def names(self, key: str, name: str) -> bool:
        return any(name.startswith(each) or fnmatchcase(name, each) for each in self.get(key))

    @cached_property
    def addopts(self) -> PytestArguments:
        return PytestArguments(self.get("addopts"))


class PythonSuite:
    """The Python tests of a project, read without importing them."""

    def __init__(self, library: Library, runners: Runners) -> None:
        self._library, self._runners = library, runners
        self.files = {path for path in library.project.files if path.endswith(".py")}
        self._all_files = set(library.project.files)
        self._settings: dict[str, Settings] = {}
        self.conftests = sorted(path for path in self.files if posixpath.basename(path) == "conftest.py")
        self._markers: dict[tuple[str, ...], set[str]] = {}
        self._modules: dict[str, TestModule] = {}

    def test_files(self) -> Iterator[TestFile]:
        role = self._library.project.role
        for path in sorted(self.files):
            name = posixpath.basename(path)
            if role(path) is not Role.TEST or is_fixture(path) or name == "conftest.py":
                continue
            usual, own = bool(self.module(path).tests(has_usual_name)), self._tests(path)
            uncollected = self.why_uncollected(path)
            if own or usual or (not uncollected and self._why_empty(path, usual)):
                yield self._verdict(path, own, uncollected or self._why_empty(path, usual))

    def _verdict(self, path: str, tests: list[Test], problem: str) -> TestFile:
        """`problem` is why a plain `pytest` collects nothing from the file."""
        settings, line = self.settings(posixpath.dirname(path)), tests[0].line if tests else 1
        default = settings.addopts.last("-m")
        unrun = tests if problem else [test for test in tests if not self.has_markers(path, test, default)]
        if not (problem or unrun) or self._runners.runs_file(path) or (problem and self._is_imported(path)):
            return TestFile(path, line)
        collecting = [run for run, folder in self._runs if self._collects(run, folder, path)]
        if any(run.has_own_rules for run in collecting):
            return TestFile(path, line)
        if problem and not (collecting and self.could_define_tests(path)):
            return TestFile(path, line, problem)
        expressions = {run.marker_expression(default) for run in collecting}
        for test in unrun:
            if not any(self.has_markers(path, test, each) for each in expressions):
                expression = min(expressions) if problem else default
                problem = f"-m {expression!r} leaves out {test.name}"
                return TestFile(path, test.line, f"{problem}, and no script, makefile or CI job selects it")
        return TestFile(path, line)

    @cached_property
    def _runs(self) -> list[tuple[PytestArguments, str]]:
        return [(PytestArguments(run.words), run.folder) for run in self._runners.pytest_runs]

    def _collects(self, run: PytestArguments, folder: str, path: str) -> bool:
        """Whether a pytest command that starts in a folder collects a file."""

        def resolved(words: list[str]) -> list[str]:
            return [each for word in words for each in self._runners.resolve(word, folder)]

        left_out = [word for word in run.all("--ignore", "--ignore-glob", "--deselect") if "::" not in word]
        targets = resolved(run.positional + run.possible_targets)
        if path in targets:
            return path not in resolved(run.all("--deselect")) or "::" in "".join(run.all("--deselect"))
        if any(is_within(path, each) for each in resolved(left_out)):
            return False
        # With no path among its arguments, pytest takes `testpaths`, or the subfolder in which it starts.
        if not resolved(run.positional) and all("$" in word for word in run.positional):
            if not self.why_uncollected(path):
                return True
            is_subfolder = folder != self.settings(posixpath.dirname(path)).folder
            targets += [folder] if folder and is_subfolder else []
        starts = (start for start in targets if is_within(path, start))
        return any(run.has_own_rules or not self.why_uncollected(path, start) for start in starts)

    def has_markers(self, path: str, test: Test, expression: str) -> bool:
        """Whether a test may satisfy a -m expression. A parameter or a hook may add markers."""

        def has(marker: str) -> bool | None:
            possible = self._named_markers(path) | self._named_markers(*self.conftests)
            return marker in test.markers or (None if possible & {marker, "*"} else False)

        return not expression or may_hold(expression, has)

    def _named_markers(self, *paths: str) -> set[str]:
        if paths not in self._markers:
            text = " ".join(map(self._library.read, paths))
            has_hook = "add_marker" in text or "collection_modifyitems" in text
            self._markers[paths] = {"*"} if has_hook else set(re.findall(r"\bmark\.(\w+)", text))
        return self._markers[paths]

    def tests_in(self, path: str, node: str = "") -> list[Test]:
        """Those under a node id, if it is given. One with no name stands for all that cannot be seen."""
        module, name = self.module(path), node.partition("[")[0]
        chosen = [test for test in self._tests(path) if not name or f"{test.name}::".startswith(f"{name}::")]
        is_open = not chosen or (not name and module.is_dynamic)
        return [*chosen, Test("", 1, module.markers)] if is_open else chosen

    def _tests(self, path: str) -> list[Test]:
        return self.module(path).tests(self.settings(posixpath.dirname(path)).names)

    def why_uncollected(self, path: str, start: str | None = None) -> str:
        """`start` is a folder that the command line names, which replaces `testpaths`."""
        settings = self.settings(posixpath.dirname(path))
        patterns = settings.get("python_files") + ([] if self._uses_pytest else ["test*.py"])
        if not any(PurePosixPath(path).match(pattern) for pattern in patterns if pattern):
            return f"its name matches none of python_files ({', '.join(patterns)})"
        folders = parents(path)[:-1]
        if start is None:
            listed = [joined(settings.folder, each) for each in settings.get("testpaths")]
            starts = [f for f in (path, *folders, "") if any(_fits(f, each) for each in listed)]
            # pytest falls back on the whole tree when no entry of testpaths exists.
            if not starts and any(_fits(f, each) for f in self._paths for each in listed):
                return f"it is outside the testpaths of {settings.source}"
            start = max(starts, key=len, default=settings.folder)
        below = [path, *(folder for folder in folders if len(folder) > len(start))]
        for folder in below[1:]:
            if any(
                PurePosixPath(folder).match(pattern) for pattern in settings.get("norecursedirs") if pattern
            ):
                return f"norecursedirs keeps pytest out of {folder}"
        for source, pattern in self._ignores(settings, [*folders, ""]):
            if start != path and any(fnmatchcase(each, pattern) for each in below):
                return f"{source} tells pytest to ignore it"
        return ""

    def collected_under(self, start: str | None) -> list[str]:
        inside = (path for path in sorted(self.files) if is_within(path, start or ""))
        return [path for path in inside if not self.why_uncollected(path, start)]

    def could_define_tests(self, path: str) -> bool:
        """Tests may also be inherited, imported, or made when the module loads."""
        return bool(self._tests(path)) or self.module(path).is_dynamic or path in self._library.skipped

    def _why_empty(self, path: str, has_usual_tests: bool) -> str:
        if self.could_define_tests(path) or not (has_usual_tests or self.module(path).asserts):
            return ""
        return "none of its functions or classes is one that pytest collects"

    def _is_imported(self, path: str) -> bool:
        """Whether another test file imports this one, and so may inherit its tests."""
        module = PurePosixPath(path.removesuffix("/__init__.py")).stem
        return bool(self._importers.get(module, set()) - {path})

    def _ignores(self, settings: Settings, folders: list[str]) -> Iterator[tuple[str, str]]:
        """The patterns that pytest ignores, each after the file that says so."""
        for each in settings.addopts.all("--ignore", "--ignore-glob"):
            yield settings.source, joined(settings.folder, each)
        for folder in folders:
            if (conftest := joined(folder, "conftest.py")) in self.files:
                yield from ((conftest, joined(folder, each)) for each in self.module(conftest).ignored)

    @cached_property
    def _paths(self) -> set[str]:
        return {each for path in self.files for each in (path, *parents(path))}

    @cached_property
    def _importers(self) -> dict[str, set[str]]:
        importers = defaultdict(set)
        for path in (path for path in self.files if self._library.project.role(path) is Role.TEST):
            with suppress(SourceError):  # A fixture may be broken on purpose.
                for name in TestModule(self._library.python_tree(path)).imports:
                    importers[name].add(path)
        return importers

    @cached_property
    def _uses_pytest(self) -> bool:
        """Otherwise unittest's wider pattern counts too."""
        return bool(self.settings("").source or self.conftests) or "pytest" in self._importers

    def module(self, path: str) -> TestModule:
        """A file that cannot be parsed is listed as skipped, and reads as an empty one."""
        if path not in self._modules:
            try:
                self._modules[path] = TestModule(self._library.python_tree(path))
            except SourceError as error:
                self._library.skipped[path] = str(error)
                self._modules[path] = TestModule(ast.Module([], []))
        return self._modules[path]

    def settings(self, folder: str) -> Settings:
        """Those of the nearest folder that has any."""
        if folder not in self._settings:
            paths = (path for name in PYTEST_FILES if (path := joined(folder, name)) in self._all_files)
            found = next(filter(None, map(self._read_settings, paths)), None)
            self._settings[folder] = found or (
                self.settings(posixpath.dirname(folder)) if folder else Settings()
            )
        return self._settings[folder]

    def _read_settings(self, path: str) -> Settings | None:
        try:
            values = pytest_settings(path, self._library.read(path))
        except SourceError as error:
            self._library.skipped[path] = str(error)
            return None
        return None if values is None else Settings(path, values)


def _fits(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", ""))
