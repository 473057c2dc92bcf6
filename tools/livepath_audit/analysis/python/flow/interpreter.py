"""Runs a body's operations once, wiring each register to the registers that feed it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

# Each takes the type of instruction under which it is listed.
Step = Callable[[Frame, Any], Held]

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
        self._steps: dict[type, Step] = {
            ir.Const: self._constant,
            ir.Parameter: self._parameter,
            ir.Merge: self._merge,
            ir.Global: lambda frame, op: program.imports.global_name(frame, op.name),
            ir.Outer: self._outer,
            ir.Import: self._import,
            ir.ImportFrom: self._import,
            ir.Attribute: self._attribute,
            ir.Call: self._call,
            ir.Item: self._item,
            ir.Iterate: lambda frame, op: self.containers.iterate(
                frame.held[op.iterable], _site(frame, op), op.position
            ),
            ir.Build: self.containers.build,
            ir.Choose: lambda frame, op: self.flow.union(*(frame.held[r] for r in op.options)),
            ir.Test: self._test,
            ir.Operate: self._operate,
            ir.Format: self._format,
            ir.MakeFunction: lambda frame, op: Function(
                program.new_closure(frame.code.functions[op.index], frame, op.arm)
            ),
            ir.MakeClass: self._class,
            ir.Decorate: self._decorate,
            ir.Enter: self._enter,
            ir.Take: self._take,
            ir.Typed: self._typed,
            ir.Narrow: self._narrow,
            ir.Opaque: lambda frame, op: UNKNOWN,
            ir.SetAttribute: self._set_attribute,
            ir.SetItem: self._set_item,
            ir.SetGlobal: self._set_global,
            ir.SetOuter: self._set_outer,
            ir.Delete: self._delete,
            ir.Raise: self._raise,
            ir.Extend: self._extend,
        }
        self.outline = Outline(program, self._steps)

    def run(self, frame: Frame) -> None:
        if frame.outlined:
            held, steps = frame.held, self.outline.steps
            for op in frame.code.ops:
                held.append(step(frame, op) if (step := steps.get(type(op))) else UNKNOWN)
            self.outline.finish(frame)
        else:
            self._run_in_full(frame)
        for refusal, lines in zip(frame.code.refusals, frame.code.positions.refusals, strict=True):
            if refusal.call is None:
                self.program.facts.guards.append(
                    Guard("refusal", frame.place(refusal.arm), *lines, refusal.text)
                )
        self.program.reflection.on_run(frame)
        self.program.templates.on_run(frame)

    def _run_in_full(self, frame: Frame) -> None:
        code, held, steps, into = frame.code, frame.held, self._steps, self.flow.into
        for op in code.ops:
            held.append(steps[type(op)](frame, op))
        for merge, _, cell in frame.merges:
            for source in merge.sources:
                into(held[source.register], cell)
        if isinstance(frame.result, Container):
            for register in code.yields or ():
                into(held[register], frame.result.elements)
            for source in code.returns:
                self.flow.leak(held[source.register])
        elif isinstance(frame.result, Cell):
            for source in code.returns:
                into(held[source.register], frame.result)

    def _constant(self, frame: Frame, op: ir.Const) -> Held:
        return TEXT if type(op.value) is str else None if op.value is None else DATA

    def _parameter(self, frame: Frame, op: ir.Parameter) -> Held:
        position, code = op.position, frame.code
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

    def _merge(self, frame: Frame, op: ir.Merge) -> Held:
        register, sources = len(frame.held), op.sources
        if len(sources) == 1 and sources[0].register < register and not frame.code.shares_variables:
            return frame.held[sources[0].register]
        cell = Cell()
        frame.merges.append((op, register, cell))
        return cell

    def _outer(self, frame: Frame, op: ir.Outer) -> Held:
        return frame.enclosing(op.depth).held[op.register]

    def _set_outer(self, frame: Frame, op: ir.SetOuter) -> Held:
        outer = frame.enclosing(op.depth)
        variable = outer.held[op.register]
        if isinstance(variable, Cell):
            self.flow.into(frame.held[op.value], variable)
        self.attributes.note_write((outer, op.register), "", _site(frame, op), op.value)
        return None

    def _import(self, frame: Frame, op: ir.Import | ir.ImportFrom) -> Held:
        return None if op.typing_only else self.program.imports.execute(frame, op, _site(frame, op))

    def _attribute(self, frame: Frame, op: ir.Attribute) -> Held:
        return self.attributes.load_all(frame.held[op.receiver], op.name, _site(frame, op))

    def _call(self, frame: Frame, op: ir.Call) -> Held:
        held, name = frame.held, op.method
        args, keywords = (
            [held[each] for each in op.arguments],
            [(key, held[each]) for key, each in op.keywords],
        )
        site = frame.sites[len(held)] = Site(frame, op.arm, frame.line, args, keywords, op)
        if self.program.guard_calls.patterns:
            self.program.guard_calls.check(self.program.callee_name(site), site)
        if name is None:
            result = self.calls.call(held[op.callee], site)
        elif (holder := self.namespace(frame, op.callee)) and name in ("update", "setdefault", "get"):
            result = self._namespace_method(holder[0], name, site)
        else:
            call = self.attributes.call
            result = self.flow.map(held[op.callee], lambda value: call(value, name, site))
        if not site.targets:
            self.program.unresolved.append(site)
        return result

    def namespace(self, frame: Frame, register: int) -> tuple[Held] | None:
        """The object whose attributes a register holds: `globals()`, `vars(x)` or `x.__dict__`."""
        op = frame.code.ops[register]
        if type(op) is ir.Attribute:
            return (frame.held[op.receiver],) if op.name == "__dict__" else None
        if (
            type(op) is ir.Call
            and isinstance(callee := frame.held[op.callee], External)
            and op.method is None
        ):
            if callee.name == "builtins.globals":
                return (self.program.imports.load(frame.module),)
            if callee.name == "builtins.vars" and op.arguments:
                return (frame.held[op.arguments[0]],)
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

    def _item(self, frame: Frame, op: ir.Item) -> Held:
        source, site = frame.held[op.container], _site(frame, op)
        if source is DATA:
            return DATA
        if isinstance(source, External) and source.name == "sys.modules":
            return self.program.loading.imported(site, op.key)
        if holder := self.namespace(frame, op.container):
            return self.flow.union(self.program.reflection.lookup(holder[0], op.key, site), UNKNOWN)
        is_slice = type(key := frame.code.ops[op.key]) is ir.Operate and key.operator == "slice"
        return self.flow.map(source, lambda value: self.containers.item(value, op.key, site, is_slice), WIDE)

    def _test(self, frame: Frame, op: ir.Test) -> Held:
        operands = [
            frame.held[each] for each in (reversed(op.operands) if op.operator == "in" else op.operands)
        ]
        self._dunders(_COMPARISONS.get(op.operator, ()), operands, frame, op)
        return DATA

    def _format(self, frame: Frame, op: ir.Format) -> Held:
        for part in op.parts:
            if not isinstance(part, str):
                self._dunders(("__str__",), [frame.held[part]], frame, op)
        return DATA

    def _dunders(self, names: tuple[str, ...], operands: list[Held], frame: Frame, op: ir.Op) -> None:
        subject, *others = operands
        if type(subject) is Cell or type(subject) is Instance:
            for name in filter(self.program.member_names.__contains__, names):
                call = partial(self._dunder, name, _site(frame, op), others)
                self.flow.each_of(subject, Instance, call)

    def _dunder(self, name: str, site: Site, others: list[Held], subject: Instance) -> None:
        if subject.cls.definer(name) or (name == "__contains__" and not subject.exact):
            self.calls.special(subject, name, site, *others)

    def _operate(self, frame: Frame, op: ir.Operate) -> Held:
        operator, operands = op.operator, [frame.held[each] for each in op.operands]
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

    def _class(self, frame: Frame, op: ir.MakeClass) -> Held:
        classes, site = self.program.classes, _site(frame, op)
        cls = classes.all[frame.code.classes[op.index]]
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

    def _decorate(self, frame: Frame, op: ir.Decorate) -> Held:
        target = frame.held[op.target]
        site = frame.sites[len(frame.held)] = Site(frame, op.arm, frame.line, [target], decorating=True)
        return self.calls.decorate(frame.held[op.decorator], target, site)

    def _enter(self, frame: Frame, op: ir.Enter) -> Held:
        site = _site(frame, op)
        return self.flow.map(
            frame.held[op.manager], lambda value: self.calls.enter(value, site, op.text, op.is_async)
        )

    def _take(self, frame: Frame, op: ir.Take) -> Held:
        """A function that is used as a value can only be called if this place is reached."""
        source, read, line = frame.held[op.value], frame.code.ops[op.value], frame.line

        def take(value: Value) -> Value:
            if isinstance(value, Function | ClassObject) and value not in self.program.taken_at:
                value = replace(value, needs=(*value.needs[:2], frame.place(op.arm)), escaped=False)
                self.program.taken_at[value] = line
            return value

        if isinstance(source, External):
            self.program.native.taken(source, _site(frame, op))
        if type(source) is Cell:
            is_named = type(read) in (ir.Global, ir.ImportFrom, ir.Decorate) or (
                type(read) is ir.Attribute and read.name in self.program.callable_names
            )
            return self.flow.map(source, take, WIDE) if is_named else source
        return take(source) if isinstance(source, Value) else None

    def _typed(self, frame: Frame, op: ir.Typed) -> Held:
        source = frame.held[op.value]
        if source is not UNKNOWN and type(source) is not Cell:
            return source
        cell = Cell(WIDE)
        self.program.types.declare(cell, op.annotation, frame.module)
        self.flow.into(source, cell)
        return cell

    def _narrow(self, frame: Frame, op: ir.Narrow) -> Held:
        source = UNKNOWN if op.value is None else frame.held[op.value]
        if source is not UNKNOWN and type(source) is not Cell and type(source) is not Instance:
            return source

        def instances(cls: Value, depth: int = 0) -> Held:
            if isinstance(cls, Container) and depth < 2:
                return self.flow.map(cls.elements, lambda each: instances(each, depth + 1))
            return cls.cls.cone if isinstance(cls, ClassObject) and not cls.cls.is_metaclass else UNKNOWN

        return self.flow.map(
            source, lambda v: self.flow.map(frame.held[op.classes], instances) if v is UNKNOWN else v
        )

    def _set_attribute(self, frame: Frame, op: ir.SetAttribute) -> Held:
        site, value, store = _site(frame, op), frame.held[op.value], self.attributes.store
        self.flow.each(frame.held[op.receiver], lambda target: store(target, op.name, value, site, op.value))
        return None

    def _set_item(self, frame: Frame, op: ir.SetItem) -> Held:
        site, index, value = _site(frame, op), frame.held[op.key], frame.held[op.value]
        if holder := self.namespace(frame, op.container):
            self.flow.each(holder[0], self.program.reflection.open_fields)
        key = self.containers.key_of(frame, op.key)
        self.flow.each(
            frame.held[op.container],
            lambda target: self.containers.set_item(target, key, index, value, site, op.value),
        )
        return None

    def _set_global(self, frame: Frame, op: ir.SetGlobal) -> Held:
        module = self.program.imports.load(frame.module)
        self.attributes.store(module, op.name, frame.held[op.value], _site(frame, op), op.value)
        return None

    def _delete(self, frame: Frame, op: ir.Delete) -> Held:
        site = _site(frame, op)

        def delete(target: Value) -> None:
            if op.name is not None:
                self.attributes.run_accessor(target, op.name, "deleter", site)
            elif isinstance(target, Container):
                self.containers.method(target, "remove", site)
            else:
                self.calls.special(target, "__delitem__", site, UNKNOWN)

        self.flow.each(frame.held[op.target], delete)
        return None

    def _raise(self, frame: Frame, op: ir.Raise) -> Held:
        site = _site(frame, op)
        raised = self.flow.map(
            frame.held[op.value], lambda v: self.calls.construct(v, site) if type(v) is ClassObject else v
        )
        self.flow.leak(raised)  # Any handler may catch it.
        return None

    def _extend(self, frame: Frame, op: ir.Extend) -> Held:
        site, source = _site(frame, op), frame.held[op.value]
        self.flow.each(frame.held[op.target], lambda target: self.containers.extend(target, source, site))
        return None


def _site(frame: Frame, op: ir.Op) -> Site:
    return Site(frame, op.arm, frame.line)
