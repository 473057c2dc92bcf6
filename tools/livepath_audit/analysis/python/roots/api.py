"""The public API: which names it has, and what its users can do with them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from livepath_audit.analysis.facts import Node, Root
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import Held, Value
from livepath_audit.analysis.python.flow.classes import Class
from livepath_audit.analysis.python.flow.program import Program
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Container,
    Descriptor,
    External,
    Function,
    Instance,
)
from livepath_audit.analysis.python.ir import ClassDef, Code
from livepath_audit.analysis.python.modules import Module, Modules
from livepath_audit.project.roles import Role

_RETURNED = "on an object that the public API gives out"


def is_public(name: str) -> bool:
    return name[0] != "_" or (name[:2] == "__" == name[-2:])


def exported_names(modules: Modules, module: Module) -> list[str]:
    unit = module.unit
    if unit is None:
        return []
    if unit.exported is not None:
        return [name for name in unit.exported if name.isidentifier()]
    # A package's `__init__` exports what it imports. Another module only uses it.
    reexports = module.is_package or "__all__" in unit.bindings
    own = [
        name
        for name, sources in unit.bindings.items()
        if reexports
        or any(type(unit.body.ops[s.register]) not in (ir.Import, ir.ImportFrom) for s in sources)
    ]
    return [name for name in (*own, *(modules.starred(module) if reexports else ())) if name[0] != "_"]


def public_modules(modules: Modules) -> list[Module]:
    """Modules whose names are API.

    Where a package's `__init__` gathers an API, the modules that the package imports for itself are its
    internals, unless they are exported or have an `__all__`. Otherwise a leading underscore decides.
    """
    gathers: dict[Module | None, bool] = {None: False}
    exported: set[object] = set()
    found = []
    for module in modules.root.walk():
        meanings = (
            [m for name in exported_names(modules, module) for m in modules.member(module, name)]
            if module.is_package
            else []
        )
        defines = any(isinstance(meaning, Code | ClassDef) for meaning in meanings)
        has_list = module.unit is not None and "__all__" in module.unit.bindings
        gathers[module] = gathers[module.parent] or (
            module.is_package and (has_list or (defines and _imports_own(module)))
        )
        if module.unit is None or module.role is not Role.PRODUCTION:
            continue
        hidden = any(part[:1] == "_" or not part.isidentifier() for part in module.name.split("."))
        is_internal = gathers[module.parent] and module in modules.imported and not has_list
        if module in exported or not (hidden or is_internal):
            found.append(module)
            exported.update(meaning for meaning in meanings if isinstance(meaning, Module))
    return found


def _imports_own(package: Module) -> bool:
    assert package.unit is not None
    return any(level or name.startswith(package.name + ".") for level, name in package.unit.imports)


class Api:
    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.flow
        self._methods: dict[tuple[Class, str], list[Code]] = {}

    def functions_of(self, module: Module, name: str) -> Iterator[Code]:
        """The functions that a public name offers: itself, or a class's public methods."""
        for meaning in self.program.modules.member(module, name):
            if isinstance(meaning, Code):
                yield meaning
            elif isinstance(meaning, ClassDef):
                yield from self.methods(self.program.classes.all[meaning])

    def methods(self, cls: Class) -> Iterator[Code]:
        for name, definer in cls.all_members():
            yield from self._public(definer, name)

    def _public(self, cls: Class, name: str) -> list[Code]:
        if (cls, name) not in self._methods:
            sources = cls.definition.members[name] if is_public(name) else []
            meaning = partial(self.program.modules.meaning, cls.module, cls.code)
            found = (each for source in sources for each in meaning(source.register))
            self._methods[cls, name] = [each for each in found if isinstance(each, Code)]
        return self._methods[cls, name]

    def mark_public(self, module: Module, name: str) -> None:
        for meaning in self.program.modules.member(module, name):
            codes = [meaning] if isinstance(meaning, Code) else []
            for cls in self.program.classes.all[meaning].mro if isinstance(meaning, ClassDef) else ():
                if self.program.mark(cls, "public"):
                    codes += (code for each in cls.definition.members for code in self._public(cls, each))
            for code in codes:
                self.program.nodes[code].public = True

    def add_roots(self, functions: Iterator[Code], kind: str) -> None:
        for code in functions:
            if code.kind == "function" and self.program.first_time((code, "root")):
                self.program.facts.roots.append(Root(self.program.nodes[code], kind))

    def publish(self, source: Held, origin: Node, doubt: str = "", follow: bool = True) -> None:
        """Users get hold of these values. With `follow`, also of what the values give out in turn."""
        self.flow.each(source, lambda value: self._publish(value, origin, doubt, follow))

    def _publish(self, value: Value, origin: Node, doubt: str, follow: bool) -> None:
        program = self.program
        if not program.first_time((value, "published", doubt)):
            return
        if isinstance(value, Function):
            frame = program.frame_of(value.closure)
            program.add_edge(origin, frame.node, origin.line, doubt or value.doubt, value.needs)
            if value.closure.is_command:
                program.escapes.open(frame)
            elif not frame.api:
                frame.api = True
                program.escapes.seed(frame)
                self.flow.leak(frame.result)
                if follow and not frame.code.name.endswith(".__init__"):
                    self.publish(frame.result, frame.node, _RETURNED)
        elif isinstance(value, External):
            program.native.publish(value.name, origin, doubt)
        elif isinstance(value, Descriptor | Container):
            self.publish(
                value.inner if isinstance(value, Descriptor) else value.elements, origin, doubt, follow
            )
        elif isinstance(value, ClassObject):
            program.add_edge(origin, value.cls.node, origin.line, doubt)
            program.mark(value.cls, "api")
            program.classes.build(value.cls)
            if value.cls.is_record:
                program.escapes.build_fields(value.cls)
            self._members(value.cls, doubt, follow, constructor=True)
        elif isinstance(value, Instance) and value.exact:
            self._members(value.cls, "" if origin.kind == "function" else doubt, follow, constructor=False)
        elif isinstance(value, Instance):
            program.classes.each_built(
                value.cls, lambda cls: self._publish(cls.instance, origin, doubt, follow)
            )

    def _members(self, cls: Class, doubt: str, follow: bool, constructor: bool) -> None:
        classes = self.program.classes
        self.flow.leak(cls.instance)
        for ancestor in cls.mro:
            self.program.mark(ancestor, "published")
            if self.program.first_time((ancestor, "members published", constructor, doubt)):
                for name in filter(is_public, ancestor.names):
                    if name in ancestor.definition.members and (
                        constructor or name not in ("__init__", "__new__")
                    ):
                        self.publish(classes.bound_member(ancestor, name), ancestor.node, doubt, follow)
                    if follow:
                        self.publish(classes.field(ancestor, name), ancestor.node, _RETURNED)
