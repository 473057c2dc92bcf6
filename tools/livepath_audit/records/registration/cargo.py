"""What cargo would compile into its tests."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from livepath_audit.project.manifests.cargo import read_packages, targets_of
from livepath_audit.project.paths import is_within, joined, parents
from livepath_audit.project.roles import Role
from livepath_audit.records.library import Library
from livepath_audit.records.registration.suite import TestFile, is_fixture
from livepath_audit.syntax.comments import without_comments
from livepath_audit.syntax.registry import RUST, language_of

_TEST = re.compile(r"^[ \t]*#\[\s*(?:\w+::)*(?:test|rstest|test_case)\b", re.MULTILINE)
_MODULE = re.compile(r"\bmod\s+(?:r#)?(\w+)\s*([;{])")
_STRING = re.compile(r'"([\w./*-]+)"')


class CargoSuite:
    """The Rust tests of every package. A file is compiled if `mod` declarations lead to it from a target."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._sources = {path for path in library.project.files if language_of(path) is RUST}
        skipped: list[tuple[str, str]] = []
        packages = [p for p in read_packages(library.project, skipped) if not is_fixture(f"{p.folder}/")]
        library.skipped.update(each for each in skipped if not is_fixture(each[0]))
        folders, targets = {package.folder for package in packages}, targets_of(packages, self._sources)
        self.exists = bool(packages)
        self.test_targets = {target.name for target in targets if target.role is Role.TEST}
        self._members: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self._sources):
            if (package := next((each for each in parents(path) if each in folders), None)) is not None:
                self._members[package].append(path)
        self.compiled: set[str] = set()
        for target in targets:
            self._compile(target.package.folder, target.path)

    def test_files(self) -> Iterator[TestFile]:
        for package, paths in self._members.items():
            for path in paths:
                code = self.code(path)
                if (first := _TEST.search(code)) and not is_fixture(path):
                    problem = "no `mod` declaration leads to it, and it is no target of its own"
                    if posixpath.dirname(path) == joined(package, "tests"):
                        problem = "autotests is off, and no [[test]] or `mod` declaration names it"
                    yield TestFile(
                        path, code.count("\n", 0, first.start()) + 1, "" if path in self.compiled else problem
                    )

    def code(self, path: str) -> str:
        return without_comments(self._library.read(path), path)

    def _compile(self, package: str, crate_root: str) -> None:
        pending = [(crate_root, True)]
        while pending:
            path, owns_folder = pending.pop()
            if path in self._sources and path not in self.compiled:
                self.compiled.add(path)
                pending += self._children(package, path, owns_folder or path.endswith("/mod.rs"))

    def _children(self, package: str, path: str, owns_folder: bool) -> Iterator[tuple[str, bool]]:
        """Read by pattern and not by parsing, because `mod` is often declared inside a macro."""
        code, here = self.code(path), posixpath.dirname(path)
        base = here if owns_folder else path.removesuffix(".rs")
        modules = _MODULE.findall(code)
        inline = {name for name, end in modules if end == "{"}
        folders = [base]
        for folder in folders:
            nested = (joined(folder, name) for name in sorted(inline))
            folders += [each for each in nested if any(is_within(p, each) for p in self._members[package])]
        for name in (name for name, end in modules if end == ";"):
            yield from (
                (joined(folder, name + tail), False) for folder in folders for tail in (".rs", "/mod.rs")
            )
        # A string may name a file (#[path], include!) or a folder of them (automod, trybuild).
        for text in set(_STRING.findall(code)):
            if text.endswith(".rs") and "*" not in text:
                yield from ((joined(folder, text), True) for folder in (here, package, *folders))
            elif re.match(r"tests/\w", text):
                folder = joined(package, text.partition("*")[0])
                yield from ((each, False) for each in self._members[package] if is_within(each, folder))
