"""Runs a body's operations once, wiring each register to the registers that feed it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Guard
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import DATA, TEXT, UNKNOWN, WIDE, Cell, Held, Value
from livepath_audit.analysis.python.flow.classes import DYNAMIC_BASE, Class
from livepath_audit.analysis.python.flow.outline import Outline
from livepath_audit.analysis.python.flow.types import is_data
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Container,
    External,
    Frame,
    Function,
    Instance,
    Site,
)
from livepath_audit.analysis.python.ir import Op

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

Step = Callable[[Frame, Op], Held]

_DUNDERS = {
    **{"+": "add", "-": "sub", "*": "mul", "@": "matmul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "<<": "lshift", ">>": "rshift", "|": "or", "^": "xor", "&": "and"},
}
_COMPARISONS = {
    **{"in": ("__contains__",), "==": ("__eq__",), "!=": ("__ne__", "__eq__")},
    **{"<": ("__lt__",), "<=": ("__le__",), ">": ("__gt__",), ">=": ("__ge__",)},
}


class Interpreter:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.containers = program, program.flow, program.containers
        self.attributes, self.calls = program.attributes, program.calls
        steps: dict[int, Step] = {
            ir.CONST: self._constant,
            ir.PARAM: self._parameter,
            ir.MERGE: self._merge,
            ir.GLOBAL: lambda frame, op: program.imports.global_name(frame, op[3]),
            ir.OUTER: self._outer,
            ir.IMPORT: self._import,
            ir.FROM: self._import,
            ir.ATTR: self._attribute,
            ir.CALL: self._call,
            ir.ITEM: self._item,
            ir.ITER: lambda frame, op: self.containers.iterate(frame.held[op[3]], _site(frame, op), op[4]),
            ir.BUILD: self.containers.build,
            ir.CHOOSE: lambda frame, op: self.flow.union(*(frame.held[r] for r in op[4][op[3] == "if" :])),
            ir.TEST: self._test,
            ir.OPERATE: self._operate,
            ir.FORMAT: self._format,
            ir.FUNCTION: lambda frame, op: Function(program.new_closure(op[3], frame, op[2])),
            ir.CLASS: self._class,
            ir.DECORATE: self._decorate,
            ir.ENTER: self._enter,
            ir.TAKE: self._take,
            ir.TYPED: self._typed,
            ir.NARROW: self._narrow,
            ir.OPAQUE: lambda frame, op: UNKNOWN,
            ir.SET_ATTR: self._set_attribute,
            ir.SET_ITEM: self._set_item,
            ir.SET_GLOBAL: self._set_global,
            ir.SET_OUTER: self._set_outer,
            ir.DELETE: self._delete,
            ir.RAISE: self._raise,
            ir.EXTEND: self._extend,
        }
        self._steps = [steps[kind] for kind in range(len(steps))]
        self.outline = Outline(program, self._steps)

    def run(self, frame: Frame) -> None:
        if frame.outlined:
            held, steps = frame.held, self.outline.steps
            for op in frame.code.ops:
                held.append(step(frame, op) if (step := steps[op[0]]) else UNKNOWN)
            self.outline.finish(frame)
        else:
            self._run_in_full(frame)
        for arm, line, end_line, text in frame.code.refusals:
            self.program.facts.guards.append(Guard("refusal", frame.place(arm), line, end_line, text))
        self.program.reflection.on_run(frame)
        self.program.templates.on_run(frame)

    def _run_in_full(self, frame: Frame) -> None:
        code, held, steps, into = frame.code, frame.held, self._steps, self.flow.into
        for op in code.ops:
            held.append(steps[op[0]](frame, op))
        for register, cell in frame.merges:
            for source, _ in code.ops[register][3]:
                into(held[source], cell)
        if isinstance(frame.result, Container):
            for register in code.yields or ():
                into(held[register], frame.result.elements)
            for register, _ in code.returns:
                self.flow.leak(held[register])
        elif isinstance(frame.result, Cell):
            for register, _ in code.returns:
                into(held[register], frame.result)

    def _constant(self, frame: Frame, op: Op) -> Held:
        return TEXT if type(op[3]) is str else None if op[3] is None else DATA

    def _parameter(self, frame: Frame, op: Op) -> Held:
        position, code = op[3], frame.code
        param, cell = code.params[position], frame.params[position]
        if param.kind in frame.rest:
            return frame.rest[param.kind]
        if position == 0 and code.takes_self and code.owner:
            cls = self.program.classes.all[code.owner]
            return cls.descendants if cls.is_metaclass else cls.cone
        if is_data(param.annotation):
            self.flow.leak(cell)
            return DATA
        return cell

    def _merge(self, frame: Frame, op: Op) -> Held:
        register, sources = len(frame.held), op[3]
        if len(sources) == 1 and sources[0][0] < register and not frame.code.shares_variables:
            return frame.held[int(sources[0][0])]
        cell = Cell()
        frame.merges.append((register, cell))
        return cell

    def _outer(self, frame: Frame, op: Op) -> Held:
        return frame.enclosing(op[3]).held[op[4]]

    def _set_outer(self, frame: Frame, op: Op) -> Held:
        outer = frame.enclosing(op[3])
        variable = outer.held[op[4]]
        if isinstance(variable, Cell):
            self.flow.into(frame.held[op[5]], variable)
        self.attributes.note_write((outer, op[4]), "", _site(frame, op), op[5])
        return None

    def _import(self, frame: Frame, op: Op) -> Held:
        return None if op[6] else self.program.imports.execute(frame, op, _site(frame, op))

    def _attribute(self, frame: Frame, op: Op) -> Held:
        return self.attributes.load_all(frame.held[op[3]], op[4], _site(frame, op))

    def _call(self, frame: Frame, op: Op) -> Held:
        held, name = frame.held, op[6]
        args, keywords = [held[each] for each in op[4]], [(key, held[each]) for key, each in op[5]]
        site = frame.sites[len(held)] = Site(frame, op[2], op[1], args, keywords, ir.Call._make(op))
        if self.program.guard_calls.patterns:
            self.program.guard_calls.check(self.program.callee_name(site), site)
        if name is None:
            result = self.calls.call(held[op[3]], site)
        elif (holder := self.namespace(frame, op[3])) and name in ("update", "setdefault", "get"):
            result = self._namespace_method(holder[0], name, site)
        else:
            call = self.attributes.call
            result = self.flow.map(held[op[3]], lambda value: call(value, name, site))
        if not site.targets:
            self.program.unresolved.append(site)
        return result

    def namespace(self, frame: Frame, register: int) -> tuple[Held] | None:
        """The object whose attributes a register holds: `globals()`, `vars(x)` or `x.__dict__`."""
        op = frame.code.ops[register]
        if op[0] == ir.ATTR:
            return (frame.held[op[3]],) if op[4] == "__dict__" else None
        if op[0] == ir.CALL and isinstance(callee := frame.held[op[3]], External) and op[6] is None:
            if callee.name == "builtins.globals":
                return (self.program.imports.load(frame.module),)
            if callee.name == "builtins.vars" and op[4]:
                return (frame.held[op[4][0]],)
        return None

    def _namespace_method(self, holder: Held, name: str, site: Site) -> Held:
        assert site.call is not None
        site.targets[UNKNOWN] = self.flow.stage
        if name == "get" and site.args:
            return self.flow.union(
                self.program.reflection.lookup(holder, site.call.arguments[0], site), site.arg(1)
            )
        self.flow.each(holder, self.program.reflection.open_fields)
        return self.program.externals.leave(site, trusted=False)

    def _item(self, frame: Frame, op: Op) -> Held:
        source, site = frame.held[op[3]], _site(frame, op)
        if source is DATA:
            return DATA
        if isinstance(source, External) and source.name == "sys.modules":
            return self.program.loading.imported(site, op[4])
        if holder := self.namespace(frame, op[3]):
            return self.flow.union(self.program.reflection.lookup(holder[0], op[4], site), UNKNOWN)
        is_slice = frame.code.ops[op[4]][0] == ir.OPERATE and frame.code.ops[op[4]][3] == "slice"
        return self.flow.map(source, lambda value: self.containers.item(value, op[4], site, is_slice), WIDE)

    def _test(self, frame: Frame, op: Op) -> Held:
        operands = [frame.held[each] for each in (reversed(op[4]) if op[3] == "in" else op[4])]
        self._dunders(_COMPARISONS.get(op[3], ()), operands, frame, op)
        return DATA

    def _format(self, frame: Frame, op: Op) -> Held:
        for part in op[3]:
            if not isinstance(part, str):
                self._dunders(("__str__",), [frame.held[part]], frame, op)
        return DATA

    def _dunders(self, names: tuple[str, ...], operands: list[Held], frame: Frame, op: Op) -> None:
        subject, *others = operands
        if type(subject) is Cell or type(subject) is Instance:
            for name in filter(self.program.member_names.__contains__, names):
                call = partial(self._dunder, name, _site(frame, op), others)
                self.flow.each_of(subject, Instance, call)

    def _dunder(self, name: str, site: Site, others: list[Held], subject: Instance) -> None:
        if subject.cls.definer(name) or (name == "__contains__" and not subject.exact):
            self.calls.special(subject, name, site, *others)

    def _operate(self, frame: Frame, op: Op) -> Held:
        operator, operands = op[3], [frame.held[each] for each in op[4]]
        if operator == "slice" or all(each is DATA or each is TEXT or each is None for each in operands):
            return DATA
        site, result = _site(frame, op), Cell()
        combined: list[Container] = []

        def operate(value: Value, side: int) -> None:
            if type(value) is not Instance:
                self.flow.into(self.containers.combine(value, combined, operator), result)
            elif len(operands) == 1:
                self.flow.into(
                    self.calls.special(value, "__neg__" if operator == "-" else "__invert__", site), result
                )
            else:
                for prefix in ("r",) if side else ("", "i"):
                    dunder = f"__{prefix}{_DUNDERS[operator]}__"
                    self.flow.into(self.calls.special(value, dunder, site, operands[1 - side]), result)

        self.flow.each(operands[0], lambda value: operate(value, 0))
        if len(operands) > 1:
            self.flow.each(operands[1], lambda value: operate(value, 1))
        return result

    def _class(self, frame: Frame, op: Op) -> Held:
        classes, site = self.program.classes, _site(frame, op)
        cls = classes.all[op[3]]
        classes.define(cls, frame)
        if DYNAMIC_BASE in cls.outside:
            for register in (*cls.definition.bases, cls.definition.metaclass):
                if register is not None and None in self.program.modules.meaning(
                    cls.module, cls.code, register
                ):
                    self.flow.leak(frame.held[register])
        for ancestor in (*cls.mro[1:], *(cls.metaclass.mro if cls.metaclass else ())):
            self.flow.into(cls.object, ancestor.descendants)
        self.calls.class_hook(cls, "__init_subclass__", site, after=1)
        if cls.metaclass:
            self._run_metaclass(cls, cls.metaclass, site)
        if cls.is_enum:
            self.program.escapes.build_from_outside(cls, site.place, site.line, "", "enumerated")
            for name in cls.definition.members:
                if classes.is_enum_member(cls, name):
                    self.flow.leak(classes.member(cls, name))
        return cls.object

    def _run_metaclass(self, cls: Class, meta: Class, site: Site) -> None:
        """A metaclass gets the class body as a dict, and may pick methods from it."""
        classes, containers = self.program.classes, self.containers
        body = Container("dict")
        self.flow.into(DATA, containers.keys(body))
        for name in cls.definition.members:
            containers.put(body, name, classes.member(cls, name))
        bases = containers.holding(self.flow.union(*(base.object for base in cls.bases)))
        self.program.add_edge(site.place, meta.node, site.line)
        classes.build(meta)
        self.flow.leak(meta.instance)
        for hook in ("__prepare__", "__new__", "__init__"):
            self.calls.class_hook(meta, hook, site, DATA, bases, body)

    def _decorate(self, frame: Frame, op: Op) -> Held:
        target = frame.held[op[4]]
        site = frame.sites[len(frame.held)] = Site(frame, op[2], op[1], [target], decorating=True)
        return self.calls.decorate(frame.held[op[3]], target, site)

    def _enter(self, frame: Frame, op: Op) -> Held:
        site = _site(frame, op)
        return self.flow.map(frame.held[op[3]], lambda value: self.calls.enter(value, site, op[4], op[5]))

    def _take(self, frame: Frame, op: Op) -> Held:
        """A function that is used as a value can only be called if this place is reached."""
        source, read = frame.held[op[3]], frame.code.ops[op[3]]

        def take(value: Value) -> Value:
            if isinstance(value, Function | ClassObject) and value not in self.program.taken_at:
                value = replace(value, needs=(*value.needs[:2], frame.place(op[2])), escaped=False)
                self.program.taken_at[value] = op[1]
            return value

        if isinstance(source, External):
            self.program.native.taken(source, _site(frame, op))
        if type(source) is Cell:
            is_named = read[0] in (ir.GLOBAL, ir.FROM, ir.DECORATE) or (
                read[0] == ir.ATTR and read[4] in self.program.callable_names
            )
            return self.flow.map(source, take, WIDE) if is_named else source
        return take(source) if isinstance(source, Value) else None

    def _typed(self, frame: Frame, op: Op) -> Held:
        source = frame.held[op[3]]
        if source is not UNKNOWN and type(source) is not Cell:
            return source
        cell = Cell(WIDE)
        self.program.types.declare(cell, op[4], frame.module)
        self.flow.into(source, cell)
        return cell

    def _narrow(self, frame: Frame, op: Op) -> Held:
        source = UNKNOWN if op[3] is None else frame.held[op[3]]
        if source is not UNKNOWN and type(source) is not Cell and type(source) is not Instance:
            return source

        def instances(cls: Value, depth: int = 0) -> Held:
            if isinstance(cls, Container) and depth < 2:
                return self.flow.map(cls.elements, lambda each: instances(each, depth + 1))
            return cls.cls.cone if isinstance(cls, ClassObject) and not cls.cls.is_metaclass else UNKNOWN

        return self.flow.map(
            source, lambda v: self.flow.map(frame.held[op[4]], instances) if v is UNKNOWN else v
        )

    def _set_attribute(self, frame: Frame, op: Op) -> Held:
        site, value, store = _site(frame, op), frame.held[op[5]], self.attributes.store
        self.flow.each(frame.held[op[3]], lambda target: store(target, op[4], value, site, op[5]))
        return None

    def _set_item(self, frame: Frame, op: Op) -> Held:
        site, index, value = _site(frame, op), frame.held[op[4]], frame.held[op[5]]
        if holder := self.namespace(frame, op[3]):
            self.flow.each(holder[0], self.program.reflection.open_fields)
        key = self.containers.key_of(frame, op[4])
        self.flow.each(
            frame.held[op[3]], lambda target: self.containers.set_item(target, key, index, value, site, op[5])
        )
        return None

    def _set_global(self, frame: Frame, op: Op) -> Held:
        module = self.program.imports.load(frame.module)
        self.attributes.store(module, op[3], frame.held[op[4]], _site(frame, op), op[4])
        return None

    def _delete(self, frame: Frame, op: Op) -> Held:
        site = _site(frame, op)

        def delete(target: Value) -> None:
            if op[4] is not None:
                self.attributes.run_accessor(target, op[4], "deleter", site)
            elif isinstance(target, Container):
                self.containers.method(target, "remove", site)
            else:
                self.calls.special(target, "__delitem__", site, UNKNOWN)

        self.flow.each(frame.held[op[3]], delete)
        return None

    def _raise(self, frame: Frame, op: Op) -> Held:
        site = _site(frame, op)
        raised = self.flow.map(
            frame.held[op[3]], lambda v: self.calls.construct(v, site) if type(v) is ClassObject else v
        )
        self.flow.leak(raised)  # Any handler may catch it.
        return None

    def _extend(self, frame: Frame, op: Op) -> Held:
        site, source = _site(frame, op), frame.held[op[4]]
        self.flow.each(frame.held[op[3]], lambda target: self.containers.extend(target, source, site))
        return None


def _site(frame: Frame, op: Op) -> Site:
    return Site(frame, op[2], op[1])
