"""What pytest would collect."""

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from pathlib import PurePosixPath

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.python import PYTEST_FILES, pytest_settings
from livepath_audit.project.paths import is_within, joined
from livepath_audit.project.roles import Role
from livepath_audit.records.library import Library
from livepath_audit.records.registration.suite import Runners, TestFile, is_fixture
from livepath_audit.syntax.python.parsing import parse_tree

_DEFAULTS = {
    "python_files": ["test_*.py", "*_test.py"],
    "python_classes": ["Test"],
    "python_functions": ["test"],
    "norecursedirs": ["*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"],
}
_IMPORT = re.compile(
    r"^[ \t]*(?:from|import)[ \t]+([^\n(#]*(?:\([^)]*\))?)|pytest_plugins\W+(.*)", re.MULTILINE
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(slots=True)
class Settings:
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

    def options(self, flag: str) -> list[str]:
        words = [part for word in self.get("addopts") for part in word.split("=", 1)]
        return [joined(self.folder, value) for key, value in pairwise(words) if key == flag]


class PythonSuite:
    def __init__(self, library: Library, runners: Runners) -> None:
        self._library, self._runners = library, runners
        self.files = {path for path in library.project.files if path.endswith(".py")}
        self._all_files = set(library.project.files)
        self._settings: dict[str, Settings] = {}
        self._trees: dict[str, ast.Module] = {}

    def test_files(self) -> Iterator[TestFile]:
        role = self._library.project.role
        for path in sorted(self.files):
            name = posixpath.basename(path)
            if role(path) is not Role.TEST or is_fixture(path) or name == "conftest.py":
                continue
            usual = bool(_tests(self._tree(path), Settings()))
            own = _tests(self._tree(path), self.settings(posixpath.dirname(path)))
            problem = self.why_uncollected(path)
            if not own and not problem:
                problem = self._why_empty(path, usual)
            if own or usual or (problem and not self.why_uncollected(path)):
                runs = not problem or self._runs_otherwise(path)
                yield TestFile(path, own[0] if own else 1, "" if runs else problem)

    def why_uncollected(self, path: str, start: str | None = None) -> str:
        """`start` is a folder that the command line names, which replaces `testpaths`."""
        settings = self.settings(posixpath.dirname(path))
        patterns = settings.get("python_files") + ([] if self._uses_pytest else ["test*.py"])
        if not any(PurePosixPath(path).match(pattern) for pattern in patterns if pattern):
            return f"its name matches none of python_files ({', '.join(patterns)})"
        folders = [folder.as_posix() for folder in PurePosixPath(path).parents][:-1]
        if start is None:
            listed = [joined(settings.folder, each) for each in settings.get("testpaths")]
            starts = [f for f in (path, *folders, "") if any(_fits(f, each) for each in listed)]
            starts += [f for f in folders if any("pytest" in line for line in self._runners.lines_with(f))]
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
        tree, settings = self._tree(path), self.settings(posixpath.dirname(path))
        return bool(_tests(tree, settings)) or _is_dynamic(tree) or path in self._library.skipped

    def _why_empty(self, path: str, has_usual_tests: bool) -> str:
        if self.could_define_tests(path):
            return ""
        functions = (node for node in ast.walk(self._tree(path)) if isinstance(node, _FUNCTIONS))
        checks = any(isinstance(node, ast.Assert) for function in functions for node in ast.walk(function))
        return (
            "none of its functions or classes is one that pytest collects"
            if checks or has_usual_tests
            else ""
        )

    def _runs_otherwise(self, path: str) -> bool:
        module = PurePosixPath(path.removesuffix("/__init__.py")).stem
        return self._runners.name(path) or bool(self._importers.get(module, set()) - {path})

    def _ignores(self, settings: Settings, folders: list[str]) -> Iterator[tuple[str, str]]:
        yield from (
            (settings.source, each)
            for flag in ("--ignore", "--ignore-glob")
            for each in settings.options(flag)
        )
        for folder in folders:
            if (conftest := joined(folder, "conftest.py")) in self.files:
                # Only what is ignored on every machine: the literal lists at the top level.
                for node in self._tree(conftest).body:
                    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).startswith(
                        "collect_ignore"
                    ):
                        entries = (
                            each for each in getattr(node.value, "elts", ()) if isinstance(each, ast.Constant)
                        )
                        yield from ((conftest, joined(folder, str(each.value))) for each in entries)

    @cached_property
    def _paths(self) -> set[str]:
        return {
            "",
            *self.files,
            *(folder.as_posix() for path in self.files for folder in PurePosixPath(path).parents),
        }

    @cached_property
    def _importers(self) -> dict[str, set[str]]:
        importers: dict[str, set[str]] = {}
        for path in self.files:
            if self._library.project.role(path) is Role.TEST:
                statements = " ".join("".join(groups) for groups in _IMPORT.findall(self._library.read(path)))
                for word in re.findall(r"\w+", statements):
                    importers.setdefault(word, set()).add(path)
        return importers

    @cached_property
    def _uses_pytest(self) -> bool:
        """Otherwise unittest's wider pattern counts too."""
        configured = self.settings("").source or any(path.endswith("conftest.py") for path in self.files)
        return bool(configured) or "pytest" in self._importers

    def _tree(self, path: str) -> ast.Module:
        if path not in self._trees:
            try:
                self._trees[path] = parse_tree(self._library.project.read_bytes(path))[0]
            except (SourceError, RecursionError, MemoryError) as error:
                self._library.skipped[path] = (
                    str(error) if isinstance(error, SourceError) else "nested too deeply"
                )
                self._trees[path] = ast.Module([], [])
        return self._trees[path]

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


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """A module's or class's statements, those under `if`, `try` and `with` included."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from _statements(child)
        elif isinstance(child, ast.stmt):
            yield child


def _tests(node: ast.AST, settings: Settings) -> list[int]:
    """The lines of the tests that a module or class defines."""
    lines = []
    for child in _statements(node):
        if isinstance(child, _FUNCTIONS) and settings.names("python_functions", child.name):
            lines += (
                [] if any("fixture" in ast.unparse(each) for each in child.decorator_list) else [child.lineno]
            )
        elif isinstance(child, ast.ClassDef):
            # Any base may lead to unittest.TestCase, which is collected under every name.
            if any(ast.unparse(base) != "object" for base in child.bases):
                lines += _tests(child, settings) or _tests(child, Settings())
            elif settings.names("python_classes", child.name):
                constructed = any(getattr(each, "name", "") == "__init__" for each in child.body)
                lines += [] if constructed else _tests(child, settings)
    return lines


def _is_dynamic(tree: ast.Module) -> bool:
    for node in _statements(tree):
        if isinstance(node, ast.ImportFrom) and any(
            re.match(r"\*|test|Test", each.name) for each in node.names
        ):
            return True
        if (
            isinstance(node, ast.ClassDef)
            and (node.bases or node.decorator_list)
            and "test" in node.name.lower()
        ):
            return True
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if is_call or isinstance(node, ast.For):
            return True
        if isinstance(node, ast.Assign) and re.match(r"test|Test|globals", ast.unparse(node.targets[0])):
            return True
    return False
