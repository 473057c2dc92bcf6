"""Importing modules, and the values of their global names."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import DATA, TEXT, UNKNOWN, WIDE, Cell, Held
from livepath_audit.analysis.python.flow.values import Frame, Function, ModuleObject, Site
from livepath_audit.analysis.python.modules import Module

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

_BUILTINS = frozenset(dir(builtins)) - {"_"}


class Imports:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.modules = program, program.flow, program.modules
        self._objects: dict[Module, ModuleObject] = {}
        # Names that were asked for while their module was still running.
        self._pending: dict[ModuleObject, list[str]] = {}
        self._awaited: dict[Module, list[Callable[[ModuleObject], object]]] = {}

    def load(self, module: Module, site: Site | None = None) -> ModuleObject:
        """Run a module's body, once, and those of the packages around it."""
        if site is not None and (nearest := _nearest_body(module)) and nearest is not site.frame.module:
            self.program.add_edge(site.place, self.program.node_of(nearest), site.line, site.doubt)
        loaded = self._objects.get(module)
        if loaded is None:
            loaded = self._objects[module] = ModuleObject(module)
            if module.unit is not None:
                frame = loaded.frame = self.program.module_frame(module)
                if module.parent is not None:
                    self.load(module.parent, Site(frame, 0, 1))
                self.program.interpreter.run(frame)
            elif module.parent is not None:
                self.load(module.parent)
            loaded.finished = True
            for listener in self._awaited.pop(module, ()):
                listener(loaded)
            for name in self._pending.pop(loaded, ()):
                self._wire(loaded, name)
            for hook in ("__getattr__", "__dir__"):
                if loaded.frame and self.defines(module, hook):
                    call = partial(self.program.escapes.implicit, loaded.frame.node, hook, False)
                    self.flow.each_of(self.value(loaded, hook), Function, call)
        return loaded

    def when_loaded(self, module: Module, listener: Callable[[ModuleObject], object]) -> None:
        if module in self._objects:
            listener(self._objects[module])
        else:
            self._awaited.setdefault(module, []).append(listener)

    def module(self, importer: Frame, level: int, dotted: str, site: Site) -> Held:
        found, rest = self.modules.find(importer.module, level, dotted)
        if found is None:
            value: Held = self.program.externals.named(dotted) if not level else UNKNOWN
        elif rest:  # A compiled extension or a generated file.
            self.load(found, site)
            value = self.program.externals.named(".".join([found.name, *rest]))
        else:
            return self.load(found, site)
        self.program.native.imported(value, site)
        return value

    def execute(self, frame: Frame, op: ir.Import | ir.ImportFrom, site: Site) -> Held:
        value = self.module(frame, op.level, op.module, site)
        if type(op) is ir.ImportFrom:
            member = self.flow.map(value, lambda each: self.program.attributes.load(each, op.name, site))
            self.program.native.imported(member, site)
            return member
        return (
            self.module(frame, 0, op.module.partition(".")[0], site)
            if op.gives_top and "." in op.module
            else value
        )

    def names(self, module: Module) -> list[str]:
        own = module.unit.bindings if module.unit else ()
        return list(dict.fromkeys([*own, *self.modules.starred(module)]))

    def defines(self, module: Module, name: str) -> bool:
        unit = module.unit
        return unit is not None and (name in unit.bindings or name in self.modules.starred(module))

    def attribute(self, loaded: ModuleObject, name: str, site: Site) -> Held:
        module = loaded.module
        if loaded.doubt and name in ("__path__", "__file__"):
            return DATA  # One guess does not lead to a whole package of others.
        if loaded.doubt:
            found = self.attribute(self.load(module), name, site)
            return self.flow.map(
                found, lambda each: self.program.reflection.guessed(each, site, loaded.doubt)
            )
        child = self.load(module.children[name], site) if name in module.children else None
        if self.defines(module, name):
            return self.flow.union(child, self.value(loaded, name))
        if child:
            return child
        if name == "__dict__":
            return self.program.reflection.members_of(loaded, site)
        if name[:2] == "__":
            self.program.loading.on_location(module, name, site.frame)
            return DATA
        others: list[Held] = [self.value(loaded, name) if name in self.program.assigned else None]
        if self.defines(module, "__getattr__"):
            others.append(self.program.calls.call(self.value(loaded, "__getattr__"), site.derive(TEXT)))
        self.program.escapes.match_by_name(name, site)
        return self.flow.union(*others, self.program.externals.named(f"{module.name}.{name}"))

    def global_name(self, frame: Frame, name: str) -> Held:
        module = frame.module
        assert module.unit is not None
        loaded = self._objects[module]
        if (
            name in module.unit.bindings
            or name in module.unit.assigned
            or name in self.modules.starred(module)
        ):
            value = self.value(loaded, name)
            # The module's own body may use a built-in before it rebinds the name.
            early = name in _BUILTINS and (frame.code.kind == "module" or not self.defines(module, name))
            return (
                self.flow.union(value, self.program.externals.named(f"builtins.{name}")) if early else value
            )
        if name[:2] == "__" and name != "__import__":
            self.program.loading.on_location(module, name, frame)
            return DATA
        return self.program.externals.named(f"builtins.{name}") if name in _BUILTINS else UNKNOWN

    def value(self, loaded: ModuleObject, name: str) -> Held:
        if name in loaded.names:
            return loaded.names[name]
        frame, unit = loaded.frame, loaded.module.unit
        sources = unit.bindings.get(name, []) if unit and not unit.stars else []
        if frame and len(sources) == 1 and name not in self.program.assigned:
            register = sources[0].register
            if register < len(frame.held) and (held := frame.held[register]) is not None:
                loaded.names[name] = held
                return held
        cell = loaded.names[name] = Cell(WIDE)
        if loaded.finished:
            self._wire(loaded, name)
        else:
            self._pending.setdefault(loaded, []).append(name)
        return cell

    def _wire(self, loaded: ModuleObject, name: str) -> None:
        cell, frame, unit = loaded.names[name], loaded.frame, loaded.module.unit
        assert isinstance(cell, Cell)
        if frame is None or unit is None:
            return
        for register in (each.register for each in unit.bindings.get(name, ())):
            op = frame.code.ops[register]
            if (type(op) is ir.Import or type(op) is ir.ImportFrom) and op.typing_only:
                # Imported for typing only, yet used: the module must be loading it lazily.
                self.flow.into(
                    self.execute(frame, op, Site(frame, 0, frame.code.positions.ops[register])), cell
                )
            else:
                self.flow.into(frame.held[register], cell)
        if source := self.modules.starred(loaded.module).get(name):
            site = Site(frame, 0, 1)
            self.flow.into(self.attribute(self.load(source, site), name, site), cell)

    def assign(self, loaded: ModuleObject, name: str, value: Held) -> None:
        cell = self.value(self.load(loaded.module), name) if name in self.program.assigned else None
        if isinstance(cell, Cell):
            self.flow.into(value, cell)
        else:
            self.flow.leak(value)


def _nearest_body(module: Module | None) -> Module | None:
    while module is not None and module.unit is None:
        module = module.parent
    return module
