"""Production roots: declared scripts, `__main__`, explicit entries and the public API."""

from __future__ import annotations

from typing import NamedTuple

from livepath_audit.analysis.facts import Node, Root
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import UNKNOWN, Held
from livepath_audit.analysis.python.flow.program import Program
from livepath_audit.analysis.python.flow.values import Frame, Site
from livepath_audit.analysis.python.ir import ClassDef, Code
from livepath_audit.analysis.python.modules import Meaning, Module, Modules
from livepath_audit.analysis.python.roots.api import Api, exported_names, public_modules
from livepath_audit.project.manifests.python import entry_points
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.python.parsing import parse_tree


class Start(NamedTuple):
    module: Module
    # A dotted name within the module, or "" for the module itself.
    attribute: str
    kind: str


def discover(modules: Modules, project: Project, skipped: list[tuple[str, str]]) -> list[Start]:
    found = []
    for entry in entry_points(project, skipped, lambda path, data: parse_tree(data)[0]):
        folder = modules.root
        for part in entry.manifest.split("/")[:-1]:
            folder = folder.children.get(part, folder)
        module, rest = modules.find(Module(f"{folder.stem}/_".lstrip("/"), parent=folder), 0, entry.module)
        if module and module.unit and not rest:
            found.append(Start(module, entry.attribute, "script" if entry.is_script else "entry-point"))
    declared = any(start.kind == "script" for start in found)
    for path, module in modules.by_path.items():
        assert module.unit is not None
        runs = path.rpartition("/")[2] == "__main__.py" or (module.unit.scripts and not declared)
        if runs and module.role is Role.PRODUCTION:
            found.append(Start(module, "", "main"))
    return found


class ProductionRoots:
    def __init__(self, program: Program) -> None:
        self.program, self.modules, self.api = program, program.modules, Api(program)
        self._launchers: dict[Module, Frame] = {}

    def add(self) -> None:
        program, project = self.program, self.program.project
        starts = discover(self.modules, project, program.facts.skipped) if project.config.discover else []
        for spec in project.config.entry:
            if start := self._entry(spec):
                program.facts.matched.add(spec)
                starts.append(start)
        program.loading.entry_point_modules = [each.module for each in starts if each.kind == "entry-point"]
        for start in starts:
            self._start(start)
        for module in public_modules(self.modules):
            names = exported_names(self.modules, module)
            for name in names:
                self.api.mark_public(module, name)
            if project.library and names:
                program.api_modules.add(module)
                self._offer(module, names, "api")

    def _entry(self, spec: str) -> Start | None:
        target, _, attribute = spec.partition("::") if "::" in spec else spec.partition(":")
        module, rest = self.modules.by_path.get(target), list[str]()
        if module is None:
            module, rest = self.modules.find(Module("_", parent=self.modules.root, role=Role.TEST), 0, target)
        attribute = ".".join(filter(None, [*rest, *attribute.replace("::", ".").split(".")]))
        if module is None or module.unit is None or (attribute and not self._meanings(module, attribute)):
            return None
        if module.role is not Role.PRODUCTION:
            module.role = Role.PRODUCTION
            self.program.project.set_role(module.path, Role.PRODUCTION)
        return Start(module, attribute, "entry")

    def _meanings(self, module: Module, attribute: str) -> list[Meaning]:
        first, *rest = attribute.split(".")
        found = self.modules.member(module, first)
        for name in rest:
            owners = [
                self.program.classes.all[each].definer(name) for each in found if isinstance(each, ClassDef)
            ]
            found = [None] if None in found else []
            for owner in filter(None, owners):
                for source in owner.definition.members[name]:
                    found += self.modules.meaning(owner.module, owner.code, source.register)
        return found

    def _launcher(self, module: Module) -> Site:
        """Stands for whatever imports the module and takes a name from it."""
        assert module.unit is not None
        if module not in self._launchers:
            node = Node(module.name, module.path, 1, 1, "python", "junction")
            self.program.facts.roots.append(Root(node, "launcher"))
            self.program.add_edge(node, self.program.node_of(module), 1)
            self._launchers[module] = Frame(module.unit.body, module, node, None, self.program.flow.stage)
        return Site(self._launchers[module], 0, 1)

    def _value(self, module: Module, attribute: str, site: Site) -> Held:
        found: Held = self.program.imports.load(module)
        for name in attribute.split("."):
            found = self.program.attributes.load_all(found, name, site)
        return found

    def _offer(self, module: Module, names: list[str], kind: str) -> None:
        site = self._launcher(module)
        for name in names:
            self.api.add_roots(self.api.functions_of(module, name), kind)
            self.api.publish(self._value(module, name, site), site.frame.node)

    def _start(self, start: Start) -> None:
        program, (module, attribute, kind) = self.program, start
        if not attribute:
            self._whole_module(module, kind)
            return
        site, meanings = self._launcher(module), self._meanings(module, attribute)
        functions = [each for each in meanings if isinstance(each, Code)]
        classes = [program.classes.all[each] for each in meanings if isinstance(each, ClassDef)]
        if kind != "script":
            functions += [code for cls in classes for code in self.api.methods(cls)]
        self.api.add_roots(iter(functions), kind)
        if not functions:
            program.facts.roots.append(Root(program.node_of(module), kind))
        for code in functions:
            if code.owner:
                program.escapes.build_from_outside(program.classes.all[code.owner], site.place, 1, "", "api")
        value = self._value(module, attribute, site)
        if kind == "script":
            site.keywords = [
                ("argv", UNKNOWN),
                ("args", UNKNOWN),
            ]  # By convention they stand for the command line.
            program.calls.call(value, site)
        else:
            self.api.publish(value, site.frame.node, follow=kind != "entry")
            if kind == "entry-point":
                program.flow.leak(value)

    def _whole_module(self, module: Module, kind: str) -> None:
        program = self.program
        assert module.unit is not None
        if kind == "entry-point":  # A plug-in, whose host looks up what it wants.
            program.facts.roots.append(Root(program.node_of(module), kind))
            self._offer(module, exported_names(self.modules, module), kind)
            return
        frames = program.script_frames(module)
        nodes = [frame.node for frame in frames] or [program.node_of(module)]
        program.facts.roots += [Root(node, kind) for node in nodes]
        if kind == "entry" and not frames and not _calls_own_code(module):
            self._offer(module, exported_names(self.modules, module), kind)


def _calls_own_code(module: Module) -> bool:
    """Whether a file is a script with no `__main__` test, rather than a set of definitions."""
    assert module.unit is not None
    body = module.unit.body
    kept = {each.register for sources in module.unit.bindings.values() for each in sources}
    kept |= {op.decorator for op in body.find(ir.Decorate)} | {op.value for op in body.find(ir.Typed)}
    own = (ir.MakeFunction, ir.Decorate, ir.ImportFrom)
    return any(
        type(op) is ir.Call and at not in kept and not op.method and type(body.ops[op.callee]) in own
        for at, op in enumerate(body.ops)
    )
