"""The tree of modules, and which of them an import means."""

from __future__ import annotations

import sys
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from posixpath import commonpath

from livepath_audit.analysis.python.engine.entities import Home, text_id
from livepath_audit.analysis.python.summary import Summary
from livepath_audit.project.roles import Role, conventional_role
from livepath_audit.project.tree import Project

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
# The key that stands for the list of all modules.
TREE = "the tree"


class Reads:
    """Notes which parts of the index the running partition depends on.

    Every lookup that an edit to another file could change adds a key here. `changes.py` turns an edit into
    the same keys, and a partition that has read one of them is dirty.
    """

    def __init__(self) -> None:
        self.keys: set[str] = set()


def checksums(keys: Iterable[str]) -> array[int]:
    """How keys are kept. A collision only makes a partition run needlessly."""
    return array("I", [zlib.crc32(key.encode(errors="surrogatepass")) for key in keys])


class Module(Home):
    """A file, or a folder without `__init__.py`, which has no summary. Each is the home of a partition."""

    def __init__(self, stem: str, parent: Module | None, role: Role, suffix: str = "") -> None:
        # The path without its ending; for a package, that of its folder.
        self.stem = stem
        self.key = stem + suffix
        super().__init__(self.key)
        self.parent, self.role = parent, role
        self.name = self.path = ""
        self.summary: Summary | None = None
        self.children: dict[str, Module] = {}
        self.is_package = False
        self.inside_package = False
        # Whether it gets only the cheap reading of `flow/outline.py`.
        self.is_outlined = False

    @property
    def has_file(self) -> bool:
        return self.summary is not None

    def seal(self) -> None:
        """Fix the id. It covers all that can be read here unnoted, so a change makes this another module."""
        scripts = self.summary and self.summary.has_scripts
        parent = self.parent and self.parent.id
        self.id = text_id(
            repr((self.key, self.name, self.path, self.role.value, self.is_outlined, scripts, parent))
        )

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


class Modules:
    def __init__(self, summaries: Mapping[str, Summary], project: Project, reads: Reads) -> None:
        self.root = Module("", None, Role.PRODUCTION)
        self.by_path: dict[str, Module] = {}
        self._reads = reads
        for path, summary in summaries.items():
            self._add(path, summary, project.role(path))
        tops = {"", *(path.rpartition("/")[0] for path in project.files if path.endswith(MANIFESTS))}
        self.source_roots = tops | {f"{top}/{sub}".lstrip("/") for top in tops for sub in ("src", "lib")}
        self._tops: dict[str, list[Module]] = defaultdict(list)
        self._name_all(
            project, {name for each in summaries.values() for level, name in each.imports if not level}
        )
        # The packages whose folder is on `sys.path` when one of their scripts runs.
        self.script_folders = {
            each.parent.stem
            for each in self.by_path.values()
            if each.parent and each.inside_package and each.role is Role.PRODUCTION and _imports_sibling(each)
        }
        self._importable = {module.name: module for module in self.root.walk() if module.has_file}
        self._found: dict[tuple[Module, Role, tuple[str, ...]], Module | None] = {}
        self._ship_imported_folders(project)

    def _ship_imported_folders(self, project: Project) -> None:
        """A package that is called `docs` or `examples` is production if production imports from it."""
        roles = (Role.SUPPORT, Role.EXAMPLE)
        if not any(each.role in roles and each.children for each in self.root.walk()):
            return
        shipped = [module for module in self.by_path.values() if module.role is Role.PRODUCTION]
        for importer in shipped:
            imports = importer.summary.imports if importer.summary else ()
            for folder in filter(None, (self.find(importer, *each)[0] for each in imports)):
                while folder.parent and folder.parent.role in roles:
                    folder = folder.parent
                # A script may only be borrowing from an example, or from Sphinx's folder.
                is_borrowed = folder.role is Role.EXAMPLE or "conf" in folder.children
                if folder.role in roles and folder.children and (importer.inside_package or not is_borrowed):
                    for module in (each for each in folder.walk() if each.role in roles):
                        module.role = Role.PRODUCTION
                        project.set_role(module.path, Role.PRODUCTION)
                        shipped.append(module)

    def _add(self, path: str, summary: Summary, role: Role) -> None:
        parts = path.rpartition(".")[0].split("/")
        is_package = parts[-1] == "__init__"
        module = self.root
        for part in parts[:-1] if is_package else parts:
            if part not in module.children:
                stem = f"{module.stem}/{part}".lstrip("/")
                module.children[part] = Module(stem, module, conventional_role(f"{stem}/_"))
            module = module.children[part]
        if module.has_file and module.parent:  # `a.py` beside `a/`: the package wins the name.
            hidden = Module(module.stem, module.parent, module.role, f" hidden {module.path}")
            hidden.path, hidden.summary = module.path, module.summary
            module.parent.children[module.path.rpartition("/")[2]] = self.by_path[module.path] = hidden
        module.path, module.summary, module.role, module.is_package = path, summary, role, is_package
        self.by_path[path] = module

    def _name_all(self, project: Project, imported: set[str]) -> None:
        folder, outer = project.root.resolve(), list[str]()
        while self.root.is_package and (folder / "__init__.py").is_file() and folder.name:
            outer.insert(0, folder.name)
            folder = folder.parent
        self.root.name = ".".join(outer)
        prefixes = {".".join(name.split(".")[:depth]) for name in imported for depth in range(2, 5)}
        for module in self.root.walk():
            if (above := module.parent) is None:
                continue
            own = module.stem.rpartition("/")[2]
            module.inside_package = above.is_package or above.inside_package
            in_namespace = not module.is_package or f"{above.name}.{own}" in prefixes
            if module.inside_package or (above.stem not in self.source_roots and in_namespace):
                module.name = f"{above.name}.{own}"
            else:
                module.name = own
            if not module.inside_package or _is_on_path(module, above):
                self._tops[own].append(module)

    def child(self, module: Module, name: str) -> Module | None:
        self._reads.keys.add(f"{module.key}:{name}")
        return module.children.get(name)

    def children(self, module: Module) -> dict[str, Module]:
        self._reads.keys.add(f"{module.key}:*")
        return module.children

    def below(self, package: Module) -> list[Module]:
        """The files of a package, at any depth, its own included."""
        self._reads.keys.add(TREE)
        return [module for module in package.walk() if module.has_file]

    def importable(self) -> dict[str, Module]:
        self._reads.keys.add(TREE)
        return self._importable

    def is_top(self, name: str) -> bool:
        """Whether an absolute import that starts with this name could mean a module of the tree."""
        self._reads.keys.add(f"import {name}")
        return name in self._tops or name == self.root.name.partition(".")[0]

    def find(self, importer: Module, level: int, dotted: str) -> tuple[Module | None, list[str]]:
        """The deepest module of the tree that an import names, and the parts of the name left over."""
        parts = dotted.split(".") if dotted else []
        self._reads.keys.update([f"import {part}" for part in parts])
        module: Module | None
        if level:
            module = importer if importer.is_package else importer.parent
            for _ in range(level - 1):
                module = module and module.parent
        elif self.root.name and f"{dotted}.".startswith(f"{self.root.name}."):
            module, parts = self.root, parts[self.root.name.count(".") + 1 :]
        else:
            key = (importer, importer.role, tuple(parts[:2]))
            if key not in self._found:
                self._found[key] = self._top(importer, parts) if parts else None
            module = self._found[key]
            parts = parts[1:] if module else parts
        while module and parts and parts[0] in module.children:
            module, parts = module.children[parts[0]], parts[1:]
        return module, parts

    def find_file(self, importer: Module, level: int, dotted: str) -> Module | None:
        """The file of the tree that an import names in full."""
        module, rest = self.find(importer, level, dotted)
        return module if module and module.has_file and not rest else None

    def _top(self, importer: Module, parts: list[str]) -> Module | None:
        name, folder = parts[0], importer.parent
        sibling = folder.children.get(name) if folder else None
        if name in sys.stdlib_module_names:
            hides_it = (
                sibling and sibling.has_file and sibling is not importer and not importer.inside_package
            )
            return sibling if hides_it else None

        def eligible(module: Module) -> bool:
            assert module.parent is not None
            near = importer.stem.startswith(module.parent.stem) or module.parent.stem in self.source_roots
            if not module.has_file:
                return parts[1] in module.children if len(parts) > 1 else near
            if module is importer:
                return module.is_package
            return near or module.role is Role.PRODUCTION or importer.role is not Role.PRODUCTION

        def closeness(module: Module) -> tuple[bool, bool, bool, int, int]:
            shared = len(PurePosixPath(commonpath([module.stem, importer.stem])).parts)
            complete = len(parts) == 1 or parts[1] in module.children
            # A test folder often mirrors the name of the package that it tests.
            mirror = module.role is not Role.PRODUCTION and module is not sibling
            # `from common import model` means a folder with that file, even one with no `__init__.py`.
            imports = importer.summary.imports if importer.summary else ()
            wanted = [
                each.split(".")[1] for level, each in imports if not level and each.startswith(f"{name}.")
            ]
            self._reads.keys.update(f"import {each}" for each in wanted)
            has_wanted = not mirror and not module.children.keys().isdisjoint(wanted)
            return complete, has_wanted, module.has_file and not mirror, shared, -len(module.stem)

        candidates = list(filter(eligible, self._tops.get(name, ())))
        if candidates:
            return max(candidates, key=closeness) if len(candidates) > 1 else candidates[0]
        runs_alone = not importer.inside_package or (importer.summary and importer.summary.has_scripts)
        if runs_alone and sibling and sibling is not importer:
            return sibling
        while folder and folder.stem not in self.script_folders:
            folder = folder.parent
        return found if folder and (found := folder.children.get(name)) is not importer else None


def _imports_sibling(script: Module) -> bool:
    """Whether a script in a package counts on its own folder being on `sys.path`."""
    assert script.summary is not None and script.parent is not None
    if not script.summary.has_scripts or any(level for level, _ in script.summary.imports):
        return False
    tops = {name.partition(".")[0] for level, name in script.summary.imports if not level}
    own = {script.stem.rpartition("/")[2], script.parent.stem.rpartition("/")[2], *sys.stdlib_module_names}
    return not (tops - own).isdisjoint(script.parent.children)


def _is_on_path(module: Module, package: Module) -> bool:
    """Whether a framework's projects put this package's folder on `sys.path`, despite its `__init__.py`."""
    name = package.stem.rpartition("/")[2]
    is_django_app = name == "apps" and bool({"models", "apps", "views"} & module.children.keys())
    is_airflows = name in ("dags", "plugins") and bool(package.parent and "dags" in package.parent.children)
    is_django_project = "manage" in package.children and any(
        "settings" in each.children for each in package.children.values()
    )
    return is_django_app or is_airflows or is_django_project
