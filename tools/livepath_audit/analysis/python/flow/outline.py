"""The cheap reading of a body, for the far parts of a very large tree.

Names of functions, classes and modules, and methods of `self`, are still resolved. Every other value escapes
and is unknown, so what is done with it is matched by name. Branches and settings are not followed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import DATA, UNKNOWN, Cell, Held, Marker, Value
from livepath_audit.analysis.python.flow.patterns import name_listing, patterns
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Descriptor,
    External,
    Frame,
    Function,
    Instance,
    ModuleObject,
    Site,
    Super,
    TypeOf,
)

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.interpreter import Step
    from livepath_audit.analysis.python.flow.program import Program

_REFLECTED = "found by reflection"
_NAMED = (Function, ClassObject, ModuleObject, External, Super)
_OF_CLASS = ("__class__", "__annotations__")
_PARSER_METHODS = frozenset({"add_argument", "add_option", "set_defaults"})
_READ_IN_FULL = _PARSER_METHODS | libraries.TEMPLATE_RENDERERS


class Outline:
    def __init__(self, program: Program, full: dict[type, Step]) -> None:
        self.program, self.flow, self.escapes, self._full = program, program.flow, program.escapes, full
        # Stands for every parameter. Whatever is put in it escapes.
        self.sink = Cell()
        self.flow.leak(self.sink)
        self._junctions: dict[Hashable, Node] = {}
        self._reflective: dict[External, bool] = {}
        self._used: set[tuple[Frame, object]] = set()
        self.steps: dict[type, Step] = {
            ir.Parameter: self._parameter,
            ir.Merge: self._merge,
            ir.Attribute: self._attribute,
            ir.Call: self._call,
            ir.Item: self._item,
            ir.MakeFunction: self._function,
            ir.Decorate: self._decorate,
            ir.Take: self._take,
            ir.SetAttribute: self._set_attribute,
            ir.Raise: self._take,
            **dict.fromkeys((ir.Global, ir.Outer, ir.ImportFrom, ir.Enter), self._in_full),
            **{kind: full[kind] for kind in (ir.Const, ir.Import, ir.MakeClass, ir.Delete)},
            **{kind: full[kind] for kind in (ir.SetGlobal, ir.SetOuter)},
        }

    def finish(self, frame: Frame) -> None:
        for merge, register, _ in frame.merges:
            for source in merge.sources:
                self._hand_over(frame.held[source.register], frame, frame.code.positions.ops[register])
        frame.merges.clear()
        self._used.clear()

    def _kept(self, held: Held) -> Held:
        if type(held) is Cell or not isinstance(held, (*_NAMED, Marker)):
            self.flow.leak(held)
        return held

    def _in_full(self, frame: Frame, op: ir.Op) -> Held:
        return self._kept(self._full[type(op)](frame, op))

    def _parameter(self, frame: Frame, op: ir.Parameter) -> Held:
        if op.position == 0 and frame.code.takes_self:
            return self._in_full(frame, op)
        if (default := frame.code.params[op.position].default) is not None and frame.outer:
            self.flow.leak(frame.outer.held[default])
        return UNKNOWN

    def _merge(self, frame: Frame, op: ir.Merge) -> Held:
        register, sources = len(frame.held), op.sources
        if len(sources) == 1 and sources[0].register < register and not frame.code.shares_variables:
            return frame.held[sources[0].register]
        frame.merges.append((op, register, self.sink))
        return UNKNOWN

    def _member(self, frame: Frame, line: int, receiver: Held, name: str, called: bool) -> Held:
        if isinstance(receiver, ModuleObject | External) or (
            type(receiver) is Instance and name in _OF_CLASS
        ):
            return self._kept(self.program.attributes.load(receiver, name, Site(frame, 0, line)))
        if name == "__path__":
            self.program.loading.on_unknown_path(Site(frame, 0, line))
        by_name = not isinstance(receiver, Super | ClassObject | Function | TypeOf)
        if type(receiver) is Instance and receiver.cls.definer(name):
            by_name = not receiver.exact and receiver.cls.is_prolific  # Then its overrides are.
            receiver = receiver.cls.instance if by_name else receiver
        elif by_name:
            receiver = None
        if isinstance(receiver, Value):
            load = partial(self.program.attributes.load, receiver, name)
            holder = receiver.cls if isinstance(receiver, Super) else receiver
            self._share((holder, name, called), frame, line, load, "" if called else None)
        if by_name and name in self.program.member_names and (frame, name) not in self._used:
            self._used.add((frame, name))
            self.escapes.match_by_name(name, Site(frame, 0, line))
        return UNKNOWN

    def _share(
        self, key: Hashable, frame: Frame, line: int, find: Callable[[Site], Held], doubt: str | None
    ) -> None:
        """Look something up once, behind a junction, for every body that does the same.

        What is found is called with that doubt, or if there is none, handed on.
        """
        node = self._junctions.get(key)
        if node is None:
            node = self._junctions[key] = Node("*", "", 0, 0, "python", "junction")
            site = Site(replace(frame, node=node), 0, 0)
            if doubt is None:
                self.flow.each(find(site), lambda each: self.escapes.hand_over(each, site, trusted=False))
            else:
                self.flow.each(find(site), lambda each: self.escapes.enter(each, site.place, 0, doubt))
        if (frame, node) not in self._used:
            self._used.add((frame, node))
            self.program.add_edge(frame.node, node, line)

    def _attribute(self, frame: Frame, op: ir.Attribute) -> Held:
        return self._member(frame, frame.line, frame.held[op.receiver], op.name, called=False)

    def _item(self, frame: Frame, op: ir.Item) -> Held:
        source = frame.held[op.container]
        if type(source) is ClassObject:  # A generic class.
            return source
        if type(source) is External or self.program.interpreter.namespace(frame, op.container):
            return self._lost(self._full[ir.Item](frame, op), frame, frame.line)
        self._hand_over(frame.held[op.key], frame, frame.line)
        return UNKNOWN

    def _call(self, frame: Frame, op: ir.Call) -> Held:
        ops, register, name = frame.code.ops, len(frame.held), op.method
        is_entered = register + 1 < len(ops) and type(ops[register + 1]) is ir.Enter
        if is_entered or name in _READ_IN_FULL or self.program.guard_calls.patterns:
            return self._in_full(frame, op)
        callee = frame.held[op.callee]
        if name is not None:
            callee = self._member(frame, frame.line, callee, name, called=True)
        if type(callee) is External:
            return self._call_outside(callee, frame, op)
        if type(callee) is Cell:
            self._share(callee, frame, frame.line, lambda site: callee, "")
        elif callee is not UNKNOWN and isinstance(callee, Value):
            self.escapes.enter(callee, frame.node, frame.line, "")
        return callee.cls.instance if type(callee) is ClassObject and not callee.cls.metaclass else UNKNOWN

    def _call_outside(self, callee: External, frame: Frame, op: ir.Call) -> Held:
        if callee not in self._reflective:
            handlers = self.program.reflection.handler, self.program.native.handler
            self._reflective[callee] = any(handler(callee.name) for handler in handlers)
        if (
            callee.name in ("builtins.super", "builtins.type")
            or callee.name.rpartition(".")[2] in libraries.DESCRIPTORS
        ):
            return self._full[ir.Call](frame, op)
        if callee.name == "builtins.getattr" and len(op.arguments) > 1:
            holder, names = frame.held[op.arguments[0]], patterns(frame, op.arguments[1])
            if not isinstance(holder, ModuleObject) and "*" not in "".join(names):
                for name in names:
                    self._member(frame, frame.line, holder, name, called=False)
            else:
                find = partial(self.program.reflection.lookup, holder, op.arguments[1])
                key = (holder, *names, name_listing(frame.code), frame.code.name.endswith("__"))
                self._share(key, frame, frame.line, find, _REFLECTED)
        elif self._reflective[callee]:
            return self._lost(self._full[ir.Call](frame, op), frame, frame.line)
        elif any(type(frame.held[each]) is Instance for each in op.arguments if each):
            self._full[ir.Call](frame, op)  # The library may call the object's methods.
        return UNKNOWN

    def _lost(self, found: Held, frame: Frame, line: int) -> Held:
        """What reflection finds may be called, here or anywhere."""
        self.flow.each(found, lambda each: self.escapes.enter(each, frame.node, line, _REFLECTED))
        return UNKNOWN

    def _function(self, frame: Frame, op: ir.MakeFunction) -> Held:
        function = self._full[ir.MakeFunction](frame, op)
        if frame.code.functions[op.index].kind == "lambda":
            self._hand_over(function, frame, frame.line)
        return function

    def _decorate(self, frame: Frame, op: ir.Decorate) -> Held:
        """The decorated name still stands for the function, which the decorator may also call or keep."""
        decorator, target = frame.held[op.decorator], frame.held[op.target]
        if type(decorator) is External:
            return self._full[ir.Decorate](frame, op)
        if isinstance(decorator, Value):
            self.escapes.enter(decorator, frame.node, frame.line, "")
        self._hand_over(target, frame, frame.line)
        return target

    def _take(self, frame: Frame, op: ir.Take | ir.Raise) -> Held:
        source = frame.held[op.value]
        self._hand_over(source, frame, frame.line)
        return source if type(source) is not Cell else UNKNOWN

    def _hand_over(self, held: Held, frame: Frame, line: int) -> None:
        if isinstance(held, Function | ClassObject | Descriptor):
            self.escapes.hand_over(held, Site(frame, 0, line), trusted=False)
        elif held is not UNKNOWN and held is not DATA:
            self.flow.leak(held)

    def _set_attribute(self, frame: Frame, op: ir.SetAttribute) -> Held:
        target, site = frame.held[op.receiver], Site(frame, 0, frame.line)
        known = target if isinstance(target, Instance | ClassObject | ModuleObject) else UNKNOWN
        self.program.attributes.store(known, op.name, UNKNOWN, site, None)
        return None
