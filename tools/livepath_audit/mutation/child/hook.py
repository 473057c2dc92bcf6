"""Runs in each Python process of a command, from its `sitecustomize`, on Python 3.8 or newer.

It sends imports of the original tree to the scratch copy, keeps writes and installs away from what is the
user's, and puts probes into the files that `plan.json` names.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location

from .recorder import Recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR
# The events that change files, each with the places of its paths among its arguments.
_CHANGES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree", "sqlite3.connect"), (0,)),
    "os.mkdir": (0,),
    "os.rename": (0, 1),
    "os.symlink": (1,),
    "os.link": (1,),
}


class Watcher:
    """A meta path finder that redirects imports, and an audit hook that logs which files run."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._original: str = recorder.plan["original"]
        self._scratch: str = recorder.plan["scratch"]
        self._shared: tuple[str, ...] = tuple(recorder.plan["shared"])
        self._installed: str = recorder.plan["installed"]
        self._real_folders: dict[str, str] = {}
        self._asking: set[str] = set()
        self._probed: set[str] = set()
        self._has_search_path = recorder.folder in os.environ.get("PYTHONPATH", "")

    def install(self) -> None:
        self.recorder.note("started", "")
        setattr(builtins, self.recorder.name, self.recorder)
        sys.path[:] = [self._redirected(entry) if os.path.isabs(entry) else entry for entry in sys.path]
        if os.path.isdir(self._installed):
            import site

            site.addsitedir(self._installed)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._on_event)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._asking:  # another finder delegates as we do
            return None
        if name in ("pip._internal", "setuptools"):
            self._divert_installs(name)
        self._asking.add(name)
        try:
            spec = self._usual_spec(name, path, target)
        finally:
            self._asking.discard(name)
        if spec is None:
            return None
        if name == "_pytest.config" and self._has_search_path and spec.origin:
            spec.loader = _PytestLoader(name, spec.origin, self)
            return spec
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
        if spec and type(spec.loader) is SourceFileLoader and self.real(origin).startswith(self._scratch):
            spec.loader = _Loader(name, origin, self)
        return spec

    def _divert_installs(self, name: str) -> None:
        """Makes an installer take a folder of ours for its environment, unless this run made the real one."""
        is_installer = name != "setuptools" or os.path.basename(sys.argv[0]) == "setup.py"
        if not is_installer or not {"install", "uninstall", "develop"} & set(sys.argv):
            return
        if os.environ.get("PIP_TARGET") == self._installed:
            del os.environ["PIP_TARGET"]
        settings, plan = os.path.join(sys.prefix, "pyvenv.cfg"), self.recorder.plan
        if os.path.exists(settings) and os.stat(settings).st_ctime >= plan["since"]:
            return
        prefix = os.path.dirname(self._installed)
        for library in ("lib", "lib64"):
            folder = os.path.join(prefix, library, "python{}.{}".format(*sys.version_info))
            os.makedirs(self._installed, exist_ok=True)
            if not os.path.isdir(folder):
                os.makedirs(folder)
                os.symlink(self._installed, os.path.join(folder, "site-packages"))
        sys.prefix = sys.exec_prefix = os.environ["PYTHONUSERBASE"] = prefix
        vars(sys.modules["site"]).update(USER_BASE=None, USER_SITE=None)
        sys.modules.pop("sysconfig", None)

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

    def real(self, path: str) -> str:
        folder, name = os.path.split(path)
        if not os.path.isabs(folder) or name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def _redirected(self, path: str) -> str:
        real = self.real(path) + os.sep
        if real.startswith(self._original) and not real.startswith(self._shared):
            return (self._scratch + real[len(self._original) :]).rstrip(os.sep)
        return path

    def compiled(self, source: bytes | str, path: str) -> CodeType:
        """The code with the probes that the plan asks for."""
        import ast

        from . import probes

        wanted, name = self.recorder.plan["files"][self.real(path)], self.recorder.name
        tree = ast.parse(source)
        probes.add_queries(tree, wanted["queries"], name)
        probes.add_probes(tree, [(line, column, f"{name}.hit({n})") for n, line, column in wanted["hits"]])
        probes.add_probes(tree, [(line, -1, f"{name}.line()") for line in wanted["mutated"]])
        probes.watch_escapes(tree, wanted["mutated"] if wanted["has_stand_in"] else (), name)
        self._probed.add(self.real(path))
        self.recorder.note("probed", self.real(path))
        return compile(tree, path, "exec", dont_inherit=True)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            file = getattr(arguments[0], "co_filename", "<")
            if not file.startswith("<"):
                self.recorder.note("ran", real := self.real(file))
                # A script or a test file is compiled by someone else, so it has no probes.
                if real in self.recorder.plan["files"] and real not in self._probed:
                    self.recorder.note("unwatched", self.recorder.test)
        elif event == "open":
            if arguments[2] & _WRITING:
                self._protect(arguments[0])
            elif self.recorder.plan["is_baseline"] and isinstance(arguments[0], str):
                self._note_read(arguments[0])
        elif event in _CHANGES:
            for at in _CHANGES[event]:
                if event != "os.mkdir" or not os.path.isdir(arguments[0]):
                    self._protect(arguments[at])
        elif event == "subprocess.Popen":
            self.recorder.exposures += 1
            program, words, _, environment = arguments
            search_path = (os.environ if environment is None else environment).get("PYTHONPATH") or ""
            isolated = (
                "python" in str(program)
                and isinstance(words, list)
                and {"-I", "-E", "-S"} & set(map(str, words))
            )
            is_blind = isolated or self.recorder.folder not in str(search_path)
            if is_blind and os.path.basename(str(program)) != "git":
                self.recorder.note("unwatched", self.recorder.test)

    def _note_read(self, path: str) -> None:
        if not path.endswith((".py", ".pyc")) and (path.startswith(self._scratch) or not os.path.isabs(path)):
            try:
                self.recorder.note("read", os.path.abspath(path))
            except OSError:  # the test has removed its working folder
                return

    def _protect(self, path: Any) -> None:
        name = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
        real = os.path.normpath(name) + os.sep
        if real.startswith(self._original) and not real.startswith(self._shared):
            raise PermissionError(f"the audit runs in a copy, and does not let a test write to {name}")


class _Loader(SourceFileLoader):
    """Caches bytecode for the scratch copy alone, and never for a file with probes."""

    def __init__(self, name: str, path: str, watcher: Watcher) -> None:
        super().__init__(name, path)
        self._watcher = watcher

    def get_code(self, fullname: str) -> CodeType | None:
        if wanted := self._watcher.recorder.plan["files"].get(self._watcher.real(self.path)):
            return self._watcher.compiled(self.get_data(wanted["source"]), self.path)
        forbidden, sys.dont_write_bytecode = sys.dont_write_bytecode, False
        try:
            return super().get_code(fullname)
        finally:
            sys.dont_write_bytecode = forbidden

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception:
            self._watcher.recorder.note("failed", os.path.realpath(self.path))
            raise


class _PytestLoader(SourceFileLoader):
    """Gives our plug-in to the command's own pytest, and not to one that a test starts."""

    def __init__(self, name: str, path: str, watcher: Watcher) -> None:
        super().__init__(name, path)
        self._watcher = watcher

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        usual = module.get_config

        def get_config(*arguments: Any, **options: Any) -> Any:
            config = usual(*arguments, **options)
            if self._watcher.recorder.name not in os.environ:
                from .pytest_plugin import Plugin

                config.pluginmanager.register(Plugin(self._watcher.recorder, self._watcher.compiled))
            return config

        vars(module)["get_config"] = get_config


def start(folder: str, name: str) -> None:
    """`name` is that of the recorder, as a built-in and in the environment. Audits may nest, so it varies."""
    Watcher(Recorder(folder, name)).install()
    # Our `sitecustomize` hides any other, so run that too.
    later = sys.path[sys.path.index(folder) + 1 :] if folder in sys.path else sys.path
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in later if entry != folder])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module_from_spec(spec))
