"""Modules and definitions that are loaded by a string."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import UNKNOWN, WIDE, Cell, Held, Value
from livepath_audit.analysis.python.flow.patterns import matcher, package_of, patterns
from livepath_audit.analysis.python.flow.values import Frame, ModuleObject, Site
from livepath_audit.analysis.python.modules import MANIFESTS, Module
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.externals import Handler
    from livepath_audit.analysis.python.flow.program import Program

_NAMED = "named in a string"
_COMPUTED = "imported by a computed name"
_LISTS_FILES = frozenset({"listdir", "scandir", "glob", "rglob", "iterdir", "walk", "iter_modules"})
_LISTS_MODULES = frozenset({"iter_modules", "walk_packages"})
_LOADER = re.compile(r"import|(^|_)modules?($|_)|plugin|entry_points")
_LOADS_NAMES = (".instantiate", ".dictConfig", ".fileConfig", ".import_string", ".locate", ".resolve_name")
_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf")
_DOTTED_NAME = re.compile(r"(?<![\w./-])[^\W\d]\w*+(?:[.:]\w++){1,8}+(?![/-])")
_LOADS_FILES = ("importlib.util.spec_from_file_location", "runpy.run_path", "imp.load_source")


def _guessed(loaded: ModuleObject) -> ModuleObject:
    return ModuleObject(loaded.module, doubt=_COMPUTED)


class Loading:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.modules = program, program.flow, program.modules
        # The modules that were loaded by name, whose members may be listed.
        self.by_name: set[ModuleObject] = set()
        self._named_packages: dict[Module, None] = {}
        self._lister: Site | None = None
        self.entry_point_modules: list[Module] = []
        self._loaders: dict[Module, bool] = {}

    def handler(self, dotted: str) -> Handler | None:
        if dotted in (
            "importlib.import_module",
            "builtins.__import__",
            "importlib.__import__",
            "runpy.run_module",
        ):
            return lambda site: self._import(site, dotted)
        if dotted in _LOADS_FILES:
            return self._load_file
        if dotted.endswith(_LOADS_NAMES):
            return self._load_configured
        if dotted.startswith("sys.meta_path."):
            return self._add_finder
        if dotted == "sys.modules.get":
            return lambda site: (
                self.imported(site, site.call.arguments[0]) if site.call and site.args else UNKNOWN
            )
        return None

    @cached_property
    def _importable(self) -> dict[str, Module]:
        return {module.name: module for module in self.modules.root.walk() if module.unit}

    def loads_by_name(self, module: Module) -> bool:
        """Whether a file calls something that, by its name, gives it modules."""
        if module not in self._loaders and module.unit:
            bodies = (module.unit.body, *(code for code, _ in module.unit.functions))
            self._loaders[module] = any(map(self.calls_loader, bodies))
        return self._loaders[module]

    def calls_loader(self, code: ir.Code) -> bool:
        return any(map(_LOADER.search, [*code.callee_names(), *(param.name for param in code.params)]))

    def imported(self, site: Site, register: int, package: list[str] | None = None) -> Held:
        """The modules that a computed name can mean."""
        result = Cell(WIDE)
        ops = site.frame.code.ops
        name = ops[op.value] if type(op := ops[register]) is ir.Take else op
        if (
            type(name) is ir.Attribute and name.name == "__module__"
        ):  # The module that a loaded plug-in came from.
            for module in self.entry_point_modules:
                self.flow.leak(self.program.imports.load(module))
        for glob in patterns(site.frame, register, with_defaults=True):
            if glob.startswith("."):
                bases = [base for base in package or () if "*" not in base] or [package_of(site.frame.module)]
                dots = len(glob) - len(glob.lstrip("."))
                glob = ".".join([*bases[0].split(".")[: 1 - dots or None], glob[dots:]])
            self._import_matching(glob, site, result)
        return result

    def _import_matching(self, glob: str, site: Site, result: Cell) -> None:
        importer = site.frame.module
        if "*" not in glob:
            self.flow.into(self.program.imports.module(site.frame, 0, glob, site), result)
            return
        self.flow.into(UNKNOWN, result)
        if glob.strip("*."):
            matches = matcher(glob).fullmatch
            found = [module for name, module in self._importable.items() if matches(name)]
        else:
            found = self._named_nearby(site)
            self._load_configured(site)
        guess = site.derive()
        guess.doubt = _COMPUTED
        for module in found:
            if module.role is Role.PRODUCTION or importer.role is not Role.PRODUCTION:
                self.by_name.add(loaded := self.program.imports.load(module, guess))
                self.flow.into(self.program.remember((loaded, _COMPUTED), partial(_guessed, loaded)), result)

    def _add_finder(self, site: Site) -> Held:
        def install(finder: Value) -> None:
            call = site.derive(UNKNOWN, UNKNOWN, UNKNOWN)
            self.flow.leak(self.program.attributes.call(finder, "find_spec", call))

        self.flow.each(site.args[-1] if site.args else None, install)
        return self.program.externals.leave(site, trusted=True)

    def _load_configured(self, site: Site) -> Held:
        """A name that could be anything may come from a data file of the tree."""
        if self.program.first_time("configured"):
            project, names = self.program.project, set()
            for path in project.files:
                is_data = path.lower().endswith(_DATA_SUFFIXES) and not path.endswith(MANIFESTS)
                if is_data and project.role(path) is Role.PRODUCTION:
                    with suppress(SourceError):
                        names.update(_DOTTED_NAME.findall(project.read_text(path)))
            for name in sorted(names):
                self.mention(name, site.frame)
        return self.program.externals.leave(site, trusted=False)

    def _named_nearby(self, site: Site) -> list[Module]:
        """For a name that could be anything: the modules that the importing file names or lists."""
        module = site.frame.module
        unit = module.unit
        assert unit is not None
        package = module if module.is_package else module.parent
        bodies = [unit.body, *(code for code, _ in unit.functions)]
        texts = {text.lstrip(".") for code in bodies for text in code.strings}
        lists = any(op.method in _LISTS_FILES for op in site.frame.code.find(ir.Call))
        names = (op.name for code in bodies for op in code.find(ir.Global))
        lists = lists and any(name in ("__file__", "__path__", "__package__") for name in names)
        nearby = [each for each in (package.walk() if package else ()) if each.unit and each is not module]
        # A module that is imported in the usual way too needs more than a namesake: a place in a table.
        tabled = {
            str(value).lstrip(".")
            for code in bodies
            for op in code.find(ir.Build)
            for value in code.literals(op.elements)
        }
        imported = self.modules.imported
        named = [
            m for m in nearby if lists or m.name.rpartition(".")[2] in (tabled if m in imported else texts)
        ]
        return named + [self._importable[text] for text in sorted(texts) if text in self._importable]

    def _import(self, site: Site, dotted: str) -> Held:
        if site.call is None or not site.call.arguments:
            return UNKNOWN
        registers = [*site.call.arguments[1:], *(r for name, r in site.call.keywords if name == "package")]
        package = (
            patterns(site.frame, registers[0]) if registers and dotted.endswith("import_module") else None
        )
        found = self.imported(site, site.call.arguments[0], package)
        if dotted == "runpy.run_module":
            self.flow.each_of(found, ModuleObject, lambda each: self._run_as_main(each, site))
        elif dotted.endswith(
            "__import__"
        ):  # It returns the top package, and the caller walks down from there.
            self.flow.leak(found)
            return self.flow.union(found, UNKNOWN)
        return found

    def _run_as_main(self, loaded: ModuleObject, site: Site) -> None:
        module = loaded.module.children.get("__main__", loaded.module)
        self.program.imports.load(module, site)
        for frame in self.program.script_frames(module):
            self.program.add_edge(site.place, frame.node, site.line, site.doubt)

    def on_location(self, module: Module, name: str, frame: Frame) -> None:
        """Code that takes a package's `__path__`, or lists the folder of its `__file__`, finds plug-ins."""
        if name not in ("__path__", "__file__") or not self.program.first_time((module, name, frame)):
            return
        called = frame.code.callee_names()
        if name == "__path__":
            lists = "extend_path" not in called
        else:
            for_source = any(str(op.value).endswith(".py") for op in frame.code.find(ir.Const))
            lists = bool(called & _LISTS_MODULES or (called & _LISTS_FILES and for_source))
        package = module if module.is_package or module.unit is None else module.parent
        if lists and package:
            site = Site(frame, 0, frame.code.line)
            below = (
                package.walk() if called & {"walk", "walk_packages", "rglob"} else package.children.values()
            )
            for each in below:
                if each.unit and each.role is package.role and not each.name.endswith("__main__"):
                    self._load_and_show(each, site, "found by listing its package")

    def on_unknown_path(self, site: Site) -> None:
        """Code that lists an unknown package may be given any package that a string names."""
        if self._lister is None and site.frame.code.callee_names() & _LISTS_MODULES:
            self._lister = site
            for package in list(self._named_packages):
                self._list(package)

    def _list(self, package: Module) -> None:
        for each in package.walk():
            if (
                self._lister
                and each.unit
                and each.role is package.role
                and not each.name.endswith("__main__")
            ):
                self._load_and_show(each, self._lister, "found by listing its package")

    def _load_file(self, site: Site) -> Held:
        names = {text.rpartition("/")[2] for text in site.frame.code.strings if text.endswith(".py")}
        names.discard("__init__.py")
        for path, module in self.modules.by_path.items() if names else ():
            if path.rpartition("/")[2] in names:
                self._load_and_show(module, site, _NAMED)
        return UNKNOWN

    def _load_and_show(self, module: Module, site: Site, doubt: str) -> ModuleObject:
        guess = site.derive()
        guess.doubt = doubt
        loaded = self.program.imports.load(module, guess)
        self.by_name.add(loaded)
        self.flow.leak(loaded)
        self.program.reflection.on_module_escape(loaded)
        return loaded

    def _load_prefixed(self, prefix: str, frame: Frame) -> None:
        """A name that is built here and imported elsewhere."""
        if not frame.code.callee_names() & {"import_module", "__import__"}:
            for name, module in self._importable.items():
                if name.startswith(prefix) and module.role is Role.PRODUCTION:
                    self._load_and_show(module, Site(frame, 0, frame.code.line), _NAMED)

    def _run_file(self, name: str, frame: Frame) -> None:
        """A script of the tree that is named where `sys.executable` is used may be run in a child process."""
        if any(op.name == "executable" for op in frame.code.find(ir.Attribute)):
            for path, module in self.modules.by_path.items():
                if f"/{path}".endswith(f"/{name}") and module.role is frame.module.role:
                    self._run_as_main(ModuleObject(module), Site(frame, 0, frame.code.line, doubt=_NAMED))

    def mention(self, text: str, frame: Frame) -> None:
        """A literal such as `"app.plugins.Loader"` or `"app.main:app"` may be loaded by anyone."""
        if frame.module.role is Role.TEST:  # There it is what `mock.patch` replaces.
            return
        if text.endswith("*"):
            self._load_prefixed(text[:-1], frame)
            return
        if text.endswith(".py"):
            self._run_file(text, frame)
        dotted = text.replace(":", ".")
        level = len(dotted) - len(dotted.lstrip("."))
        module, rest = self.modules.find(frame.module, level, dotted[level:])
        if module is None or module.unit is None or len(rest) > 2 or level == len(dotted):
            return
        if module.role is not Role.PRODUCTION and frame.module.role is Role.PRODUCTION:
            return
        site = Site(frame, 0, frame.code.line, doubt=_NAMED)
        if not rest:
            if any(op.value == "-m" for op in frame.code.find(ir.Const)):
                self._run_as_main(self.program.imports.load(module), site)
            else:
                self._load_and_show(module, site, _NAMED)
                if module.is_package and module not in self._named_packages:
                    self._named_packages[module] = None
                    self._list(module)
        elif self.program.imports.defines(module, rest[0]):
            found: Held = self.program.imports.load(module, site)
            for name in rest:
                found = self.program.attributes.load_all(found, name, site)
            self.flow.each(
                found, lambda each: self.program.escapes.hand_over(each, site, False, foreign=True)
            )
