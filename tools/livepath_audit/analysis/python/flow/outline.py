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
from livepath_audit.analysis.python.ir import Op

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.interpreter import Step
    from livepath_audit.analysis.python.flow.program import Program

_REFLECTED = "found by reflection"
_NAMED = (Function, ClassObject, ModuleObject, External, Super)
_OF_CLASS = ("__class__", "__annotations__")
_PARSER_METHODS = frozenset({"add_argument", "add_option", "set_defaults"})
_READ_IN_FULL = _PARSER_METHODS | libraries.TEMPLATE_RENDERERS


class Outline:
    def __init__(self, program: Program, full: list[Step]) -> None:
        self.program, self.flow, self.escapes, self._full = program, program.flow, program.escapes, full
        # Stands for every parameter. Whatever is put in it escapes.
        self.sink = Cell()
        self.flow.leak(self.sink)
        self._junctions: dict[Hashable, Node] = {}
        self._reflective: dict[External, bool] = {}
        self._used: set[tuple[Frame, object]] = set()
        own: dict[int, Callable[[Frame, Op], Held]] = {
            ir.PARAM: self._parameter,
            ir.MERGE: self._merge,
            ir.ATTR: self._attribute,
            ir.CALL: self._call,
            ir.ITEM: self._item,
            ir.FUNCTION: self._function,
            ir.DECORATE: self._decorate,
            ir.TAKE: self._take,
            ir.SET_ATTR: self._set_attribute,
            ir.RAISE: self._take,
            **dict.fromkeys((ir.GLOBAL, ir.OUTER, ir.FROM, ir.ENTER), self._in_full),
            **{kind: full[kind] for kind in (ir.CONST, ir.IMPORT, ir.CLASS, ir.DELETE)},
            **{kind: full[kind] for kind in (ir.SET_GLOBAL, ir.SET_OUTER)},
        }
        self.steps: list[Step | None] = [own.get(kind) for kind in range(len(full))]

    def finish(self, frame: Frame) -> None:
        for register, _ in frame.merges:
            op = frame.code.ops[register]
            for source, _ in op[3]:
                self._hand_over(frame.held[source], frame, op[1])
        frame.merges.clear()
        self._used.clear()

    def _kept(self, held: Held) -> Held:
        if type(held) is Cell or not isinstance(held, (*_NAMED, Marker)):
            self.flow.leak(held)
        return held

    def _in_full(self, frame: Frame, op: Op) -> Held:
        return self._kept(self._full[op[0]](frame, op))

    def _parameter(self, frame: Frame, op: Op) -> Held:
        if op[3] == 0 and frame.code.takes_self:
            return self._in_full(frame, op)
        if (default := frame.code.params[op[3]].default) is not None and frame.outer:
            self.flow.leak(frame.outer.held[default])
        return UNKNOWN

    def _merge(self, frame: Frame, op: Op) -> Held:
        register, sources = len(frame.held), op[3]
        if len(sources) == 1 and sources[0][0] < register and not frame.code.shares_variables:
            return frame.held[int(sources[0][0])]
        frame.merges.append((register, self.sink))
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

    def _attribute(self, frame: Frame, op: Op) -> Held:
        return self._member(frame, op[1], frame.held[op[3]], op[4], called=False)

    def _item(self, frame: Frame, op: Op) -> Held:
        source = frame.held[op[3]]
        if type(source) is ClassObject:  # A generic class.
            return source
        if type(source) is External or self.program.interpreter.namespace(frame, op[3]):
            return self._lost(self._full[ir.ITEM](frame, op), frame, op[1])
        self._hand_over(frame.held[op[4]], frame, op[1])
        return UNKNOWN

    def _call(self, frame: Frame, op: Op) -> Held:
        ops, register, name = frame.code.ops, len(frame.held), op[6]
        is_entered = register + 1 < len(ops) and ops[register + 1][0] == ir.ENTER
        if is_entered or name in _READ_IN_FULL or self.program.guard_calls.patterns:
            return self._in_full(frame, op)
        callee = frame.held[op[3]]
        if name is not None:
            callee = self._member(frame, op[1], callee, name, called=True)
        if type(callee) is External:
            return self._call_outside(callee, frame, op)
        if type(callee) is Cell:
            self._share(callee, frame, op[1], lambda site: callee, "")
        elif callee is not UNKNOWN and isinstance(callee, Value):
            self.escapes.enter(callee, frame.node, op[1], "")
        return callee.cls.instance if type(callee) is ClassObject and not callee.cls.metaclass else UNKNOWN

    def _call_outside(self, callee: External, frame: Frame, op: Op) -> Held:
        if callee not in self._reflective:
            handlers = self.program.reflection.handler, self.program.native.handler
            self._reflective[callee] = any(handler(callee.name) for handler in handlers)
        if (
            callee.name in ("builtins.super", "builtins.type")
            or callee.name.rpartition(".")[2] in libraries.DESCRIPTORS
        ):
            return self._full[ir.CALL](frame, op)
        if callee.name == "builtins.getattr" and len(op[4]) > 1:
            holder, names = frame.held[op[4][0]], patterns(frame, op[4][1])
            if not isinstance(holder, ModuleObject) and "*" not in "".join(names):
                for name in names:
                    self._member(frame, op[1], holder, name, called=False)
            else:
                find = partial(self.program.reflection.lookup, holder, op[4][1])
                key = (holder, *names, name_listing(frame.code), frame.code.name.endswith("__"))
                self._share(key, frame, op[1], find, _REFLECTED)
        elif self._reflective[callee]:
            return self._lost(self._full[ir.CALL](frame, op), frame, op[1])
        elif any(type(frame.held[each]) is Instance for each in op[4] if each):
            self._full[ir.CALL](frame, op)  # The library may call the object's methods.
        return UNKNOWN

    def _lost(self, found: Held, frame: Frame, line: int) -> Held:
        """What reflection finds may be called, here or anywhere."""
        self.flow.each(found, lambda each: self.escapes.enter(each, frame.node, line, _REFLECTED))
        return UNKNOWN

    def _function(self, frame: Frame, op: Op) -> Held:
        function = self._full[ir.FUNCTION](frame, op)
        if op[3].kind == "lambda":
            self._hand_over(function, frame, op[1])
        return function

    def _decorate(self, frame: Frame, op: Op) -> Held:
        """The decorated name still stands for the function, which the decorator may also call or keep."""
        decorator, target = frame.held[op[3]], frame.held[op[4]]
        if type(decorator) is External:
            return self._full[ir.DECORATE](frame, op)
        if isinstance(decorator, Value):
            self.escapes.enter(decorator, frame.node, op[1], "")
        self._hand_over(target, frame, op[1])
        return target

    def _take(self, frame: Frame, op: Op) -> Held:
        source = frame.held[op[3]]
        self._hand_over(source, frame, op[1])
        return source if type(source) is not Cell else UNKNOWN

    def _hand_over(self, held: Held, frame: Frame, line: int) -> None:
        if isinstance(held, Function | ClassObject | Descriptor):
            self.escapes.hand_over(held, Site(frame, 0, line), trusted=False)
        elif held is not UNKNOWN and held is not DATA:
            self.flow.leak(held)

    def _set_attribute(self, frame: Frame, op: Op) -> Held:
        target, site = frame.held[op[3]], Site(frame, 0, op[1])
        known = target if isinstance(target, Instance | ClassObject | ModuleObject) else UNKNOWN
        self.program.attributes.store(known, op[4], UNKNOWN, site, None)
        return None
