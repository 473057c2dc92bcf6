"""Which file an import means, and what a name means without running anything."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from posixpath import commonpath
from typing import TypeAlias

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.ir import ClassDef, Code, Unit
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(slots=True, eq=False)
class Module:
    """A file, or a folder without `__init__.py`, which has no unit."""

    # The path without its ending; for a package, that of its folder.
    stem: str
    name: str = ""
    path: str = ""
    unit: Unit | None = None
    role: Role = Role.PRODUCTION
    parent: Module | None = None
    children: dict[str, Module] = field(default_factory=dict)
    is_package: bool = False

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    @property
    def inside_package(self) -> bool:
        above = self.parent
        return above is not None and (above.is_package or above.inside_package)


# What a name refers to. A string is the dotted name of something outside the tree; None is anything else.
Meaning: TypeAlias = Module | ClassDef | Code | str | None


class Modules:
    def __init__(self, units: Mapping[str, Unit], project: Project) -> None:
        self.root = Module("")
        self.by_path: dict[str, Module] = {}
        self.enclosing: dict[Code, Code] = {}
        for path, unit in units.items():
            self._add(path, unit, project.role(path))
        self._source_roots = {path.rpartition("/")[0] for path in project.files if path.endswith(MANIFESTS)}
        self._source_roots |= {""}
        self._source_roots |= {
            f"{top}/{sub}".lstrip("/") for top in self._source_roots for sub in ("src", "lib")
        }
        self._tops: dict[str, list[Module]] = defaultdict(list)
        self._name_all(
            project, {name for unit in units.values() for level, name in unit.imports if not level}
        )
        self._star_names: dict[Module, dict[str, Module]] = {}
        self._meanings: dict[tuple[Module, str], list[Meaning]] = {}

    def _add(self, path: str, unit: Unit, role: Role) -> None:
        parts = path.rpartition(".")[0].split("/")
        is_package = parts[-1] == "__init__"
        module = self.root
        for part in parts[:-1] if is_package else parts:
            if part not in module.children:
                module.children[part] = Module(f"{module.stem}/{part}".lstrip("/"), parent=module, role=role)
            module = module.children[part]
        if module.unit is not None and module.parent:  # `a.py` beside `a/`: the package wins the name.
            hidden = Module(module.stem, "", module.path, module.unit, module.role, module.parent)
            module.parent.children[f"{parts[-2 if is_package else -1]}.py"] = self.by_path[module.path] = (
                hidden
            )
        module.path, module.unit, module.role, module.is_package = path, unit, role, is_package
        self.by_path[path] = module
        self.enclosing.update(unit.functions)
        self.enclosing.update((script, unit.body) for script in unit.scripts)

    def _name_all(self, project: Project, imported: set[str]) -> None:
        folder, outer = project.root.resolve(), list[str]()
        while self.root.is_package and (folder / "__init__.py").is_file() and folder.name:
            outer.insert(0, folder.name)
            folder = folder.parent
        self.root.name = ".".join(outer)
        prefixes = {".".join(name.split(".")[:depth]) for name in imported for depth in range(2, 5)}
        for module in self.root.walk():
            if module.parent is None:
                continue
            own, above = module.stem.rpartition("/")[2], module.parent
            in_namespace = not module.is_package or f"{above.name}.{own}" in prefixes
            if module.inside_package or (above.stem not in self._source_roots and in_namespace):
                module.name = f"{above.name}.{own}"
            else:
                module.name = own
            if not module.inside_package:
                self._tops[own].append(module)

    def find(self, importer: Module, level: int, dotted: str) -> tuple[Module | None, list[str]]:
        """The deepest module of the tree that an import names, and the parts of the name left over."""
        parts = dotted.split(".") if dotted else []
        module: Module | None
        if level:
            module = importer if importer.is_package else importer.parent
            for _ in range(level - 1):
                module = module and module.parent
        elif self.root.name and f"{dotted}.".startswith(f"{self.root.name}."):
            module, parts = self.root, parts[self.root.name.count(".") + 1 :]
        else:
            module = self._top(importer, parts) if parts else None
            parts = parts[1:] if module else parts
        while module and parts and parts[0] in module.children:
            module, parts = module.children[parts[0]], parts[1:]
        return module, parts

    def _top(self, importer: Module, parts: list[str]) -> Module | None:
        name, folder = parts[0], importer.parent
        candidates = self._tops.get(name, [])
        sibling = folder.children.get(name) if folder else None
        runs_alone = not importer.inside_package or (importer.unit and importer.unit.scripts)
        if name in sys.stdlib_module_names:
            hides_it = sibling and sibling.unit and sibling is not importer and not importer.inside_package
            return sibling if hides_it else None

        def eligible(module: Module) -> bool:
            assert module.parent is not None
            near = importer.stem.startswith(module.parent.stem) or module.parent.stem in self._source_roots
            if module.unit is None:
                return parts[1] in module.children if len(parts) > 1 else near
            if module is importer:
                return module.is_package
            return near or module.role is Role.PRODUCTION or importer.role is not Role.PRODUCTION

        def closeness(module: Module) -> tuple[bool, bool, int, int]:
            shared = len(PurePosixPath(commonpath([module.stem, importer.stem])).parts)
            complete = len(parts) == 1 or parts[1] in module.children
            # A test folder often mirrors the name of the package that it tests.
            mirror = module.role is not Role.PRODUCTION and module is not sibling
            return complete, module.unit is not None and not mirror, shared, -len(module.stem)

        best = max(filter(eligible, candidates), key=closeness, default=None)
        return best or (sibling if runs_alone and sibling is not importer else None)

    @cached_property
    def imported(self) -> set[Module | None]:
        """The modules that production code names in an import statement."""
        return {
            self.find(module, level, name)[0]
            for module in self.by_path.values()
            if module.unit and module.role is Role.PRODUCTION
            for level, name in module.unit.imports
        }

    def star_sources(self, module: Module) -> list[Module | None]:
        """The modules behind `from x import *`. None stands for one outside the tree."""
        assert module.unit is not None
        stars = (module.unit.body.ops[register] for register in module.unit.stars)
        found = (self.find(module, op.level, op.module) for op in stars if type(op) is ir.Import)
        return [source if source and source.unit and not rest else None for source, rest in found]

    def starred(self, module: Module) -> dict[str, Module]:
        """Each name that star imports bring in, with the module that it comes from."""
        if module not in self._star_names:
            names = self._star_names[module] = {}
            for source in filter(None, self.star_sources(module) if module.unit else ()):
                assert source.unit is not None
                offered = source.unit.exported
                if offered is None:
                    everything = [*source.unit.bindings, *self.starred(source)]
                    offered = [n for n in everything if n[0] != "_" or "__all__" in source.unit.bindings]
                names.update(dict.fromkeys(offered, source))
        return self._star_names[module]

    def member(self, module: Module, name: str) -> list[Meaning]:
        """What `module.name` can be. Empty if the module has no such name."""
        key = (module, name)
        if key not in self._meanings:
            child = module.children.get(name)
            self._meanings[key] = [child] if child else []  # Also ends a cycle.
            found: list[Meaning] = []
            if module.unit:
                for each in module.unit.bindings.get(name, ()):
                    found += self.meaning(module, module.unit.body, each.register)
                if source := self.starred(module).get(name):
                    found += self.member(source, name)
            self._meanings[key] = list(dict.fromkeys(found)) or self._meanings[key]
        return self._meanings[key]

    def dotted(self, module: Module, name: str) -> list[Meaning]:
        """What a dotted name means at the top level of a module."""
        first, *rest = name.split(".")
        found = self.member(module, first) or [f"builtins.{first}"]
        for part in rest:
            found = [each for base in found for each in self._attribute(base, part)]
        return found

    def meaning(self, module: Module, code: Code, register: int, depth: int = 0) -> list[Meaning]:
        op = code.ops[register]
        if type(op) is ir.MakeClass:
            return [code.classes[op.index]]
        if type(op) is ir.MakeFunction:
            return [code.functions[op.index]]
        if type(op) is ir.Global:
            return self.dotted(module, op.name)
        if type(op) is ir.ImportFrom:
            return self._attribute(self._imported(module, op.level, op.module), op.name)
        if type(op) is ir.Import:
            return [
                self._imported(module, op.level, op.module.partition(".")[0] if op.gives_top else op.module)
            ]
        return [None] if depth > 12 else self._computed(module, code, op, depth + 1)

    def _imported(self, importer: Module, level: int, dotted: str) -> Meaning:
        source, rest = self.find(importer, level, dotted)
        return source if source and not rest else ".".join([source.name, *rest] if source else rest)

    def _computed(self, module: Module, code: Code, op: ir.Op, depth: int) -> list[Meaning]:
        match op:
            case ir.Const():
                return []
            case ir.Attribute():
                bases = self.meaning(module, code, op.receiver, depth)
                return [each for base in bases for each in self._attribute(base, op.name)]
            case (
                ir.Take(value=inner)
                | ir.Typed(value=inner)
                | ir.Item(container=inner)
                | ir.Decorate(target=inner)
            ):
                return self.meaning(module, code, inner, depth)
            case ir.Merge() | ir.Choose():
                options = op.options[:8]
                return [each for option in options for each in self.meaning(module, code, option, depth + 3)]
            case ir.Outer():
                for _ in range(op.depth):
                    code = self.enclosing[code]
                return self.meaning(module, code, op.register, depth)
            case ir.Call():
                callees = self.meaning(module, code, op.callee, depth)
                if op.method:
                    callees = [each for base in callees for each in self._attribute(base, op.method)]
                if callees == ["collections.namedtuple"]:
                    return ["collections.namedtuple()"]
        return [None]

    def _attribute(self, base: Meaning, name: str) -> list[Meaning]:
        if isinstance(base, Module):
            return self.member(base, name) or [f"{base.name}.{name}"]
        if isinstance(base, ClassDef) and name in base.members:
            return [self.nested_classes.get((base, name))]
        return [f"{base}.{name}" if isinstance(base, str) else None]

    @cached_property
    def nested_classes(self) -> dict[tuple[ClassDef, str], ClassDef]:
        nested = {}
        for module in self.by_path.values():
            assert module.unit is not None
            by_name = {definition.name: definition for definition, _ in module.unit.classes}
            for name, definition in by_name.items():
                outer, _, own = name.rpartition(".")
                if outer in by_name:
                    nested[by_name[outer], own] = definition
        return nested
