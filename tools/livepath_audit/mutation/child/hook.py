"""Runs in each Python process of a command, as its `sitecustomize`, on Python 3.8 or newer.

It sends imports of the original tree to the scratch copy, and writes down which files ran, so that
the audit knows whether the mutant did. `plan.json` beside it holds the paths.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any


def with_probes(source: bytes, lines: Sequence[int], probe: str) -> ast.Module:
    """The source's tree, with `probe` run before the innermost statement on each of the lines."""
    import ast

    tree = ast.parse(source)
    blocks = [
        getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse", "finalbody")
    ]
    statements = [(block, each) for block in blocks if isinstance(block, list) for each in block]
    probed = {}
    for line in lines:
        around = [pair for pair in statements if _first_line(pair[1]) <= line <= pair[1].end_lineno]
        if around:
            probed[id(around[-1][1])] = around[-1]
    for block, statement in probed.values():
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not is_docstring and getattr(statement, "module", "") != "__future__":
            call = ast.parse(probe).body[0]
            for node in ast.walk(call):
                ast.copy_location(node, statement)
            block.insert(block.index(statement), call)
    return tree


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


class Watcher:
    """A meta path finder that redirects imports, and an audit hook that logs which files run."""

    def __init__(self, folder: str, plan: dict[str, Any]) -> None:
        self._folder = folder
        self._original: str = plan["original"]
        self._scratch: str = plan["scratch"]
        self._shared: tuple[str, ...] = tuple(plan["shared"])
        self._installed: str = plan["installed"]
        self._mutated: dict[str, list[int]] = plan["mutated"]
        self._log: str = plan["log"]
        self.line_event = f"{self._log} line"
        self._noted: set[tuple[str, str]] = set()
        self._real_folders: dict[str, str] = {}
        self._asking: set[str] = set()
        # Bound now, because the program's own tests may replace them.
        self._open, self._write, self._close = os.open, os.write, os.close

    def install(self) -> None:
        self.note("started", "")
        sys.path[:] = [self._redirected(entry) if os.path.isabs(entry) else entry for entry in sys.path]
        if os.path.isdir(self._installed):
            import site

            site.addsitedir(self._installed)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._on_event)

    def note(self, event: str, path: str) -> None:
        if (event, path) not in self._noted:
            self._noted.add((event, path))
            try:
                descriptor = self._open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                self._write(descriptor, f"{event} {path}\0".encode("utf-8", "surrogateescape"))
                self._close(descriptor)
            except OSError:
                pass  # a test that fills the descriptor table must not fail for our sake

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._asking:  # another finder delegates as we do
            return None
        self._asking.add(name)
        try:
            spec = self._usual_spec(name, path, target)
        finally:
            self._asking.discard(name)
        if spec is None:
            return None
        places = spec.submodule_search_locations
        if places is not None and (moved := [self._redirected(place) for place in places]) != list(places):
            spec.submodule_search_locations = places = moved
        if not spec.has_location or spec.origin is None:
            return spec
        origin = self._redirected(spec.origin)
        if origin != spec.origin:
            if not os.path.exists(origin):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            spec = spec_from_file_location(name, origin, submodule_search_locations=places and list(places))
        if spec and type(spec.loader) is SourceFileLoader and self._real(origin).startswith(self._scratch):
            spec.loader = _Loader(name, origin, self, self._mutated.get(self._real(origin)))
        return spec

    def _usual_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        # What the build installed wins, even over an editable install's finder.
        built = [place for place in path or [self._installed] if place.startswith(self._installed)]
        if built and (spec := PathFinder.find_spec(name, built)) and spec.loader:
            return spec
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return spec
        return None

    def _real(self, path: str) -> str:
        folder, name = os.path.split(path)
        if not os.path.isabs(folder) or name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def _redirected(self, path: str) -> str:
        real = self._real(path) + os.sep
        if real.startswith(self._original) and not real.startswith(self._shared):
            return (self._scratch + real[len(self._original) :]).rstrip(os.sep)
        return path

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            file = getattr(arguments[0], "co_filename", "<")
            if not file.startswith("<"):
                self.note("ran", self._real(file))
        elif event == self.line_event:
            self.note("line", "")
        elif event == "subprocess.Popen":
            program, words, _, environment = arguments
            search_path = (os.environ if environment is None else environment).get("PYTHONPATH") or ""
            isolated = (
                "python" in str(program)
                and isinstance(words, list)
                and {"-I", "-E", "-S"} & set(map(str, words))
            )
            if isolated or self._folder not in str(search_path):
                self.note("unwatched", str(program))


class _Loader(SourceFileLoader):
    """Caches bytecode for the scratch copy alone, and never for a mutant."""

    def __init__(self, name: str, path: str, watcher: Watcher, lines: list[int] | None) -> None:
        super().__init__(name, path)
        self._watcher = watcher
        self._lines = lines

    def get_code(self, fullname: str) -> CodeType | None:
        if self._lines is not None:
            self._watcher.note("probed", os.path.realpath(self.path))
            probe = f"__import__('sys').audit({self._watcher.line_event!r})"
            tree = with_probes(self.get_data(self.path), self._lines, probe)
            return compile(tree, self.path, "exec", dont_inherit=True)
        forbidden, sys.dont_write_bytecode = sys.dont_write_bytecode, False
        try:
            return super().get_code(fullname)
        finally:
            sys.dont_write_bytecode = forbidden

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception:
            self._watcher.note("failed", os.path.realpath(self.path))
            raise


def _start(folder: str) -> None:
    import json

    with open(os.path.join(folder, "plan.json"), encoding="utf-8") as plan:
        Watcher(folder, json.load(plan)).install()
    # This file hides any other `sitecustomize`, so run that too.
    later = sys.path[sys.path.index(folder) + 1 :] if folder in sys.path else sys.path
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in later if entry != folder])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _start(os.path.dirname(__file__))
