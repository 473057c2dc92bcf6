"""What cargo would compile into its tests."""

import posixpath
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from livepath_audit.records.library import Library
from livepath_audit.records.registration.suite import TestFile, is_fixture, is_within, joined

_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TEST = re.compile(r"^[ \t]*#\[\s*(?:\w+::)*(?:test|rstest|test_case)\b", re.MULTILINE)
_MODULE = re.compile(r"\bmod\s+(?:r#)?(\w+)\s*([;{])")
_STRING = re.compile(r'"([\w./*-]+)"')
# Each kind of target, the folder in which cargo finds it unasked, and the switch that stops that.
_TARGETS = (
    ("test", "tests", "autotests"),
    ("bin", "src/bin", "autobins"),
    ("example", "examples", "autoexamples"),
    ("bench", "benches", "autobenches"),
)


class CargoSuite:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._sources = {path for path in library.project.files if path.endswith(".rs")}
        self._packages: dict[str, dict[str, Any]] = {}
        for path in library.project.files:
            if posixpath.basename(path) == "Cargo.toml" and not is_fixture(path):
                try:
                    manifest = tomllib.loads(library.read(path))
                except (ValueError, RecursionError) as error:
                    library.skipped[path] = str(error)
                    continue
                if isinstance(manifest.get("package"), dict):
                    self._packages[posixpath.dirname(path)] = manifest
        self._members: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self._sources):
            folders = (joined("", folder.as_posix()) for folder in PurePosixPath(path).parents)
            if (package := next((each for each in folders if each in self._packages), None)) is not None:
                self._members[package].append(path)
        self.test_targets: dict[str, list[str]] = defaultdict(list)
        self.compiled: set[str] = set()
        for package in self._packages:
            self._compile(package)

    @property
    def exists(self) -> bool:
        return bool(self._packages)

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
        return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), self._library.read(path))

    def _compile(self, package: str) -> None:
        pending = [(path, True) for path in self._crate_roots(package)]
        while pending:
            path, owns_folder = pending.pop()
            if path in self._sources and path not in self.compiled:
                self.compiled.add(path)
                pending += self._children(package, path, owns_folder or path.endswith("/mod.rs"))

    def _crate_roots(self, package: str) -> Iterator[str]:
        manifest = self._packages[package]
        library = manifest.get("lib")
        main = library.get("path", "src/lib.rs") if isinstance(library, dict) else "src/lib.rs"
        yield from (joined(package, str(name)) for name in (main, "src/main.rs", "build.rs"))
        for kind, folder, switch in _TARGETS:
            usual = re.compile(re.escape(joined(package, folder)) + r"/([^/]+?)(?:/main)?\.rs")
            found = {match[1]: path for path in self._members[package] if (match := usual.fullmatch(path))}
            targets = dict(found) if manifest["package"].get(switch, True) else {}
            for target in manifest[kind] if isinstance(manifest.get(kind), list) else ():
                if isinstance(target, dict):
                    name = str(target.get("name"))
                    targets[name] = (
                        joined(package, str(target["path"])) if "path" in target else found.get(name, "")
                    )
            for name, path in targets.items():
                if kind == "test":
                    self.test_targets[name].append(path)
                yield path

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
